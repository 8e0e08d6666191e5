"""Faults drawn at random: an op, a trigger of one to three conditions, and a small corruption.

The conditions are those that public bug reports against PyTorch's MPS backend, ONNX Runtime, TVM,
IREE, tt-metal and XLA name, such as "more than 65,536 output channels", "the weight is a slice" or
"the transpose is also an output". This module shares nothing with the classes of the suite.
"""

import dataclasses
import functools
import random

import ml_dtypes
import numpy as np

from planted._backend import Planted
from planted._conditions import (
    DTYPES,
    FLOATS,
    INTEGERS,
    RANKS,
    Condition,
    from_rank,
    on_attributes,
    on_size,
)
from planted._sites import full_name
from xlacore import ir

# How often an op is drawn, roughly as often as reports blame it.
_WEIGHTS = {
    "convolution dot_general reduce": 12,
    "gather reduce_window scatter": 7,
    "concatenate convert pad slice sort transpose": 3,
    "add broadcast_in_dim compare divide dynamic_slice dynamic_update_slice multiply power select": 2,
    "chlo.top_k clamp maximum minimum remainder reshape reverse select_and_scatter subtract": 1,
    "abs and atan2 chlo.erf exponential floor log logistic negate round_nearest_even rsqrt": 0.4,
    "shift_left shift_right_arithmetic shift_right_logical sign sine sqrt tanh xor": 0.4,
}
OPS = {label: weight for labels, weight in _WEIGHTS.items() for label in labels.split()}
_SUMS = ("convolution", "dot_general", "reduce", "reduce_window")
_BINARY = [label for label in OPS if ir.SIMPLE_OPS.get(full_name(label), [0])[0] == 2]
_ELEMENTWISE = [label for label in OPS if full_name(label) in ir.ELEMENTWISE_OP_NAMES]


def _data(label):
    """Return the operands that hold data."""
    pairs = ("compare", "concatenate", "convolution", "dot_general", "dynamic_update_slice")
    special = {"select": [1, 2], "clamp": [1, 0, 2], "scatter": [0, -1]}
    return special.get(label, [0, -1] if label in (*_BINARY, *pairs) else [0])


def _first(site):
    return site.types[_data(site.name)[0]]


def _dtype(rng, label):
    name = rng.choice([*sorted(DTYPES), "f32", "f32", "f16", "bf16", "s32"])
    return Condition(name, lambda s: _first(s).element.name == name, dtypes=frozenset([name]))


def _rank(rng, label):
    ranks = frozenset(rng.choice([[1], [2], [3], [4], [5, 6]]))
    return Condition(f"rank in {set(ranks)}", lambda s: _first(s).rank in ranks, ranks)


def _shape(rng, label):
    least = 2 ** rng.choice([8, 10, 12, 14, 16])

    def is_square(site):
        return _first(site).rank > 1 and _first(site).dims[-1] == _first(site).dims[-2] > 1

    return rng.choice(
        [
            on_size(rng, "the last axis", lambda s: (0, *_first(s).dims)[-1]),
            on_size(rng, "the last axis", lambda s: (0, *_first(s).dims)[-1]),
            on_size(rng, "the first axis", lambda s: (*_first(s).dims, 0)[0]),
            Condition(f"over {least} elements", lambda s: _first(s).size > least),
            Condition("square", is_square, from_rank(2)),
        ]
    )


