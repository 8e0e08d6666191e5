"""The pairs and chains of ops that compilers fuse, and values that are used again."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xlacore.conformance._cases._table import COMBINED, Golden, Results, Table
from xlacore.conformance._programs import Generator, ops
from xlacore.ir import DType, Tensor, binary_region
from xlacore.ir import tensor as xp

cases = Table()

SIDE = 36
"""The operands are square, so that a fusion which mixes up axes still runs."""

Step = Callable[[Generator, Tensor], Tensor]
"""Takes a matrix and gives one."""


def _like(g: Generator, x: Tensor, *shape: int) -> Tensor:
    drawn = g.rng.choices([-2, -1, 1, 3], k=math.prod(shape))
    return g.argument(np.reshape(drawn, shape), x.dtype)


def _stretched(vector: Tensor, axis: int) -> Tensor:
    return ops.broadcast_in_dim(vector, vector.shape * 2, axis)


def _convolved(g: Generator, x: Tensor) -> Tensor:
    weights = _like(g, x, 3, 3, 1, 1)
    return ops.convolve(x[None, ..., None], weights, padding=[(1, 1), (1, 1)]).reshape(x.shape)


def _converted(g: Generator, x: Tensor) -> Tensor:
    narrow = (x * 0.75).astype(np.int32) if x.dtype.kind == "f" else x.astype(bool)
    return narrow.astype(x.dtype)


_STEPS: dict[str, Step] = {
    "add": lambda g, x: x + _like(g, x, *x.shape),
    "add_row": lambda g, x: x + _like(g, x, x.shape[1]),
    "add_column": lambda g, x: _like(g, x, x.shape[0], 1) + x,
    "subtract": lambda g, x: _like(g, x, *x.shape) - x,
    "multiply": lambda g, x: x * _like(g, x, *x.shape),
    "scale": lambda g, x: x * -3,
    "negate": lambda g, x: -x,
    "relu": lambda g, x: xp.maximum(x, 0),
    "select": lambda g, x: xp.where(x < _like(g, x, *x.shape), x, 5),
    "convert": _converted,
    "transpose": lambda g, x: x.T,
    "reshape": lambda g, x: x.reshape(x.shape[::-1] if len(x) % 2 else (len(x) // 2, -1)),
    "reverse": lambda g, x: xp.flip(x, axis=g.rng.randrange(2)),
    "slice": lambda g, x: x[x.shape[0] // 9 :, x.shape[1] // 9 :],
    "stride": lambda g, x: x[x.shape[0] // 12 :: 2, x.shape[1] // 12 :: 2],
    "pad": lambda g, x: xp.pad(x, [(1, 3), (2, 2)], g.rng.choice([-4, 4])),
    "concatenate": lambda g, x: xp.concat([x, _like(g, x, len(x), 4)], axis=1),
    "dynamic_slice": lambda g, x: ops.dynamic_slice(
        x, [g.index(1), g.index(99)], [n - n // 9 for n in x.shape]
    ),
    "update": lambda g, x: ops.set_row(x, g.index(2), _like(g, x, x.shape[1])),
    "gather": lambda g, x: xp.gather(x, g.positions(len(x), len(x), beyond=2)),
    "scatter": lambda g, x: ops.scatter_rows(_like(g, x, *x.shape), g.positions(len(x), len(x)), x),
    "sum": lambda g, x: _stretched(x.sum(g.rng.randrange(2)), 0),
    "max": lambda g, x: _stretched(x.max(g.rng.randrange(2)), 1),
    "pool": lambda g, x: ops.pool(x, "maximum", (2, 2), padding=[(1, 0), (0, 1)]),
    "dot": lambda g, x: x @ _like(g, x, x.shape[1], x.shape[1]),
    "dot_right": lambda g, x: _like(g, x, x.shape[0], x.shape[0]) @ x,
    "convolution": _convolved,
}
_MOVING = ("transpose", "reshape", "slice", "pad", "add_column", "convert", "sum", "dot")


def _start(g: Generator, dtype: DType, side: int = SIDE) -> Tensor:
    return g.argument(np.array(g.rng.choices(range(-9, 10), k=side**2)).reshape(side, side), dtype)


def _pairs(g: Generator, dtype: DType, producer: Step) -> Results:
    """Apply every step to a producer of its own, which a compiler can therefore fuse away."""
    return [consumer(g, producer(g, _start(g, dtype))) for consumer in _STEPS.values()]


def _shared(g: Generator, dtype: DType, producer: Step) -> Results:
    """Apply every step to one value, which none of them may overwrite."""
    value = producer(g, _start(g, dtype))
    return [*(consumer(g, value) for consumer in _STEPS.values()), value]


for _name, _step in _STEPS.items():
    _dtypes = "f32 s32" if _name in _MOVING else "f32"
    cases.measure(COMBINED, _dtypes, f"after_{_name}", producer=_step)(_pairs)
for _name in ("multiply", "transpose", "dot", "convolution"):
    cases.measure(COMBINED, "f32", f"sharing_{_name}", producer=_STEPS[_name])(_shared)


@cases.measure(COMBINED, "f32 s32", "chains")
def _chains(g: Generator, dtype: DType) -> Results:
    heavy = ("sum", "dot", "dot_right", "convolution")
    light = [step for name, step in _STEPS.items() if name not in heavy]
    for side in (12, 36, 132) * 4:
        steps = g.shuffled([*g.rng.choices(light, k=4), g.rng.choice(list(_STEPS.values()))])
        yield functools.reduce(lambda x, step: step(g, x), steps, _start(g, dtype, side))


@cases.measure(COMBINED, "f32 bf16", "epilogues")
def _epilogues(g: Generator, dtype: DType) -> Results:
    """Follow a product by what libraries do in the same call: a bias, a scale, an activation."""

    def product() -> Tensor:
        return g.normal(dtype, 64, 64) @ g.normal(dtype, 64, 64, scale=0.125)

    def features() -> Tensor:
        return ops.convolve(g.normal(dtype, 2, 10, 10, 8), g.normal(dtype, 3, 3, 8, 8, scale=0.125))

    for make in (product, features):
        bias = g.normal(dtype, make().shape[-1])
        yield xp.maximum(make() + bias, 0)
        yield xp.maximum(make(), 0) + bias
        yield (make() + bias) * g.normal(dtype, *bias.shape)
        yield xp.tanh(bias - make() * 0.5)
        yield make() * 2 + make()
    for axis in (0, 1):
        yield product() + _stretched(g.normal(dtype, 64), axis)
        yield product() * _stretched(g.normal(dtype, 64), axis)
    image = xp.pad(g.normal(dtype, 2, 8, 8, 8), [(0, 0), (1, 1), (1, 1), (0, 0)], 1.5)
    yield ops.convolve(image, g.normal(dtype, 3, 3, 8, 8))
    stacks = [g.normal(dtype, 8, 8, 8).transpose(*order) for order in ((1, 0, 2), (0, 2, 1))]
    yield (stacks[0] @ stacks[1]).transpose(2, 0, 1)


def _image(g: Generator, dtype: DType) -> Tensor:
    return g.whole(dtype, 2, 8, 8, 8)


def _filtered(g: Generator, dtype: DType, groups: int, **attrs: Any) -> Tensor:
    weights = g.whole(dtype, 3, 3, 8 // groups, 8)
    attrs |= {"padding": [(1, 1)] * 2, "feature_group_count": groups}
    return ops.convolve(_image(g, dtype), weights, **attrs)


_HEADS: dict[str, Callable[[Generator, DType], Tensor]] = {
    "dot": lambda g, dtype: g.whole(dtype, 16, 16) @ g.whole(dtype, 16, 16).T,
    "batched_dot": lambda g, dtype: g.whole(dtype, 8, 8, 8) @ g.whole(dtype, 8, 8, 8),
    "linear": lambda g, dtype: ops.dot(g.whole(dtype, 8, 1, 9), g.whole(dtype, 9, 8), ([2], [0])),
    "convolution": functools.partial(_filtered, groups=1, window_strides=(2, 1)),
    "groups": functools.partial(_filtered, groups=2),
    "depthwise": functools.partial(_filtered, groups=8),
    "pool": lambda g, dtype: ops.pool(_image(g, dtype) - 1, "maximum", (1, 2, 1, 1)),
    "sum": lambda g, dtype: ops.reduce(_image(g, dtype), "add", 2),
}


def _layers(g: Generator, dtype: DType, head: Callable[[Generator, DType], Tensor]) -> Results:
    """Follow a kind of layer by each epilogue that a library may take into its call."""

    def bias(x: Tensor, axis: int = -1) -> Tensor:
        return ops.broadcast_in_dim(_like(g, x, x.shape[axis]), x.shape, axis % x.ndim)

    tails: list[Callable[[Tensor], Tensor]] = [
        lambda x: bias(x, -2) + x,
        lambda x: (x + bias(x)) * 0.25,
        lambda x: (x - bias(x)) * bias(x) + bias(x),
        lambda x: xp.maximum(x + bias(x) + _like(g, x, *x.shape), 0),
        lambda x: xp.minimum(xp.maximum(x / -2, 0), 6),
        lambda x: xp.maximum(x, 0) + x,
        lambda x: xp.where(x > 0, x, x * 0.5),
        lambda x: x.mT + bias(x.mT),
    ]
    return [tail(head(g, dtype)) for tail in tails]


for _name, _head in _HEADS.items():
    cases.measure(COMBINED, "f32 f16", f"epilogues_of_{_name}", head=_head)(_layers)


@cases.measure(COMBINED, "f32 s32 f64", "compositions")
def _compositions(g: Generator, dtype: DType) -> Results:
    """Apply two ops of one kind, which a compiler folds into one."""
    x = g.varied(dtype, 12, 12, 12)
    yield x.transpose(1, 2, 0).transpose(0, 2, 1)
    yield x.transpose(1, 2, 0).transpose(1, 2, 0)
    yield x.transpose(2, 1, 0).reshape(144, 12).T
    yield x.transpose(1, 2, 0).max(0)
    yield x[1::2, 2:, ::3][1::2, 3::3, 1:]
    yield x[::-1, :, ::-1][1:11:3, :, 2::4]
    padded = xp.pad(x, [(1, 0), (0, 2), (0, 0)], 1, dilations=(1, 2, 1))
    yield xp.pad(padded, [(1, 0), (1, 0), (0, 1)], 2, dilations=(2, 1, 1))
    yield xp.pad(xp.pad(x, [(-2, 0), (0, -3), (0, 0)]), [(2, 0), (0, 3), (0, 0)])
    yield xp.pad(x, [(2, 2), (0, 0), (0, 0)], 7, dilations=(1, 2, 1))[1:13, :12]
    yield xp.concat([x, -x], axis=1)[:, 7:19]
    yield xp.concat([x[6:], x[:6]])
    yield g.whole(dtype, 12, 12, 12).sum(0).max(1)
    yield g.whole(dtype, 12, 12, 12).sum(1).sum(1)
    yield xp.broadcast_to(g.whole(dtype, 12), (5, 12)).sum(0)
    yield ops.dynamic_slice(x, [g.index(i) for i in (20, -3, 2)], (6, 6, 6))[2:5]
    for outer, inner in ((1, 99), (99, 1), (-5, 2), (3, -5)):  # each start is clamped by itself
        row, i, j = g.varied(dtype, 20), [g.index(outer)], [g.index(inner)]
        yield ops.dynamic_slice(ops.dynamic_slice(row, i, [8]), j, [3])
        part = ops.update_slice(ops.dynamic_slice(row, i, [8]), j, g.varied(dtype, 3))
        yield ops.update_slice(row, i, part)


@cases.measure(COMBINED, "f32 s32", "near_twins")
def _near_twins(g: Generator, dtype: DType) -> Results:
    """Apply ops that differ only in an attribute, a region or the order of their operands."""
    x, y = g.whole(dtype, 12, 12), g.whole(dtype, 12, 12)
    yield from (x - y, y - x, x @ y, y @ x, ops.dot(x, y, ((0,), (0,))), x < y, y < x, x <= y)
    yield from (ops.reduce(x, label, axis) for label in ("add", "maximum") for axis in (0, 1))
    yield from (x[:4], x[1:5])
    yield from (xp.iota(x.shape, axis, device=x.device) for axis in (0, 1))
    yield from (_stretched(y.sum(0), axis) for axis in (0, 1))
    yield from (x[::-1], x[:, ::-1])
    yield from (xp.pad(x, [(low, 2 - low), (0, 0)]) for low in (0, 2))
    yield from (ops.cumulative(x, label, 1) for label in ("add", "maximum"))
    yield from (ops.sort([x], 1, direction)[0] for direction in ("LT", "GT"))
    yield from (x + np.eye(12, dtype=dtype) * n for n in (1, 2))
    yield from (x[:, :6], x[:, ::2])
    start = g.literal(0, dtype)
    for label in ("add", "maximum"):
        yield x.apply("reduce", start, regions=[binary_region(label, dtype)], dimensions=[1])
    image, weights = x.reshape(1, 12, 12, 1), g.whole(dtype, 3, 3, 1, 2)
    for padding in ((1, 1), (2, 0)):
        yield ops.convolve(image, weights, padding=[padding, (0, 0)])
        yield ops.pool(x, "add", (3, 1), padding=[padding, (0, 0)])
    for flip in (False, True):
        yield ops.convolve(image, weights, window_reversal=(flip, False))
    if dtype.kind == "f":
        yield from (x / 0.0, x / -0.0)


@cases.measure(COMBINED, "f32 s32", "constant_operands")
def _constant_operands(g: Generator, dtype: DType) -> Results:
    """Apply every step to a constant. The compiler folds it with other code than devices run."""
    for step in _STEPS.values():
        yield step(g, g.literal(g.numpy_rng().integers(-9, 10, (SIDE, SIDE)), dtype))


@cases.measure(COMBINED, "f32 s32", "views")
def _views(g: Generator, dtype: DType) -> Results:
    """Use views, which a device may read past their end or write while their source is live."""
    views: list[Callable[[Tensor], Tensor]] = [lambda x: x.reshape(36, 40), lambda x: x[:30]]
    for view in views:
        for x in (g.whole(dtype, 40, 36), g.whole(dtype, 40, 36) * 3):
            yield from (view(x), -x)
        for x in (g.whole(dtype, 40, 36), g.whole(dtype, 40, 36) * 3):
            yield from (-x, view(x) * 2)
        x = g.whole(dtype, 40, 36) * 3
        yield from (view(x) * 2, abs(x))
    for starts in ((99, 99), (-4, -1), (24, 1)):
        part = g.varied(dtype, 40, 36)[3:30, 2:33]
        yield ops.dynamic_slice(part, [g.index(i) for i in starts], (5, 5))
    for order in ((0, 2, 1, 3), (0, 2, 3, 1), (3, 0, 1, 2)):
        heads = g.varied(dtype, 2, 4, 6, 8).transpose(*order)
        yield heads.reshape(*heads.shape[:2], -1)
        yield g.varied(dtype, 2, 6, 32).reshape(2, 6, 4, 8).transpose(*order)


@cases.measure(COMBINED, "f32", "in_place_large", size=259)
@cases.measure(COMBINED, "f32 s32", "in_place", size=9)
def _in_place(g: Generator, dtype: DType, size: int) -> Results:
    """Read an operand again after an op that could have overwritten it."""

    def shift_row(i: Tensor, x: Tensor) -> list[Tensor]:
        return [ops.set_row(x, i, ops.get_row(x, i + 1) + 1)]

    updates: list[Callable[[Tensor], Tensor]] = [
        lambda x: ops.set_row(x, g.index(1), g.whole(dtype, size)),
        lambda x: ops.scatter_rows(x, g.positions(size, 5), g.whole(dtype, 5, size)),
        lambda x: ops.sort([x], 1)[0],
        lambda x: xp.while_loop(shift_row, [x], 3)[0],
        lambda x: xp.while_loop(lambda i, own: [own + x], [x], 3)[0],
        lambda x: xp.while_loop(lambda i, x: [x.T + x], [x], 2)[0],
        lambda x: g.argument(True).apply(
            "if", regions=[ops.branch(lambda x: [x + x], x), ops.branch(lambda x: [x], x)]
        ),
        lambda x: ops.update_slice(x, [g.index(1), g.index(0)], x[:-1]),
        lambda x: ops.update_slice(x, [g.index(0), g.index(0)], x[:, 1:]),
        lambda x: ops.set_row(x.reshape(-1), g.index(3), g.whole(dtype)).reshape(size, size),
        lambda x: x[::-1] + x,
        lambda x: ops.cumulative(x, "maximum", 0),
    ]
    for update in updates:
        for x in (g.whole(dtype, size, size), g.whole(dtype, size, size) * 3):
            yield update(x) * 2 - x
        yield update(g.whole(dtype, size, size) * 3)


@cases.add(COMBINED, "f32 f64", "same_for_all_consumers")
def _same_for_all(g: Generator, dtype: DType) -> Golden:
    """Give a value two consumers. If it is computed twice, it must round alike."""

    def matrix() -> Tensor:
        return g.normal(dtype, 130, 67)

    values = [
        matrix() * matrix() + matrix(),
        xp.square(g.normal(dtype, 130, 1, 3) - g.normal(dtype, 67, 3)).sum(2),
        g.normal(dtype, 130, 5) @ g.normal(dtype, 5, 67),
        matrix() / g.normal(dtype, 67),
        xp.exp(matrix()),
        xp.tanh(matrix()),
    ]
    for x in values:
        is_highest = xp.where(x == x.max(1, keepdims=True), xp.ones_like(x), 0)
        yield is_highest.max(1), np.ones(130)
        yield x == x.T[::-1][::-1].T, np.ones(x.shape)


@cases.add(COMBINED, "f32 f64", "less_its_maximum")
def _less_its_maximum(g: Generator, dtype: DType) -> Golden:
    """Subtract from a product its own maximum, which a fused multiply-add would miss."""
    x = g.normal(dtype, 130, 67) * g.normal(dtype, 130, 67)
    yield (x - x.max(1, keepdims=True)).max(1) == 0, np.ones(130)
