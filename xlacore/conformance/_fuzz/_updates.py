"""Slices of and updates to one array, which compilers merge and do in place."""

from collections.abc import Sequence

from xlacore.conformance._fuzz._fuzzer import NUMBERS, Fuzzer, Made, pattern
from xlacore.conformance._fuzz._walks import elementwise, sample
from xlacore.conformance._programs import ops, require
from xlacore.ir import Tensor
from xlacore.ir import tensor as xp

_VIEWS = "broadcast_in_dim concatenate dynamic_slice pad reshape reverse slice transpose"


def _target(g: Fuzzer, share: float = 0.7) -> Tensor:
    rank = g.rng.randint(1, 3)
    shape = g.shape(g.size(64, 2**13), rank) if g.chance(0.3) else [n + 3 for n in g.sizes(rank, 8)]
    return g.produce(g.array(g.dtype(NUMBERS), shape, "wide"), share)


def _starts(g: Fuzzer, room: Sequence[int], strays: float = 0.4) -> list[Tensor]:
    """Return a start for each axis, as constants or arguments. It is in range up to `room`."""
    dtype, are_constant = g.dtype("s32 s32 s32 s64"), g.chance(0.4)
    positions = (
        g.one_of(-1, -3, n + 1, n + 2, n + 100) if g.chance(strays) else g.rng.randint(0, n)
        for n in room
    )
    return [(g.literal if are_constant else g.argument)(p, dtype) for p in positions]


def _smaller(g: Fuzzer, shape: Sequence[int]) -> list[int]:
    return [n if g.chance(0.25) else g.rng.randint((n + 2) // 3, max(n - 1, 1)) for n in shape]


def _room(shape: Sequence[int], sizes: Sequence[int]) -> list[int]:
    return [n - size for n, size in zip(shape, sizes, strict=True)]


def _viewed(g: Fuzzer, x: Tensor) -> Tensor:
    """Perhaps reshape `x`, which moves no data but hides where it lies."""
    return x.reshape(g.one_of(x.shape, (1, *x.shape), (*x.shape, 1), -1))


@pattern(3, "slice dynamic_update_slice", repeats=3)
def shifted_update(g: Fuzzer) -> Made:
    """Write a part of an array over another part that overlaps it."""
    if g.chance(0.7):
        x = _target(g, 0.9)
    else:
        x = g.operand(g.dtype(NUMBERS), [g.size(64, 2**12), 3], "wide")
    axis = x.shape.index(max(x.shape)) if g.chance() else g.rng.randrange(x.ndim)
    length = x.shape[axis]
    shift = g.rng.randint(1, max(length // 3, 1))
    source, target = (0, shift) if g.chance(0.7) else (shift, 0)
    part = xp.index_axis(x, axis, slice(source, source + length - shift))
    if g.chance(0.3):
        part = part + part if g.chance() else xp.flip(part, axis=axis)
    make = g.literal if g.chance(0.7) else g.argument
    starts = [make(target * (a == axis), g.dtype("s32")) for a in range(x.ndim)]
    return _viewed(g, ops.update_slice(x, starts, part))


@pattern(4, "dynamic_slice dynamic_update_slice", repeats=3)
def nested_slices(g: Fuzzer) -> Made:
    """Nest dynamic slices. Each start is clamped by itself, so they do not simply add up."""
    x = _target(g, 0.3)
    outer = _smaller(g, x.shape)
    inner, starts = _smaller(g, outer), _starts(g, _room(x.shape, outer))
    inner_starts, way = _starts(g, _room(outer, inner)), g.rng.randrange(6)
    if way < 2:  # what is written is read back, or partly written over
        x = ops.update_slice(x, starts, g.data(x.dtype, outer, "wide"))
        starts = starts if g.chance() else _starts(g, _room(x.shape, inner))
        if way:
            return ops.dynamic_slice(x, starts, g.one_of(inner, outer))
        return ops.update_slice(x, starts, g.data(x.dtype, inner, "wide"))
    part = ops.dynamic_slice(x, starts, outer)
    if way < 4:
        return _viewed(g, ops.dynamic_slice(part, inner_starts, inner))
    part = ops.update_slice(part, inner_starts, g.data(x.dtype, inner, "wide"))
    return _viewed(g, ops.update_slice(x, starts, part))


@pattern(5, repeats=4)
def chain_of_views(g: Fuzzer) -> Made:
    """Chain ops that only move data, which compilers compose into one."""
    x, label = _target(g, 0.2).value, g.pick(_VIEWS)
    for _ in range(g.rng.randint(2, 3)):
        x = sample(g, x, [label])[-1]  # after any operand that is a result too
        label = label if g.chance() else g.pick(_VIEWS)
    return x


@pattern(6, repeats=3)
def use_after_update(g: Fuzzer) -> Made:
    """Read an array after an op that could have put its result in the array's memory."""
    x = _target(g) if g.chance(0.8) else g.operand(g.dtype(NUMBERS), [g.size(2**12, 2**17)], "wide")
    label = g.pick("dynamic_update_slice scatter add " * 2 + "sort reverse while")
    g.settle()
    if label == "while":
        require(x.type.kind != "float" or x.type.element.bits > 16)
        new = xp.while_loop(lambda _, own: [own + own], [x], g.rng.randint(1, 3))[0]
    else:
        made = elementwise(g, x.value) if label == "add" else sample(g, x.value, [label])[0]
        new = Tensor(g, made)
    require(new.type == x.type)
    way = g.rng.randrange(4)
    if way == 0:
        return [new, x]
    if way == 1:
        return [new, x.apply(g.pick("maximum add"), x)]
    return xp.elementwise(g.pick("subtract subtract add maximum"), *g.shuffled([new, x]))