def _producer(rng, label):
    i = rng.choice(_data(label) + [1] * (label in ("gather", "scatter")))
    names = "constant broadcast_in_dim transpose transpose slice slice reshape convert pad multiply"
    name = rng.choice([*names.split(), "concatenate", "reverse"])
    facts = {"ranks": from_rank(2 if name == "transpose" else 1)}
    if name == "multiply":
        facts["dtypes"] = DTYPES - {"pred"}
    options = [Condition(f"operand {i} is a {name}", lambda s: s.source(i, name), **facts)] * 8
    options.append(Condition(f"operand {i} is shared", lambda s: s.source(i) and s.is_shared(i)))
    if len(_data(label)) > 1:
        a, b = _data(label)[:2]
        number = rng.choice([0, 1, 2, -1, 0.5] if label in _BINARY else [0, 1])
        dtypes = {0.5: FLOATS, -1: DTYPES - {"u8", "u32", "pred"}, 2: DTYPES - {"pred"}}
        splat = Condition(f"operand {i} is {number}", lambda s: s.scalar(i) == number, constant=i)
        options += [splat._replace(dtypes=frozenset(dtypes.get(number, DTYPES)))] * 3
        if label not in ("convolution", "scatter", "dynamic_update_slice"):
            options.append(Condition("one value twice", lambda s: s.operands[a] is s.operands[b]))
    return rng.choice(options)


def _is_at_a_limit(x):
    return (x == np.iinfo(x.dtype).min) & (x < 0) | (x == np.iinfo(x.dtype).max)


def _values(rng, label):
    floats, integers = frozenset(FLOATS), frozenset(INTEGERS)
    i, signed = _data(label)[0], DTYPES - {"u8", "u32", "pred"}
    options = [
        Condition("NaN", np.isnan, dtypes=floats, operand=i),
        Condition("an infinity", np.isinf, dtypes=floats, operand=i),
        Condition("only negatives", lambda x: (x < 0) & (x < 0).all(), dtypes=signed, operand=i),
        Condition("a limit", _is_at_a_limit, dtypes=integers, operand=i),
        Condition("over 2^24", lambda x: x > 2**24, dtypes=frozenset(["s32", "s64"]), operand=i),
    ]
    if label in _ELEMENTWISE:
        del options[2]
        options.append(Condition("a negative", lambda x: x < 0, dtypes=signed, operand=i))
    if label in ("gather", "scatter", "dynamic_slice", "dynamic_update_slice"):
        j = 1 + (label == "dynamic_update_slice")
        options += [Condition("a negative index", lambda x: x < 0, operand=j)] * 2
        options += [Condition("a huge index", lambda x: x.astype(float) > 2**20, operand=j)]
    if label in ("sort", "chlo.top_k", "select_and_scatter"):
        ties = Condition("ties", lambda x: x == np.roll(x, 1), operand=0)
        options += [ties] * 3
        del options[: label != "sort"]  # backends differ on where NaN ranks
    return rng.choice(options)


def _nudged(x):
    if x.dtype.kind in "biu":
        return x ^ x.dtype.type(1)
    step, wide = max(2**-10, 16 * float(ml_dtypes.finfo(x.dtype).eps)), x.astype(float)
    return np.where(np.isfinite(wide) & (wide != 0), wide * (1 + step), step).astype(x.dtype)


def _edit(place, change):
    def corrupt(result):
        flat = result.flatten()
        flat[place(result)] = change(flat, place(result))
        return flat.reshape(result.shape)

    return corrupt


