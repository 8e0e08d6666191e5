"""Recognising softmax and the norms, which each divide a row by a statistic of it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import ml_dtypes

from xlacore.ir import Operation, Tensor
from xlacore.ir import tensor as xp
from xlacore.ir.tensor import composites
from xlacore.passes._engine import Rewriter
from xlacore.passes._simplify._fused._reader import Reader, widest
from xlacore.passes._simplify._views import Axes, View, arrange, leaves, size_of, without


class Rows(NamedTuple):
    x: View
    row: Axes
    """The axes along which the statistic is taken."""


def read_softmax(read: Reader, view: View) -> Rows | None:
    if (op := read.op(view, "composite")) and op.attributes["name"] == "xlacore.softmax":
        read.replaced.append(view.value)
        row = view.dims[op.attributes["composite_attributes"]["axis"]]
        return Rows(View(op.operands[0], view.dims), row)
    coefficient, factors, _ = read.product(view)
    if coefficient != 1 or sorted(exponent for _, exponent in factors) != [-1, 1]:
        return None
    (total, _), (powers, _) = sorted(factors, key=lambda factor: factor[1])
    if not read.op(powers, "exponential") or not (found := read.reduced(total, "add", view.axes)):
        return None
    (summed, row), (shifted,) = found, read.operands(powers, "exponential")
    if not (rows := less_its_maximum(read, shifted, view.axes)):
        return None
    read.replaced.append(powers.value)
    summed = _without_needless_mask(read, read.unrounded(summed), rows.x)
    return rows if leaves(rows.row) == leaves(row) and read.same(summed, powers) else None


def is_softmax(op: Operation, emit: Rewriter) -> bool:
    """Whether `op` is the last op of a softmax that takes the maximum of each row off first."""
    return read_softmax(Reader(emit, op), View.of(op.results[0])) is not None


def less_its_maximum(read: Reader, view: View, axes: Axes) -> Rows | None:
    """Read ``x - x.max(row)``."""
    if not (operands := read.operands(read.unrounded(view), "subtract")):
        return None
    found = read.reduced(read.unrounded(operands[1]), "maximum", axes)
    return Rows(operands[0], found[1]) if found and read.same(found[0], operands[0]) else None


def _without_needless_mask(read: Reader, powers: View, x: View) -> View:
    """JAX's ``softmax(where=...)`` zeroes the powers of the elements that it has set to -inf."""
    outer, inner = read.operands(powers, "select"), read.operands(read.source(x), "select")
    if outer and inner and (read.scalar(outer[2]), read.scalar(inner[2])) == (0, -math.inf):
        return outer[1] if read.same(outer[0], inner[0]) else powers
    return powers


def _with_rows_merged(root: View, row: Axes) -> tuple[list[Axes], int] | None:
    """Return the dimensions of `root` with those of a row as one, and the place of that one."""
    places = [i for i, dim in enumerate(root.dims) if without(dim, row) != leaves(dim)]
    first, last = places[0], places[-1] + 1
    if leaves(axis for dim in root.dims[first:last] for axis in dim) != leaves(row):
        return None
    return [*root.dims[:first], row, *root.dims[last:]], first


def softmax(read: Reader, op: Operation) -> Tensor | None:
    root = View.of(op.results[0])
    if not (rows := read_softmax(read, root)) or not (merged := _with_rows_merged(root, rows.row)):
        return None
    dims, axis = merged
    x = read.array(rows.x, dims, widest([root.dtype, read.source(rows.x).dtype]))
    return arrange(composites.softmax(x, axis), dims, root.dims).astype(root.dtype)


def _mean(read: Reader, view: View, axes: Axes) -> Rows | None:
    coefficient, factors, error = read.product(view)
    if [exponent for _, exponent in factors] != [1]:
        return None
    found = read.reduced(factors[0][0], "add", axes)
    return Rows(*found) if found and abs(coefficient * size_of(found[1]) - 1) <= error else None


def _is_mean_of(read: Reader, view: View, rows: Rows, axes: Axes) -> bool:
    mean = _mean(read, view, axes)
    return mean is not None and leaves(mean.row) == leaves(rows.row) and read.same(mean.x, rows.x)


def _square_root(read: Reader, view: View) -> View | None:
    """Return what `view` is the square of."""
    view = read.unrounded(view)
    if (pair := read.operands(view, "multiply")) and read.same(pair[0], pair[1]):
        return pair[0]
    if (pair := read.operands(view, "power")) and read.scalar(pair[1]) == 2:
        return pair[0]
    return next(iter(read.operands(view, "square")), None)


def _mean_square(read: Reader, view: View, axes: Axes) -> Rows | None:
    mean = _mean(read, view, axes)
    return Rows(x, mean.row) if mean and (x := _square_root(read, mean.x)) else None


def _uncentred(read: Reader, view: View, row: Axes, axes: Axes) -> View | None:
    """Read ``x - x.mean(row)``."""
    pair = read.operands(read.unrounded(view), "subtract")
    return pair[0] if pair and _is_mean_of(read, pair[1], Rows(pair[0], row), axes) else None


