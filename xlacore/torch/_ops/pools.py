"""Pools and antialiased resizing over the last two or three axes, and their gradients."""

import functools
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from xlacore._support import UnsupportedError
from xlacore.ir import Array, Ints, Tensor, binary_region, dilated
from xlacore.ir import tensor as xp
from xlacore.torch._ops._call import S32, Call, lowers
from xlacore.torch._ops.convolutions import per_axis
from xlacore.torch._ops.indexing import places_along, scatter


class _Ranges(NamedTuple):
    """Where the windows along one axis start and end. Both ascend."""

    starts: Array
    ends: Array

    def transposed(self, size: int) -> "_Ranges":
        """Return, for each element, the windows that hold it."""
        places = np.arange(size)
        return _Ranges(*(np.searchsorted(own, places, "right") for own in (self.ends, self.starts)))

    def table(self) -> Array:
        """Return a row of places for each window, which in a short one go on past its end."""
        return self.starts[:, None] + np.arange(max((self.ends - self.starts).max(), 1))


def _rank(op: Call) -> int:
    """Return the number of pooled axes, which the name of the op has."""
    return int(re.findall(r"(\d)d", op.node.target.__name__)[0])


def _window(x: Tensor, shape: Ints, rank: int, *given: Sequence[int]) -> dict[str, Any]:
    """Return the attributes of the ``reduce_window`` whose result has `shape`."""
    taps, strides, widths, dilations = (per_axis(own or given[0], rank) for own in given)
    axes = zip(x.shape[-rank:], shape[-rank:], taps, strides, widths, dilations, strict=True)
    padding = [
        (width, max((count - 1) * stride + dilated(length, dilation) - size - width, 0))
        for size, count, length, stride, width, dilation in axes
    ]
    ones = (1,) * (x.ndim - rank)
    return {
        "window_dimensions": ones + taps,
        "window_strides": ones + strides,
        "window_dilations": ones + dilations,
        "padding": [(0, 0)] * len(ones) + padding,
    }


def _pool(x: Tensor, name: str, start: complex, window: dict[str, Any]) -> Tensor:
    initial = xp.asarray(start, dtype=x.dtype)
    return x.apply("reduce_window", initial, regions=[binary_region(name, x.dtype)], **window)


def _better(a: Tensor, at_a: Tensor, b: Tensor, at_b: Tensor) -> list[Tensor]:
    """PyTorch takes the first of the largest elements, but the last NaN."""
    wins = xp.where(xp.isnan(a), ~xp.isnan(b) | (at_a > at_b), (a > b) | ((a == b) & (at_a < at_b)))
    return [xp.where(wins, a, b), xp.where(wins, at_a, at_b)]


def _choose(x: Tensor, places: Tensor, name: str, **facts: Any) -> Tensor:
    starts = xp.asarray(xp.value_range(x.dtype)[0], dtype=x.dtype), xp.asarray(2**31 - 1)
    regions = [xp.trace(_better, [start.type for start in starts * 2])]
    return x.apply_all(name, xp.broadcast_to(places, x.shape), *starts, regions=regions, **facts)[1]


def _flat_places(space: Ints) -> Tensor:
    return xp.arange(math.prod(space)).reshape(space)