_CORRUPTIONS = {
    "the last element is not written": _edit(lambda x: [-1], lambda flat, at: 0),
    "one element is a little off": _edit(lambda x: [x.size // 3], lambda x, at: _nudged(x[at])),
    "the last column is a little off": _edit(
        lambda x: np.s_[(1, *x.shape)[-1] - 1 :: (1, *x.shape)[-1]], lambda x, at: _nudged(x[at])
    ),
    "the last elements are stale": _edit(lambda x: np.s_[-3:], lambda x, at: _nudged(x[:1])),
    "the first element has the wrong sign": _edit(
        lambda x: [0], lambda x, at: ~x[at] if x.dtype.kind in "bu" else -x[at]
    ),
}
_ROUNDED, _DROPPED = "the operand is rounded to bf16", "the operand's last element is read as 0"


@dataclasses.dataclass(frozen=True, eq=False)
class Drawn:
    label: str
    conditions: tuple[Condition, ...]
    corruption: str

    def __str__(self):
        return (
            f"{self.label}, if {' and '.join(c.text for c in self.conditions)}: {self.corruption}"
        )

    def may_fire(self, site):
        """Whether the conditions that need no values hold."""
        names = functools.reduce(frozenset.intersection, (c.dtypes for c in self.conditions))
        if not _first(site).rank or (names != DTYPES and _first(site).element.name not in names):
            return False
        return all(c.holds(site) for c in self.conditions if c.operand is None)

    def backend(self):
        members = {"rule": self._rule, "rule_ops": {full_name(self.label)}}
        return type("Drawn", (Planted,), members)()

    def _rule(self, site):
        return functools.partial(self._run, site) if self.may_fire(site) else None

    def _run(self, site, *operands, **regions):
        operands, index = list(operands), _data(self.label)[0]
        tests = [c for c in self.conditions if c.operand is not None]
        with np.errstate(all="ignore"):
            fires = all(np.any(c.holds(operands[c.operand])) for c in tests)
            x = operands[index]
            if fires and self.corruption == _ROUNDED and x.dtype == np.float32:
                operands[index] = x.astype(ml_dtypes.bfloat16).astype(x.dtype)
            elif fires and self.corruption == _DROPPED and x.size:
                operands[index] = _CORRUPTIONS["the last element is not written"](x)
            made = site.right(*operands, **regions)
            first, *rest = made if isinstance(made, list | tuple) else [made]
            first = np.asarray(first)
            if fires and first.size and first.dtype.kind != "c" and self.corruption in _CORRUPTIONS:
                first = (
                    _CORRUPTIONS[self.corruption](first)
                    if first.itemsize > 1 or first.dtype.kind != "V"
                    else first
                )
        return [first, *rest]


_CONTRADICTIONS = [
    ("a negative index", "u8 indices"),
    ("a negative index", "u32 indices"),
    ("a huge index", "u8 indices"),
    ("a transposed left", "two contracted axes"),  # the first has only one
    ("a vector on the right", "two contracted axes"),
    ("a vector on the right", "two batch axes"),
    ("dynamic_update_slice", "operand -1 is a concatenate"),  # that operand is a scalar
]


def draw(rng):
    (label,) = rng.choices(list(OPS), list(OPS.values()))
    kinds = ir.SIMPLE_OPS.get(full_name(label), (0, ir.ANY_KIND))[1]
    count = rng.choice([1, 2, 2, 3])
    while True:
        groups = [[make(rng, label)] for make in (_dtype, _rank, _shape, _producer, _values)]
        conditions = tuple(map(rng.choice, rng.sample(groups + on_attributes(rng, label), count)))
        dtypes = {name for name in DTYPES if ir.BY_NAME[name].kind in kinds}
        dtypes = dtypes.intersection(*(c.dtypes for c in conditions))
        ranks = {3, 4, 5} if label == "convolution" else set(RANKS)
        if (
            dtypes
            and ranks.intersection(*(c.ranks for c in conditions))
            and _agree(label, conditions)
        ):
            break
    corruptions = list(_CORRUPTIONS)
    if label == "concatenate" and any(c.text == "operand -1 is 0" for c in conditions):
        corruptions.remove("the last element is not written")  # it is 0 anyway
    # A constant such as 0 may well hide what is done to an operand.
    if not any(c.constant is not None for c in conditions):
        corruptions += [_DROPPED] * (label in _SUMS or label in _ELEMENTWISE)
        corruptions += [_ROUNDED] * ("f32" in dtypes and label in (*_SUMS, *_BINARY))
    return Drawn(label, conditions, rng.choice(corruptions))


def _agree(label, conditions):
    """Whether nothing shows that no valid op can meet the conditions."""
    texts = {label, *(c.text for c in conditions)}
    constants = {c.constant for c in conditions} - {None}  # which hold no hard values
    is_contradiction = any(texts.issuperset(pair) for pair in _CONTRADICTIONS)
    return constants.isdisjoint(c.operand for c in conditions) and not is_contradiction


def drawn_faults(seed, count):
    rng = random.Random(seed)
    return [draw(rng) for _ in range(count)]