def _spread(read: Reader, view: View, axes: Axes) -> tuple[Rows, bool] | None:
    """Read the mean square of rows or else their variance, and say whether it is the variance."""
    view = read.unrounded(view)
    if (clipped := read.with_scalar(view, "maximum")) and clipped[1] == 0:
        view = read.unrounded(clipped[0])
    if pair := read.operands(view, "subtract"):  # the mean of squares less the square of the mean
        rows, mean = _mean_square(read, pair[0], axes), _square_root(read, pair[1])
        return (rows, True) if rows and mean and _is_mean_of(read, mean, rows, axes) else None
    if not (rows := _mean_square(read, view, axes)):
        return None
    x = _uncentred(read, rows.x, rows.row, axes)
    return Rows(x or rows.x, rows.row), x is not None


def norm(read: Reader, op: Operation) -> Tensor | None:
    root = View.of(op.results[0])
    read.working_floats.add("f64")  # in which torch-mlir takes every variance
    for divisor in (view for view, exponent in read.product(root).factors if exponent == -0.5):
        read.replaced.clear()
        if (result := _divided_by_root_of(read, root, divisor)) is not None:
            return result
    return None


def _divided_by_root_of(read: Reader, root: View, divisor: View) -> Tensor | None:
    spread, epsilon = read.with_scalar(divisor, "add") or (divisor, 0.0)
    if epsilon < 0 or not (found := _spread(read, spread, root.axes)):
        return None
    (x, row), is_centred = found
    is_last = root.axes[-len(leaves(row)) :] == leaves(row)
    if not is_last or not (merged := _with_rows_merged(root, row)):
        return None

    def is_dividend(view: View) -> bool:
        own = _uncentred(read, view, row, root.axes) if is_centred else view
        return own is not None and read.same(own, x)

    coefficient, factors, _ = read.product(root, is_dividend)
    dividends = [(view, power) for view, power in factors if power == 1 and is_dividend(view)]
    divisors = [(v, power) for v, power in factors if power == -0.5 and read.same(v, divisor)]
    others = [factor for factor in factors if factor not in dividends + divisors]
    if len(dividends) != 1 or len(divisors) != 1:
        return None
    if any(exponent != 1 or without(view.axes, row) for view, exponent in others):
        return None
    dims, vectors = merged[0][: merged[1] + 1], [view for view, _ in others]
    dtype = widest([root.dtype, *(read.source(view).dtype for view in (x, *vectors))])
    if divisor.dtype == xp.float64:  # the root is taken of a number that f32 may not hold
        dtype = xp.float64
    limits = ml_dtypes.finfo(dtype)
    if not float(limits.tiny) <= abs(coefficient) <= float(limits.max):
        return None
    rows = read.array(x, dims, dtype)
    scales = [read.array(view, [row], dtype) for view in vectors]
    if coefficient != 1 or not scales:
        scales.append(_vector(rows, coefficient))
    scale = math.prod(scales[1:], start=scales[0])
    result = _norm(rows, [scale, _vector(rows, 0)] if is_centred else [scale], epsilon)
    return arrange(result, dims, root.dims).astype(root.dtype)


def _vector(rows: Tensor, number: float) -> Tensor:
    return xp.full(rows.shape[-1], number, dtype=rows.dtype, device=rows.device)


def _norm(x: Tensor, vectors: Sequence[Tensor], epsilon: float) -> Tensor:
    if len(vectors) == 1:
        return composites.rms_norm(x, vectors[0], epsilon=epsilon)
    return composites.layer_norm(x, *vectors, epsilon=epsilon)


def batch_norm_of_rows(read: Reader, op: Operation) -> list[Tensor] | None:
    """PyTorch/XLA writes a layer norm as a batch norm in which each row is a feature."""
    (x, *vectors), axis = read.emit.operands(op), op.attributes["feature_index"]
    if math.prod(x.shape[:axis]) != 1 or [read.scalar(v.value) for v in vectors] != [1, 0]:
        return None
    if any(map(read.emit.users, op.results[1:])):
        return None
    rows = x.reshape(x.shape[axis], -1)
    result = _norm(rows, [_vector(rows, 1), _vector(rows, 0)], op.attributes["epsilon"])
    return [result.reshape(x.shape), *vectors]  # which stand in for the two unused results


def only_use_of_fused_op(read: Reader, view: View) -> tuple[Operation, View] | None:
    """Return the fused op whose result is `view`, if nothing else uses that."""
    while len(read.emit.users(view.value)) == 1:
        if (op := read.op(view, "composite")) and composites.declared_name(op) != op.name:
            return op, view
        if not (moved := read.moved_from(view)):
            break
        view = moved
    return None


def scaled_or_shifted_norm(read: Reader, op: Operation) -> Tensor | None:
    """Make a vector that multiplies a norm its scale, and one that is added its offset."""
    root = View.of(op.results[0])
    operands, place = read.operands(root, "multiply", "add"), int(op.name == "stablehlo.add")
    for result, vector in (operands, operands[::-1]):
        if not (found := only_use_of_fused_op(read, result)):
            continue
        fused, (_, dims) = found
        if not fused.attributes["name"].endswith("_norm"):
            continue
        (x, *vectors), vector = read.emit.operands(fused), read.source(vector)
        present = [read.scalar(own.value) for own in vectors[place:]]
        is_unset = present and present == [1, 0][place : len(vectors)]
        if is_unset and not without(vector.axes, dims[-1]):
            vectors[place] = read.array(vector, dims[-1:], root.dtype)
            epsilon = fused.attributes["composite_attributes"]["epsilon"]
            return arrange(_norm(x, vectors, epsilon), dims, root.dims)
    return None
