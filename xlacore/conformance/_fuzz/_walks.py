"""Random walks: any op, applied to what the one before it made."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from xlacore.conformance._forms import ELEMENTWISE, Form, Scope, takes
from xlacore.conformance._fuzz._data import Style
from xlacore.conformance._fuzz._exactness import Grade
from xlacore.conformance._fuzz._fuzzer import FLOATS, NUMBERS, Fuzzer, Made, pattern
from xlacore.conformance._oracles import SPECIAL, op_names
from xlacore.conformance._programs import Generator, require
from xlacore.ir import SIMPLE_OPS, DType, Value
from xlacore.ir import tensor as xp

TRIES_OF_A_STEP = 6
MAX_GROWN_ELEMENTS = 2**16
_ELEMENTWISE = sorted(SIMPLE_OPS.keys() - SPECIAL)
_COMMON = "add subtract multiply maximum minimum"
_HEAVY = "convolution dot_general reduce " * 2 + "gather reduce_window scatter"
_MOVES = "broadcast_in_dim concatenate dynamic_slice dynamic_update_slice pad reshape reverse slice"
_OTHERS = "bitcast_convert chlo.top_k get_dimension_size iota map select_and_scatter sort transpose"
_WITH_ATTRIBUTES = f"{_HEAVY} {_MOVES} {_OTHERS}".split()
_MAX_ELEMENTS = dict.fromkeys(("convolution", "reduce_window", "select_and_scatter", "sort"), 2**16)
"""Beyond these the interpreter takes too long."""


def walk(g: Fuzzer, first: Value, steps: int) -> list[Value]:
    """Apply up to `steps` ops, and return the values that nothing consumes."""
    start, made, usable = len(g.operations), [first], [first]
    for _ in range(steps * TRIES_OF_A_STEP if g.facts_of(first).grade < Grade.FINAL else 0):
        x = usable[-1] if g.chance(0.75) else g.rng.choice(usable)
        if results := g.attempt(functools.partial(_step, g, x, usable)):
            made += results
            usable += [value for value in results if g.facts_of(value).grade < Grade.FINAL]
            if (steps := steps - 1) == 0:
                break
    used = {operand for op in g.operations[start:] for operand in op.operands}
    return [value for value in made if value not in used or (value is not first and g.chance(0.1))]


def sample(g: Fuzzer, x: Value, labels: Sequence[str] = _WITH_ATTRIBUTES) -> Sequence[Value]:
    """Apply one of the ops that have attributes, in a random form."""
    label = g.pick(" ".join(n for n in labels if x.type.size <= _MAX_ELEMENTS.get(n, x.type.size)))
    made = _form(g, label, x.type.dtype, first=x, max_elements=2**10)
    require(max(result.type.size for result in made) <= max(MAX_GROWN_ELEMENTS, 4 * x.type.size))
    return made


@functools.cache
def _styles_of(name: str, dtype: DType) -> list[str]:
    """Return the classes of values that mean something to an op."""
    sketches = (Form(Generator(seed), name, dtype, Scope(is_sketch=True)) for seed in range(6))
    styles = sorted({style for sketch in sketches for style in sketch.styles})
    return styles + ["out_of_range"] * 4 * ("out_of_range" in styles)  # where most indexing fails


def _form(g: Fuzzer, label: str, dtype: DType, **options: Any) -> Sequence[Value]:
    (name,) = op_names(label)
    require(takes(name, dtype))
    style = g.rng.choice(_styles_of(name, dtype)) if g.chance(0.75) else "ordinary"
    scope = Scope(plainness=g.one_of(0, 0.5, 0.8), style=style, **options)
    form = Form(g, name, dtype, scope)
    return [*form.shared, *form.op.results]


@pattern(24, repeats=4)
def special_form(g: Fuzzer) -> Made:
    labels = _WITH_ATTRIBUTES if g.chance(0.6) else [*ELEMENTWISE, "convert", "fft"]
    return _form(
        g, g.pick(" ".join(labels) if g.chance(0.8) else f"{_COMMON} divide power"), g.dtype()
    )


@pattern(40)
def large_form(g: Fuzzer) -> Made:
    """Draw an op at a size for which libraries have kernels, which then fuse what follows it."""
    label = g.pick(f"{_HEAVY} " * 3 + f"{_MOVES} {_OTHERS} add sort tanh transpose")
    count, way = min(g.element_count(), _MAX_ELEMENTS.get(label, 2**21)), g.rng.randrange(4)
    first = g.shape(count, g.rng.randint(1, 3)) if label != "convolution" and not way else None
    sizes = {"limits": {"rank": "1|2|3|4"}, "long": g.size(2**10, 2**16) * (way == 1)}
    return _form(g, label, g.dtype(NUMBERS), first=first, max_elements=2**16, **sizes)


@pattern(1, repeats=2, is_graded=False)
def subnormal_numbers(g: Fuzzer) -> Made:
    """Compute with subnormal numbers. A backend that flushes them must declare it."""
    dtype = g.dtype(FLOATS)
    least = float(xp.finfo(dtype).smallest_normal)
    x = g.argument((g.array(np.dtype(np.float64), [16], "real") * least / 2).astype(dtype))
    label = g.pick("add multiply")
    return x.apply(label, x if label == "add" else g.data(dtype, [16], "positive"))


def _step(g: Fuzzer, x: Value, usable: Sequence[Value]) -> Made:
    return sample(g, x) if g.chance(0.55) else elementwise(g, x, usable)


def elementwise(g: Fuzzer, x: Value, usable: Sequence[Value] = ()) -> Value:
    other, style = functools.partial(_other_operand, g, x, usable), g.rng.random()
    if style < 0.15:
        return g("convert", x, dtype=g.dtype())
    if style < 0.3:
        pred = g.compare(x, g.one_of("EQ", "NE", "LT", "LE", "GT", "GE"), other())
        return g("select", pred, x, other()) if g.chance() else pred
    if style < 0.34:
        return g("clamp", other(), x, other())
    if style < 0.36:
        return g.barrier(x) if g.chance() else g("complex", x, other())
    suitable = " ".join(name for name in _ELEMENTWISE if x.type.kind in SIMPLE_OPS[name][1])
    name = g.pick(_COMMON if style < 0.6 else suitable)
    others = range(SIMPLE_OPS[name][0] - 1 if name in SIMPLE_OPS else 1)
    return g(name, *g.shuffled([x, *(other() for _ in others)]))


def _other_operand(g: Fuzzer, x: Value, usable: Sequence[Value]) -> Value:
    """Return a second operand: an earlier value, a scalar, a row, a constant or an argument."""
    type, way, facts = x.type, g.rng.random(), g.facts_of(x)
    style: Style = "real" if not facts.is_whole else g.one_of("whole", "whole", "hard", "wide")
    alike = [value for value in usable if value.type == type]
    if alike and way < 0.3:
        return g.rng.choice(alike)
    if way < 0.5 and g.has("constant broadcast_in_dim"):
        return g.broadcast(g.constant(g.array(type.dtype, (), style)), type.dims)
    if way < 0.62 and g.has("broadcast_in_dim"):
        axes = g.some(range(type.rank))
        row = g.data(type.dtype, [type.dims[axis] for axis in axes], style)
        return g.broadcast(row.value, type.dims, axes)
    data = g.array(type.dtype, type.dims, style)
    return g.constant(data) if way < 0.7 and g.has("constant") else g.given(data)


def _first(g: Fuzzer, shape: Sequence[int]) -> Value:
    style = g.one_of("whole", "whole", "whole", "hard", "hard", "wide", "real", "sprinkled")
    return g.data(g.dtype(), shape, style).value


@pattern(32, repeats=2)
def small_walk(g: Fuzzer) -> Made:
    rank = g.rng.randint(1, 4) if g.chance(0.85) else g.rng.randint(5, 9)
    shape = list(g.sizes(rank, 5 if rank < 5 else 2))
    if g.chance(0.25):
        shape[g.rng.randrange(len(shape))] = g.one_of(0, 8, 8, 16, 33, 70, 300)
    return walk(g, _first(g, shape), g.rng.randint(2, 7))


@pattern(7)
def large_walk(g: Fuzzer) -> Made:
    count = g.element_count()
    steps = g.rng.randint(2, 6 if count < 2**17 else 3)
    return walk(g, _first(g, g.shape(count, g.rng.randint(1, 4))), steps)
