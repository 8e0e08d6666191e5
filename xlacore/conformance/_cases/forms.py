"""The cases that cover the combinations of each op's classes."""

import collections
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from xlacore.conformance._cases._case import Case
from xlacore.conformance._cases._forms_check import FormsCheck
from xlacore.conformance._forms import ELEMENTWISE, FORMS, Covering, Form, Scope, takes
from xlacore.conformance._oracles import SPECIAL, op_names
from xlacore.conformance._programs import COMMON_DTYPES, Generator
from xlacore.ir import BY_DTYPE, ELEMENTWISE_OP_NAMES, DType

MAX_FORMS_IN_A_PROGRAM = 32
"""A compilation costs far more than an op, but the time of some compilers grows fast with size."""
_COPIES = op_names(
    "broadcast_in_dim concatenate dynamic_slice gather iota pad reshape reverse slice transpose"
)

_SHARES = {"f32": 3, "s32": 2, "bf16": 2, "f16": 2, "c64": 0.5}
_SHARES |= dict.fromkeys("f64 s8 u8 s16 s64 u32 pred".split(), 1)
_RARE_SHARE = 0.25
"""That of the other dtypes, which only the full level has."""
# How many forms a share is at the default level, and how many more at the full one.
_COUNTS = {
    "convolution dot_general reduce": (32, 40),
    "gather": (24, 32),
    "reduce_window scatter": (16, 24),
    "concatenate convert": (16, 28),
    "add compare divide multiply power select": (16, 30),
    "broadcast_in_dim dynamic_slice dynamic_update_slice pad slice sort transpose": (12, 20),
    "clamp maximum minimum remainder subtract": (14, 24),
    "chlo.top_k reshape reverse": (6, 12),
    "and atan2 shift_left shift_right_arithmetic shift_right_logical xor": (8, 16),
    "abs chlo.erf exponential floor log logistic negate rsqrt sign sine sqrt tanh": (6, 12),
    "round_nearest_even": (6, 12),
    "select_and_scatter": (5, 8),
    "fft": (32, 32),
    "iota or xlacore.gelu": (3, 4),
    "xlacore.attention xlacore.layer_norm xlacore.rms_norm xlacore.softmax": (3, 5),
    "cholesky triangular_solve": (1, 2),
    f"get_dimension_size map {' '.join(SPECIAL)}": (0, 1),  # rare, or slow to compile
}
# The full level ends with so many forms to a share that have a constant such as 0, 1 or 2.
_WITH_CONSTANTS = {
    "add compare divide dot_general convolution multiply power": 14,
    "clamp concatenate dynamic_update_slice maximum minimum remainder scatter select subtract": 8,
    "and atan2 gather or shift_left shift_right_arithmetic shift_right_logical xor": 4,
}
_USUAL_COUNTS = (2, 2)
_SIZED_BY_THE_OP = op_names("cholesky triangular_solve xlacore.attention")
_LARGE = (Scope(max_elements=2**17, min_elements=2**16), Scope(long=65537), Scope(long=65568))
_STYLES_OF_A_LARGE_FORM = 3


class Part(NamedTuple):
    """The forms of one case."""

    dtype: DType
    size: int
    is_full: bool
    has_constants: bool


def schedule(name: str) -> Iterator[Part]:
    usual, more = next((n for key, n in _COUNTS.items() if name in op_names(key)), (0, 0))
    shares = [(dtype, _SHARES.get(BY_DTYPE[dtype].name, 0)) for dtype in COMMON_DTYPES]
    shares.sort(key=lambda pair: -pair[1])
    totals = [(dtype, share * usual, False) for dtype, share in shares]
    if not more:  # an op that few programs use
        usual, more = _USUAL_COUNTS
        totals = [(dtype, share * usual, False) for dtype, share in shares[:2]]
    totals += [(dtype, (share or _RARE_SHARE) * more, True) for dtype, share in shares]
    last = next((n for key, n in _WITH_CONSTANTS.items() if name in op_names(key)), 0)
    constants = [(dtype, share * last, True) for dtype, share in shares]
    for index, (dtype, total, is_full) in enumerate(totals + constants):
        parts = math.ceil(total / MAX_FORMS_IN_A_PROGRAM) * (takes(name, dtype) and total >= 1)
        yield from [Part(dtype, int(total / max(parts, 1)), is_full, index >= len(totals))] * parts


@functools.cache
class Plan:
    """The forms of an op, in order. Each covers what the ones before it left."""

    def __init__(self, name: str) -> None:
        self._name, self._covering = name, Covering()
        self._classes: list[dict[str, str]] = []
        self._parts = [part for part in schedule(name) for _ in range(part.size)]

    def classes(self, index: int) -> dict[str, str]:
        while (earlier := len(self._classes)) <= index:
            plainness = (0, 0.4, 0, 0, 0.8)[earlier % 5] * (self._name not in ELEMENTWISE)
            sketch = self._built(earlier, self._covering, plainness=plainness, is_sketch=True)
            self._classes.append({key: str(own) for key, own in sketch.classes.items()})
        return self._classes[index]

    def form(self, index: int) -> Form:
        form = self._built(index, None, limits=self.classes(index))
        if form.is_large:  # its values take longer than its compilation
            others = form.g.shuffled(sorted(form.styles - {"ordinary"}))
            form.styles = {"ordinary", *others[: _STYLES_OF_A_LARGE_FORM - 1]}
        return form

    def _built(self, index: int, covering: Covering | None, **options: Any) -> Form:
        is_large = index % 9 == 5 and self._name not in _SIZED_BY_THE_OP
        scope = _LARGE[index // 9 % len(_LARGE)] if is_large else Scope()
        g = Generator(f"{self._name} {index}")
        part = self._parts[index]
        scope = scope._replace(**options, splat=index if part.has_constants else None)
        return Form(g, self._name, part.dtype, scope, covering)


def cases() -> Iterator[Case]:
    for name in FORMS:
        start, numbers = 0, collections.Counter[DType]()
        for dtype, count, is_full, _ in schedule(name):
            numbers[dtype] += 1
            make = functools.partial(_check, name, range(start, start := start + count))
            yield Case(name, BY_DTYPE[dtype].name, f"forms_{numbers[dtype]}", make, is_full=is_full)


def _check(name: str, indices: range) -> FormsCheck:
    is_fusable = name in ELEMENTWISE_OP_NAMES or name in _COPIES
    return FormsCheck.of(list(map(Plan(name).form, indices)), joins=is_fusable)
