"""Formulas for ``dot_general``."""

import math
from collections.abc import Sequence

import numpy as np

from xlacore.ir import (
    DType,
    Ints,
    Operation,
    Tensor,
    other_axes,
    where,
    while_loop,
    widened_dtype,
)
from xlacore.ir import tensor as xp
from xlacore.passes._decompose._arrays import (
    broadcast_axes,
    group_axes,
    merge_axes,
    slice_axis,
    sum_products,
)
from xlacore.passes._decompose._rules import Inapplicable, decomposes

MAX_PRODUCTS_AT_ONCE = 2**24


def dot_terms(op: Operation) -> int:
    """Return how many products each element of the result adds up."""
    dims = op.operands[0].type.dims
    return math.prod(dims[axis] for axis in op.attributes["lhs_contracting_dimensions"])


def can_expand_dot(op: Operation) -> bool:
    kinds = {value.type.kind for value in op.operands + op.results}
    is_plain = len(kinds) == 1 and "bool" not in kinds and "algorithm" not in op.attributes
    return is_plain and all(operand.type.size for operand in op.operands)


def accumulator(op: Operation) -> DType:
    """Return the dtype of 32 bits or more in which a device sums the products of `op`."""
    types = [value.type for value in op.results + op.operands[:2]]
    if types[1].kind == "complex" != types[0].kind:
        raise Inapplicable
    if types[0].kind == "complex":
        return types[0].dtype
    if any(type.kind == "float" for type in types):
        return xp.float64 if any(type.dtype == xp.float64 for type in types) else xp.float32
    return xp.int64 if types[0].element.bits == 64 else xp.int32


def _axes(op: Operation, side: str, x: Tensor) -> tuple[Ints, Sequence[int], Ints]:
    """Return the batch axes of an operand, its free ones, and those that are summed over."""
    batch, summed = (op.attributes[f"{side}_{k}_dimensions"] for k in ("batching", "contracting"))
    return batch, other_axes(x.ndim, batch + summed), summed


def _matrices(op: Operation, lhs: Tensor, rhs: Tensor) -> tuple[Tensor, Tensor]:
    """Return the operands as [batch, rows, terms] and [batch, terms, columns]."""
    if not lhs.size:
        raise Inapplicable
    dtype, (batch, free, summed) = accumulator(op), _axes(op, "rhs", rhs)
    left = group_axes(lhs.astype(dtype), *_axes(op, "lhs", lhs))
    return left, group_axes(rhs.astype(dtype), batch, summed, free)


def _as_result(op: Operation, x: Tensor) -> Tensor:
    return x.reshape(op.results[0].type.dims).astype(op.results[0].type.dtype)


@decomposes("dot_general")
def _batched_product(op: Operation, lhs: Tensor, rhs: Tensor) -> Tensor:
    if not lhs.size:
        return xp.zeros(op.results[0].type.dims, dtype=op.results[0].type.dtype)
    left, right = _matrices(op, lhs, rhs)
    return _as_result(op, left * right + 0 if left.shape[2] == 1 else left @ right)


@decomposes("dot_general")
def _product_of_each_pair(op: Operation, lhs: Tensor, rhs: Tensor) -> Tensor:
    left, right = _matrices(op, lhs, rhs)
    (batch, rows, _), columns = left.shape, right.shape[2]
    if batch == 1:
        return _as_result(op, left[0] @ right[0])

    def multiply(number: Tensor, total: Tensor) -> list[Tensor]:
        a, b = (xp.gather(x, number[None])[0] for x in (left, right))
        return [where(xp.iota((batch, 1, 1)) == number, a @ b, total)]

    zeros = xp.zeros((batch, rows, columns), dtype=left.dtype, device=left.device)
    return _as_result(op, while_loop(multiply, [zeros], batch)[0])


