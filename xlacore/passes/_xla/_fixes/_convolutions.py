"""Grouped convolutions, which XLA CPU rewrites with zeros between the groups."""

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
from xlacore.passes._engine import Op, formula

MAX_TERMS = 64


def _is_made_dense(op: Operation) -> bool:
    has_native_groups = all(v.type.dtype == np.float32 for v in (*op.operands, *op.results))
    groups = 1 if has_native_groups else op.attributes["feature_group_count"]
    has_elements = all(v.type.is_static and v.type.size for v in (*op.operands, *op.results))
    return groups * op.attributes["batch_group_count"] > 1 and has_elements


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