@lowers("max_pool2d_with_indices max_pool3d_with_indices")
def _max_pool(op: Call, x: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    window = _window(x, op.shape, rank := _rank(op), *rest[:4])
    largest = _pool(x, "maximum", xp.value_range(x.dtype)[0], window)
    return largest, _choose(x, _flat_places(x.shape[-rank:]), "reduce_window", **window)


@lowers(
    "max_pool2d_with_indices_backward max_pool3d_with_indices_backward "
    "adaptive_max_pool2d_backward adaptive_max_pool3d_backward"
)
def _max_pool_backward(op: Call, gradient: Tensor, x: Tensor, *rest: Any) -> Tensor:
    planes = math.prod(x.shape[: -_rank(op)])
    places = places_along(1, rest[-1].astype(S32).reshape(planes, -1))
    zeros = xp.zeros((planes, x.size // planes), dtype=op.wide)
    return scatter(zeros, places, op.widen(gradient).reshape(planes, -1), "add").reshape(x.shape)


def _adaptive_ranges(sizes: Ints, counts: Ints) -> list[_Ranges]:
    return [
        _Ranges(np.arange(count) * size // count, -(np.arange(1, count + 1) * -size // count))
        for size, count in zip(sizes, counts, strict=True)
    ]


@lowers("adaptive_max_pool2d adaptive_max_pool3d")
def _adaptive_max_pool(op: Call, x: Tensor, _: object) -> tuple[Tensor, Tensor]:
    rank = _rank(op)
    places = _flat_places(x.shape[-rank:])
    for axis, own in enumerate(_adaptive_ranges(x.shape[-rank:], op.shape[-rank:]), -rank):
        table = np.minimum(own.table(), own.ends[:, None] - 1)
        x, places = (xp.index_axis(array, axis, table) for array in (x, places))
    taps = tuple(range(x.ndim - 2 * rank + 1, x.ndim, 2))
    return x.max(taps), _choose(x, places, "reduce", dimensions=taps)


def _sums(x: Tensor, ranges: Sequence[_Ranges]) -> Tensor:
    for axis, own in enumerate(ranges, x.ndim - len(ranges)):
        table, size = own.table(), x.shape[axis]
        is_inside = table < own.ends[:, None]
        if is_inside.all() and np.array_equal(table.ravel(), np.arange(size)):
            windows = x.reshape(xp.replace_axis(x.shape, axis, *table.shape))
        else:
            mask = is_inside.reshape(*table.shape, *[1] * (x.ndim - axis - 1))
            windows = xp.where(mask, xp.index_axis(x, axis, np.minimum(table, size - 1)), 0)
        x = windows.sum(axis + 1)
    return x


def _lengths(op: Call, ranges: Sequence[_Ranges]) -> Tensor:
    """Return the number of elements in each window."""
    lengths = functools.reduce(np.multiply.outer, [own.ends - own.starts for own in ranges])
    is_uniform = lengths.min() == lengths.max()
    return xp.asarray((lengths.max() if is_uniform else lengths).astype(op.wide))


def _spread(op: Call, shares: Tensor, ranges: Sequence[_Ranges]) -> Tensor:
    """Give each element the sum of the shares of the windows that hold it."""
    sizes = op.shape[-len(ranges) :]
    return _sums(shares, [own.transposed(n) for own, n in zip(ranges, sizes, strict=True)])


@lowers("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def _adaptive_avg_pool(op: Call, x: Tensor, _: object) -> Tensor:
    ranges = _adaptive_ranges(x.shape[-_rank(op) :], op.shape[-_rank(op) :])
    return _sums(op.widen(x), ranges) / _lengths(op, ranges)


@lowers("_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward")
def _adaptive_avg_pool_backward(op: Call, gradient: Tensor, x: Tensor) -> Tensor:
    ranges = _adaptive_ranges(x.shape[-_rank(op) :], gradient.shape[-_rank(op) :])
    return _spread(op, op.widen(gradient) / _lengths(op, ranges), ranges)


def _averaged(op: Call, x: Tensor, shape: Ints, *rest: Any) -> tuple[list[_Ranges], Tensor]:
    """Return the windows of an average pool, and what divides their sums."""
    taps, strides, widths, _, counts_padding, divisor = rest
    rank, inside, padded = _rank(op), [], []
    given = (per_axis(own or taps, rank) for own in (taps, strides, widths))
    for size, count, length, step, width in zip(
        x.shape[-rank:], shape[-rank:], *given, strict=True
    ):
        starts = np.arange(count) * step - width
        padded.append(_Ranges(starts, np.minimum(starts + length, size + width)))
        inside.append(_Ranges(np.maximum(starts, 0), np.minimum(starts + length, size)))
    return inside, op.widen(divisor) if divisor else _lengths(
        op, padded if counts_padding else inside
    )


@lowers("avg_pool2d avg_pool3d")
def _avg_pool(op: Call, x: Tensor, *rest: Any) -> Tensor:
    sums = _pool(op.widen(x), "add", 0, _window(x, op.shape, _rank(op), *rest[:3], [1]))
    return xp.elementwise("divide", sums, _averaged(op, x, op.shape, *rest)[1])


@lowers("avg_pool2d_backward avg_pool3d_backward")
def _avg_pool_backward(op: Call, gradient: Tensor, x: Tensor, *rest: Any) -> Tensor:
    ranges, divisors = _averaged(op, x, gradient.shape, *rest)
    return _spread(op, op.widen(gradient) / divisors, ranges)


@lowers("replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward")
def _replication_backward(op: Call, gradient: Tensor, x: Tensor, widths: Sequence[int]) -> Tensor:
    for back, width in enumerate(widths[::2], 1):
        rows, size = xp.moveaxis(op.cast(gradient), -back, 0), x.shape[-back]
        places = xp.clip(xp.arange(len(rows)) - width, 0, size - 1)
        zeros = xp.zeros((size, *rows.shape[1:]), dtype=op.dtype)
        gradient = xp.moveaxis(scatter(zeros, {0: places}, rows, "add"), 0, -back)
    return gradient


def _resizing(op: Call, size: int, count: int, aligns: bool, scale: float | None) -> Array:
    """Return the matrix that resizes one axis, by having PyTorch resize each unit vector."""
    resize = getattr(
        torch.ops.aten, op.node.target.__name__.split(".")[0].removesuffix("_backward")
    )
    units = torch.eye(size, dtype=torch.float64, device="cpu").reshape(size, 1, 1, size)
    return np.asarray(resize(units, [1, count], aligns, None, scale).reshape(size, count))


def _weighted_sums(x: Tensor, axis: int, weights: Array) -> Tensor:
    """Multiply an axis by a band matrix, without its zeros, which would spread an infinity."""
    table = np.argsort(weights.T == 0, axis=1, stable=True)[
        :, : max((weights != 0).sum(0).max(), 1)
    ]
    band = np.take_along_axis(weights.T, table, 1).reshape(*table.shape, *[1] * (-1 - axis))
    return xp.where(band != 0, xp.index_axis(x, axis, table) * band.astype(x.dtype), 0).sum(axis)


@lowers("_upsample_bilinear2d_aa.default _upsample_bicubic2d_aa.default")
def _resize(op: Call, x: Tensor, _: object, aligns: bool, *scales: float | None) -> Tensor:
    if x.type.kind != "float":
        raise UnsupportedError("xlacore resizes only floats with antialiasing")
    x = op.widen(x)
    for axis in (-1, -2):
        matrix = _resizing(op, x.shape[axis], op.shape[axis], aligns, scales[axis])
        x = _weighted_sums(x, axis, matrix)
    return x


@lowers("_upsample_bilinear2d_aa_backward _upsample_bicubic2d_aa_backward")
def _resize_backward(op: Call, gradient: Tensor, *rest: Any) -> Tensor:
    x = op.widen(gradient)
    for axis in (-1, -2):
        x = _weighted_sums(
            x, axis, _resizing(op, op.shape[axis], x.shape[axis], rest[2], rest[axis]).T
        )
    return x