@decomposes("dot_general")
def _multiply_and_sum(op: Operation, lhs: Tensor, rhs: Tensor) -> Tensor:
    """Take all the products at once, or in a loop over the terms if they are too many."""
    left, right = _matrices(op, lhs, rhs)
    (batch, rows, terms), columns = left.shape, right.shape[2]
    if left.size * columns <= MAX_PRODUCTS_AT_ONCE or min(rows, columns) == 1:
        return dot_as_reduction(op, lhs, rhs, left.dtype)
    by_term = left.transpose(2, 0, 1), right.transpose(1, 0, 2)

    def add_term(number: Tensor, total: Tensor) -> list[Tensor]:
        a, b = (xp.gather(x, number[None]) for x in by_term)
        return [total + a.reshape(batch, rows, 1) * b.reshape(batch, 1, columns)]

    zeros = xp.zeros((batch, rows, columns), dtype=left.dtype, device=left.device)
    return _as_result(op, while_loop(add_term, [zeros], terms)[0])


def dot_as_reduction(op: Operation, lhs: Tensor, rhs: Tensor, dtype: DType | None = None) -> Tensor:
    """Multiply every pair of factors, and reduce. It takes a few ops at any size."""
    factors, count = _factors(op, lhs, rhs, dtype), len(_axes(op, "lhs", lhs)[2])
    shape = factors[0][0].shape[:count] + op.results[0].type.dims
    a, b = (
        broadcast_axes(x, shape, [*range(count), *(count + i for i in at)]) for x, at in factors
    )
    return _as_result(op, (a * b).reduce("add", 0, range(count)))


def dot_as_outer_products(op: Operation, lhs: Tensor, rhs: Tensor) -> Tensor:
    """Add up one broadcast product for each term. All of it is elementwise."""
    factors, terms = _factors(op, lhs, rhs), []
    for index in np.ndindex(*(lhs.shape[axis] for axis in _axes(op, "lhs", lhs)[2])):
        a, b = (broadcast_axes(x[index], op.results[0].type.dims, at) for x, at in factors)
        terms.append(a * b)
    return _as_result(op, sum_products(terms))


def _factors(
    op: Operation, lhs: Tensor, rhs: Tensor, dtype: DType | None = None
) -> list[tuple[Tensor, list[int]]]:
    """Return each operand with its summed axes first, and where the result has its others."""
    if dtype is None:
        widest = max((v.type for v in op.results + op.operands), key=lambda t: t.element.bits)
        dtype = widened_dtype(widest.dtype) if widest.kind == "float" else widest.dtype
    factors, start = [], len(op.attributes["lhs_batching_dimensions"])
    for side, x in (("lhs", lhs), ("rhs", rhs)):
        batch, free, summed = _axes(op, side, x)
        moved = x.astype(dtype).transpose([*summed, *batch, *free])
        factors.append((moved, [*range(len(batch)), *range(start, start + len(free))]))
        start += len(free)
    return factors


def complex_dot_as_real(op: Operation, lhs: Tensor, rhs: Tensor) -> Tensor:
    """Multiply the parts of one operand, stacked, by those of the other, side by side.

    That takes all four real products. Three would do, but lose a part that is much the smaller.
    """

    def parts(z: Tensor, axis: int) -> Tensor:
        """Join by a select, which is one fusion. Store that, or the product would repeat it."""
        shape, kept = (*z.shape[:axis], 2, *z.shape[axis:]), other_axes(4, [axis])
        real, imag = (broadcast_axes(x, shape, kept) for x in (z.real, z.imag))
        return xp.barrier(merge_axes(where(xp.iota(shape, axis) == 0, real, imag), axis))

    left, right = _matrices(op, lhs, rhs)
    products, m, n = parts(left, 1) @ parts(right, 2), left.shape[1], right.shape[2]
    real = products[:, :m, :n] - products[:, m:, n:]
    return _as_result(op, real.apply("complex", products[:, :m, n:] + products[:, m:, :n]))


def sum_of_rows(vector: Tensor, flat_rows: Tensor) -> Tensor:
    """Multiply a vector by a matrix whose rows lie one after the other, all elementwise."""
    weights, width = xp.unstack(vector.reshape(-1)), flat_rows.size // vector.size
    terms = [w * slice_axis(flat_rows, 0, i * width, width) for i, w in enumerate(weights)]
    return sum_products(terms)
