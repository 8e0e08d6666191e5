"""The forms of matrix products and convolutions."""

import math
from typing import Any

import numpy as np

from xlacore.conformance._forms._form import Form, forms_of
from xlacore.conformance._forms._roles import FINITE_TERMS, terms_of
from xlacore.conformance._forms._windows import window_over
from xlacore.conformance._programs import ops
from xlacore.ir import widened_dtype

Axes = list[tuple[str, int]]


def _limits(f: Form) -> tuple[int, int]:
    """Return how many elements a result may have, and how many products may make it."""
    return f.max_elements * (1 if f.is_large else 8), f.max_elements * (16 if f.is_large else 128)


def _rounding(f: Form) -> dict[str, Any]:
    is_small_integer = f.dtype.kind in "iu" and f.dtype.itemsize < 4
    wider = np.dtype(np.int32) if is_small_integer else f.dtype
    wider = widened_dtype(f.dtype) if f.type.kind == "float" else wider
    dtype = f.among("result", {"same": f.dtype, "wider": wider if wider != f.dtype else None})
    precision = f.attribute("precision", "DEFAULT", "HIGHEST")
    return {"dtype": dtype, "precision_config": [precision] * 2}


def _laid_out(f: Form, name: str, batch: Axes, rows: Axes, columns: Axes) -> Axes:
    orders = {
        "usual": batch + rows + columns,
        "transposed": batch + columns + rows if rows and columns else None,
        "batch between": rows + batch + columns if batch else None,
        "shuffled": f.g.shuffled(batch + rows + columns),
    }
    return f.among(name, orders, True)


@forms_of
def _dot_general(f: Form) -> None:
    def named(name: str, count: int) -> Axes:
        return [(name, index) for index in range(count)]

    def size(axes: Axes) -> int:
        return max(math.prod(sizes[axis] for axis in axes), 1)

    rank, (max_results, max_products) = f.rank(), _limits(f)
    inner = named("inner", f.attribute("contracted axes", 1, 0, 2 if rank > 1 else None, rare=[0]))
    counts = range(min(rank - len(inner), 3) + 1)
    batch = named("batch", f.attribute("batch axes", *counts, rare=[3]))
    rows = named("rows", rank - len(inner) - len(batch))
    right = left = _laid_out(f, "left layout", batch, rows, inner)
    sizes = dict(zip(left, f.shape([name for name, _ in left], later=["columns"]), strict=True))
    room = max_results // size(batch + rows)
    count = f.attribute("column axes", "1", "0", "2", "as the left" if size(rows) <= room else None)
    if count.isdigit():
        columns = named("columns", int(count))
        right = _laid_out(f, "right layout", batch, inner, columns)
        most = min(max_products // size(left), room)
        sizes |= zip(columns, [f.size("columns", most) if columns else 0, 2], strict=False)
    attrs, operands = _rounding(f), []
    for side, axes in (("lhs", left), ("rhs", right)):
        attrs[f"{side}_batching_dimensions"] = list(map(axes.index, batch))
        attrs[f"{side}_contracting_dimensions"] = list(map(axes.index, inner))
        operands.append(f.operand(side, [sizes[axis] for axis in axes], terms_of(f.type)))
    f.g("dot_general", *f.values(*operands), **attrs)


@forms_of
def _convolution(f: Form) -> None:
    rank, (max_results, max_products) = f.rank(2, 5, rare=[2]), _limits(f)
    every = list(range(rank))
    last, first = [0, rank - 1, *every[1:-1]], [1, 0, *every[2:]]
    layouts = {  # the axes N, C, ... of the image, I, O, ... of the weights, and of the result
        "features last": [last, [rank - 2, rank - 1, *every[:-2]], last],
        "features first": [every, first, every],
        "of a gradient": [[rank - 1, *every[:-1]], last, [rank - 2, rank - 1, *every[:-2]]],
        "shuffled": [f.g.shuffled(every) for _ in range(3)],
    }
    orders = f.among("layout", layouts, rare=["shuffled"])
    names = ["batch", "features", *["space"] * (rank - 2)]
    shape = f.shape([names[orders[0].index(axis)] for axis in every], 2, ["outputs"])
    batch, features, *space = (shape[axis] for axis in orders[0])

    def divisor(n: int) -> int | None:
        return next((own for own in (4, 2, 3, 5) if n % own == 0 and n > own), None)

    options = {
        "none": (1, 1),
        "depthwise": (features, 1) if features > 1 else None,
        "some": (n, 1) if (n := divisor(features)) else None,
        "of the batch": (1, divisor(batch) or batch) if 1 < batch < 70 else None,
    }
    groups = f.among("groups", options, True)
    w = window_over(f, space, 40)
    flips = f.attribute("reversed axes", *range(len(space) + 1), rare=[2, 3])
    attrs = ops.convolution_numbers(*orders) | {"window_reversal": [a < flips for a in every[:-2]]}
    attrs["feature_group_count"], attrs["batch_group_count"] = groups
    work = max(math.prod(shape + tuple(w.sizes + w.holes)), 1)
    most = max_results // max(math.prod(space) * batch, 1 if f.is_large else 8) // max(groups)
    most = min(most, max_products // work)
    sizes = [features // groups[0], max(groups) * f.size("outputs", most), *w.sizes]
    attrs |= {"window_strides": w.strides, "padding": w.padding, **_rounding(f)}
    # An infinite weight times padding is NaN or nothing, as the backend likes.
    weights = f.operand("weights", [sizes[orders[1].index(axis)] for axis in every], FINITE_TERMS)
    x, y = f.values(f.operand("x", shape, terms_of(f.type)), weights)
    f.g("convolution", x, y, lhs_dilation=w.holes, rhs_dilation=w.dilations, **attrs)
