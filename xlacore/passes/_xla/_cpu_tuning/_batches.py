"""Batches of small matrices, for each of which XLA would make a call to a library."""

import math

from xlacore.ir import Operation
from xlacore.ir import tensor as xp
from xlacore.passes._decompose import (
    can_expand_linalg,
    can_expand_scatter,
    expand_linalg,
    scatter_as_selects,
    scatter_selects,
)
from xlacore.passes._engine import Op, Replacement, Rewriter, rewrites

MIN_BATCH = 32
MAX_ORDER = 8
MAX_ORDER_OUT_OF_CACHE = 4  # each step passes over all the matrices
CACHE_BYTES = 2**22


def _is_batch_of_small_systems(op: Operation) -> bool:
    if not can_expand_linalg(op):
        return False
    (*batch, rows, columns), result = op.operands[0].type.dims, op.results[0].type
    count, largest = math.prod(batch), max(result.size, op.operands[0].type.size)
    limit = MAX_ORDER if largest * result.dtype.itemsize <= CACHE_BYTES else MAX_ORDER_OUT_OF_CACHE
    return count >= MIN_BATCH and max(rows, columns) <= limit and result.size <= count * limit**2


@rewrites(Op(["cholesky", "custom_call", "triangular_solve"], where=_is_batch_of_small_systems))
def expand_batched_linalg(op: Operation, emit: Rewriter) -> Replacement:
    """Factorise or solve a batch of small matrices side by side, in the lanes of vectors."""
    return expand_linalg(op, *emit.operands(op))


def _is_batch_of_short_scatters(op: Operation) -> bool:
    type = op.results[0].type
    batch = math.prod(type.dims[axis] for axis in op.attributes["input_batching_dims"])
    if batch < MIN_BATCH or type.dtype.kind not in "iu" or not can_expand_scatter(op):
        return False
    return scatter_selects(op) == 1 and type.size <= MAX_ORDER * batch


@rewrites(
    Op("scatter", where=_is_batch_of_short_scatters),
    when=lambda module: "stablehlo.while" in module.op_names,
)
def expand_batched_scatters(op: Operation, emit: Rewriter) -> Replacement:
    """Set one integer in each of many short rows with a select, in the loop that applies pivots."""
    return list(map(xp.barrier, scatter_as_selects(op, *emit.operands(op))))
