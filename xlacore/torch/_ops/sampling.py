"""``grid_sample`` in two or three dimensions, and its gradients."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from xlacore.ir import Ints, Tensor
from xlacore.ir import tensor as xp
from xlacore.torch._ops._call import S32, S64, Call, lowers
from xlacore.torch._ops.indexing import scatter

_BILINEAR, _NEAREST, _BICUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


class _Tap(NamedTuple):
    """One of the elements along an axis that make up each sample."""

    place: Tensor
    weight: Any
    slope: Any
    """The derivative of the weight by the grid's coordinate."""


def _confined(x: Tensor, size: int, padding: int, aligns: bool) -> tuple[Tensor, Any]:
    """Bring positions into an axis as the padding says, and return the derivative of that too."""
    if padding == _ZEROS:
        return x, 1
    slope = xp.ones_like(x)
    if padding == _REFLECTION and size > 1:
        low, span = (0, size - 1) if aligns else (-0.5, size)
        rest = abs(x - low) % (2 * span)
        slope = xp.where((x < low) != (rest > span), -slope, slope)
        x = xp.minimum(rest, 2 * span - rest) + low
    return xp.where(x > 0, xp.minimum(x, size - 1), 0), xp.where((x > 0) & (x < size - 1), slope, 0)


def _cubic(distance: Tensor, is_near: bool) -> tuple[Tensor, Tensor]:
    """Return Keys's kernel with a = -0.75, and its derivative."""
    a, b, c, d = (1.25, -2.25, 0, 1) if is_near else (-0.75, 3.75, -6, 3)
    value = ((a * distance + b) * distance + c) * distance + d
    return value, (3 * a * distance + 2 * b) * distance + c


def _taps(coordinate: Tensor, size: int, mode: int, padding: int, aligns: bool) -> Iterator[_Tap]:
    scale = (size - aligns) / 2
    x = (coordinate + 1) * scale - (0 if aligns else 0.5)
    if mode == _BICUBIC:
        for step in (-1, 0, 1, 2):
            place = xp.floor(x) + step
            weight, slope = _cubic(abs(x - place), step in (0, 1))
            slope = slope * (scale if step < 1 else -scale)
            yield _Tap(_confined(place, size, padding, aligns)[0], weight, slope)
        return
    x, slope = _confined(x, size, padding, aligns)
    if mode == _NEAREST:
        yield _Tap(xp.round(x), 1, 0)
    else:
        yield _Tap(floor := xp.floor(x), 1 - (x - floor), -slope * scale)
        yield _Tap(floor + 1, x - floor, slope * scale)


def _corners(space: Ints, grid: Tensor, *options: Any) -> Iterator[tuple[Any, Tensor, Tensor]]:
    """Yield each choice of a tap for every axis, its row of `_rows`, and whether that exists."""
    if len(space) == 3:  # PyTorch's kernel takes NaN as past the end, and for two axes as 0
        is_lost = xp.isnan(grid) if options[1] == _BORDER else ~xp.isfinite(grid)
        grid = xp.where(is_lost, 1e9 if options[1] == _ZEROS else 1, grid)
    coordinates = xp.unstack(grid.reshape(-1, len(space)), axis=1)[::-1]
    dtype = S32 if len(grid) * math.prod(space) < 2**31 else S64
    images = xp.iota(grid.shape[:-1], 0, dtype=dtype).reshape(-1)
    axes = (_taps(own, size, *options) for own, size in zip(coordinates, space, strict=True))
    for taps in itertools.product(*axes):
        rows, is_inside = images, xp.asarray(True)
        for tap, size in zip(taps, space, strict=True):
            is_inside = is_inside & (tap.place >= 0) & (tap.place < size)
            rows = rows * size + xp.where(is_inside, tap.place, 0).astype(dtype)
        yield taps, rows, is_inside


def _rows(op: Call, x: Tensor) -> Tensor:
    """Return a matrix with a column for each channel."""
    return xp.moveaxis(op.widen(x), 1, -1).reshape(-1, x.shape[1])


def _images(rows: Tensor, shape: Ints) -> Tensor:
    return xp.moveaxis(rows.reshape(shape[0], *shape[2:], shape[1]), -1, 1)


def _weighted(x: Tensor, taps: Any) -> Tensor:
    weight = math.prod(tap.weight for tap in taps)
    return x * weight[:, None] if isinstance(weight, Tensor) else x


@lowers("grid_sampler_2d grid_sampler_3d")
def _sample(op: Call, x: Tensor, grid: Tensor, *options: Any) -> Tensor:
    table, total = _rows(op, x), op.widen(0)
    for taps, rows, is_inside in _corners(x.shape[2:], op.widen(grid), *options):
        total += _weighted(xp.where(is_inside[:, None], xp.gather(table, rows), 0), taps)
    return _images(total, op.shape)


@lowers("grid_sampler_2d_backward grid_sampler_3d_backward")
def _sample_backward(op: Call, gradient: Tensor, x: Tensor, grid: Tensor, *rest: Any) -> Any:
    if not gradient.size:
        return 0, 0
    table, gradient = _rows(op, x), _rows(op, gradient)
    of_table, of_axes = xp.zeros_like(table), [op.widen(0)] * (x.ndim - 2)
    for taps, rows, is_inside in _corners(x.shape[2:], op.widen(grid), *rest[:3]):
        shares = xp.where(is_inside[:, None], _weighted(gradient, taps), 0)
        of_table = scatter(of_table, {0: rows}, shares, "add")
        of_weight = xp.where(is_inside, (xp.gather(table, rows) * gradient).sum(1), 0)
        for axis, tap in enumerate(taps):
            others = math.prod(other.weight for other in taps if other is not tap)
            of_axes[axis] += of_weight * tap.slope * others
    return _images(of_table, x.shape), xp.stack(of_axes[::-1], axis=-1).reshape(grid.shape)
