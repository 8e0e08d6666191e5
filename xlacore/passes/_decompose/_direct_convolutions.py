"""Convolutions in terms of multiplies, adds, matrix products and simpler convolutions."""

import dataclasses
import functools
import math
import operator
from collections.abc import Sequence

import numpy as np

from xlacore.ir import Ints, Operation, Tensor, dilated, while_loop
from xlacore.ir import tensor as xp
from xlacore.passes._decompose._arrays import (
    broadcast_axes,
    group_axes,
    inverse,
    strided_slice,
    sum_products,
)
from xlacore.passes._decompose._bits import div
from xlacore.passes._decompose._convolution import (
    Convolution,
    as_result,
    convolve,
    read_convolution,
)
from xlacore.passes._decompose._dots import accumulator
from xlacore.passes._decompose._rules import decomposes

MAX_TAPS_UNROLLED = 64
MAX_PATCH = 64
"""Up to this many products for each output, one product of all the taps beats one for each."""


def _images_by_group(conv: Convolution) -> Tensor:
    """Return the padded images as [group, batch, space..., feature]."""
    order = [conv.rank + 1, *range(conv.rank + 1), conv.rank + 2]
    return group_axes(conv.padded_images(), *([axis] for axis in order))


def _under_tap(conv: Convolution, images: Tensor, tap: Sequence[int]) -> Tensor:
    """Return the pixels of those images that one tap meets."""
    corner = 0, 0, *map(operator.mul, tap, conv.filter_dilation), 0
    counts = conv.groups, conv.batch, *conv.positions, conv.inputs
    return strided_slice(images, corner, counts, (1, 1, *conv.strides, 1))


def _unravel(index: Tensor, sizes: Sequence[int]) -> list[Tensor]:
    quotients = (div(index, math.prod(sizes[axis + 1 :])) for axis in range(len(sizes)))
    return [xp.elementwise("remainder", *pair) for pair in zip(quotients, sizes, strict=True)]


def _multiply_patches(conv: Convolution) -> Tensor:
    """Compute a convolution as one matrix product for each group."""
    images, rank = _images_by_group(conv), conv.rank
    patches = xp.concat(
        [_under_tap(conv, images, tap) for tap in np.ndindex(*conv.window)], axis=-1
    )
    weights = group_axes(conv.filters, [rank + 1], range(rank + 1), [rank + 2])
    return _as_output(conv, patches.reshape(conv.groups, -1, conv.terms) @ weights)


def _as_output(conv: Convolution, by_group: Tensor) -> Tensor:
    return group_axes(by_group, [1], [0], [2]).reshape(conv.dims)


def _multiply_each_tap(conv: Convolution) -> Tensor:
    """Add up a matrix product for each tap, in a loop if there are many."""
    images, rank = _images_by_group(conv), conv.rank
    weights = group_axes(conv.filters, range(rank), [rank + 1], [rank], [rank + 2])

    def product(images: Tensor, tap: Sequence[int], weights: Tensor) -> Tensor:
        return _under_tap(conv, images, tap).reshape(conv.groups, -1, conv.inputs) @ weights

    def add_tap(number: Tensor, total: Tensor) -> list[Tensor]:
        starts = map(operator.mul, _unravel(number, conv.window), conv.filter_dilation)
        sizes = [*images.shape[:2], *map(dilated, conv.positions, conv.strides), conv.inputs]
        zero = xp.asarray(0)
        shifted = images.apply("dynamic_slice", zero, zero, *starts, zero, slice_sizes=sizes)
        return [total + product(shifted, [0] * rank, xp.gather(weights, number[None])[0])]

    if len(weights) > MAX_TAPS_UNROLLED:
        zeros = conv.zeros().reshape(conv.groups, -1, conv.outputs)
        return _as_output(conv, while_loop(add_tap, [zeros], len(weights))[0])
    terms = (product(images, tap, weights[i]) for i, tap in enumerate(np.ndindex(*conv.window)))
    return _as_output(conv, functools.reduce(operator.add, terms))


def _multiply_each_position(conv: Convolution) -> Tensor:
    """Take a matrix product for each position of the output, for a filter that has more taps."""
    images, rank = _images_by_group(conv), conv.rank
    weights = group_axes(conv.filters, [rank + 1], range(rank + 1), [rank + 2])
    counts, steps = (*images.shape[:2], *conv.window, conv.inputs), (1, 1, *conv.filter_dilation, 1)
    products = []
    for position in np.ndindex(*conv.positions):
        corner = 0, 0, *map(operator.mul, position, conv.strides), 0
        window = strided_slice(images, corner, counts, steps)
        products.append(window.reshape(conv.groups, conv.batch, conv.terms) @ weights)
    return _as_output(conv, xp.concat(products, axis=2).reshape(conv.groups, -1, conv.outputs))


@decomposes("convolution")
def _convolve_by_taps(op: Operation, lhs: Tensor, rhs: Tensor) -> Tensor:
    return convolution_as_products(op, lhs, rhs)


def convolution_as_products(op: Operation, lhs: Tensor, rhs: Tensor) -> Tensor:
    """Compute a convolution of any dtype by matrix products, with its groups as their batch."""
    if not rhs.size:
        return xp.zeros(op.results[0].type.dims, dtype=op.results[0].type.dtype)
    conv = read_convolution(op, lhs, rhs, accumulator(op))
    if math.prod(conv.positions) < min(math.prod(conv.window), MAX_TAPS_UNROLLED):
        return as_result(op, _multiply_each_position(conv))
    is_small = conv.terms <= MAX_PATCH and conv.outputs > 1
    return as_result(op, _multiply_patches(conv) if is_small else _multiply_each_tap(conv))


def sum_over_taps(conv: Convolution) -> Tensor:
    """Add up shifted slices of the images, each times one tap. The code grows with `conv.terms`."""
    rank = conv.rank
    layout = conv.output_layout

    def in_layout(*items: int) -> Ints:
        return tuple(items[axis] for axis in layout)

    images = xp.barrier(conv.padded_images().transpose(layout))
    counts, strides = in_layout(*conv.dims[:-1], 1), in_layout(1, *conv.strides, 1, 1)
    weights = xp.barrier(conv.filters.reshape(conv.terms, conv.groups, conv.outputs))
    feature_axes, products = [layout.index(rank + 1), layout.index(rank + 2)], []
    for index, (*tap, feature) in enumerate(np.ndindex(*conv.window, conv.inputs)):
        corner = in_layout(0, *map(operator.mul, tap, conv.filter_dilation), 0, feature)
        weight = broadcast_axes(weights[index], in_layout(*conv.dims), feature_axes)
        products.append(strided_slice(images, corner, counts, strides) * weight)
    return sum_products(products).transpose(inverse(layout))


def loop_over_groups(conv: Convolution) -> Tensor:
    """Convolve one group in each step of a loop."""
    axis = conv.rank + 1

    def step(index: Tensor, output: Tensor) -> list[Tensor]:
        images, filters = (xp.dynamic_slice(x, axis, index, 1) for x in (conv.images, conv.filters))
        part = convolve(dataclasses.replace(conv, images=images, filters=filters))
        zero = xp.asarray(0)
        return [output.apply("dynamic_update_slice", part, *[zero] * axis, index, zero)]

    return while_loop(step, [conv.zeros()], conv.groups)[0]
