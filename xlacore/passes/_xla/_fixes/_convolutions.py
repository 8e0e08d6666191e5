"""Convolutions that XLA gets wrong: grouped ones, and those of constant integers."""

import numpy as np

from xlacore.ir import Operation, Tensor
from xlacore.ir import tensor as xp
from xlacore.passes._decompose import (
    as_result,
    convolution_as_products,
    is_decomposable,
    loop_over_groups,
    read_convolution,
    sum_over_taps,
)
from xlacore.passes._engine import Op, Replacement, Rewriter, Var, formula, rewrites
from xlacore.passes._xla._fixes._origins import Origins

MAX_TERMS = 64


def _has_elements(op: Operation) -> bool:
    return all(v.type.is_static and v.type.size for v in (*op.operands, *op.results))


def _is_made_dense(op: Operation) -> bool:
    has_native_groups = all(v.type.dtype == np.float32 for v in (*op.operands, *op.results))
    groups = 1 if has_native_groups else op.attributes["feature_group_count"]
    return groups * op.attributes["batch_group_count"] > 1 and _has_elements(op)


@formula(Op("convolution", where=_is_made_dense))
def keep_groups_apart(op: Operation, lhs: Tensor, rhs: Tensor) -> Tensor:
    """Convolve each group by itself. With XLA's zeros, an infinity can give NaN in the others.

    They also take memory by the square of the groups, and some batch groups make XLA abort.
    """
    if not is_decomposable(op):  # integers
        return convolution_as_products(op, lhs, rhs)
    conv = read_convolution(op, lhs, rhs)
    if conv.terms <= MAX_TERMS:
        return xp.barrier(as_result(op, sum_over_taps(conv)))
    return as_result(op, loop_over_groups(conv))


@rewrites(Op("convolution", Var(kind=("signed", "unsigned")), ..., where=_has_elements))
def wrap_folded_convolutions(op: Operation, emit: Rewriter) -> Replacement:
    """Convolve constant integers by matrix products. Folded by XLA, their sums would saturate."""
    if not all(map(emit.analysis(Origins).may_fold, op.operands)):
        return None
    return convolution_as_products(op, *emit.operands(op))
