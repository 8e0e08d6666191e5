"""Batches of small matrices, for each of which XLA would make a call to a library."""

import math

from xlacore.ir import Operation
from xlacore.passes._decompose import (
    can_expand_linalg,
    expand_linalg,
    routine_of,
)
from xlacore.passes._engine import Op, Replacement, Rewriter, rewrites

MIN_BATCH = 32
MAX_ORDER = 8
MAX_ORDER_OUT_OF_CACHE = 4  # each step passes over all the matrices
CACHE_BYTES = 2**22
MAX_RIGHT_HAND_SIDES = 4
MAX_BYTES_OF_A_SOLUTION = 128  # with more, the library's own vectors do better


def _is_batch_of_small_systems(op: Operation) -> bool:
    if not can_expand_linalg(op):
        return False
    (*batch, rows, columns), result = op.operands[0].type.dims, op.results[0].type
    count, largest = math.prod(batch), max(result.size, op.operands[0].type.size)
    limit = MAX_ORDER if largest * result.dtype.itemsize <= CACHE_BYTES else MAX_ORDER_OUT_OF_CACHE
    if routine_of(op) in ("triangular_solve", "trsm"):
        most = min(MAX_RIGHT_HAND_SIDES * rows, MAX_BYTES_OF_A_SOLUTION // result.dtype.itemsize)
        if result.size > count * most:
            return False
    return count >= MIN_BATCH and max(rows, columns) <= limit and result.size <= count * limit**2


@rewrites(Op(["cholesky", "custom_call", "triangular_solve"], where=_is_batch_of_small_systems))
def expand_batched_linalg(op: Operation, emit: Rewriter) -> Replacement:
    """Factorise or solve a batch of small matrices side by side, in the lanes of vectors."""
    return expand_linalg(op, *emit.operands(op))
