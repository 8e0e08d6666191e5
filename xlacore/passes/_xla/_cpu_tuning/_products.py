"""Matrix products."""

import math

from xlacore._support import processor_features
from xlacore.ir import Operation, Value
from xlacore.ir import tensor as xp
from xlacore.passes._analysis import WIDE_FLOATS
from xlacore.passes._decompose import complex_dot_as_real
from xlacore.passes._engine import Op, Replacement, Rewriter, Var, rewrites
from xlacore.passes._xla._fusion import MAX_SCRATCH_BYTES, bytes_of
from xlacore.passes._xla._ynnpack import fence

MIN_COMPLEX_SIDE = 128  # with less, taking the parts apart costs more than it gains
MIN_COMPLEX_PRODUCTS = 2**24

_MATRIX = Var("lhs", where=lambda type: type.rank == 2 and type.dtype in WIDE_FLOATS)


@rewrites(
    Op("dot_general", _MATRIX, "rhs", lhs_contracting_dimensions=(0,), lhs_batching_dimensions=())
)
def transpose_before_multiplying(
    op: Operation, emit: Rewriter, lhs: Value, rhs: Value
) -> Replacement:
    """Transpose the left operand of ``a.T @ b`` into memory, for XLA's faster plain product."""
    if bytes_of(lhs) > MAX_SCRATCH_BYTES:
        return None
    rows = fence(emit, emit.transpose(lhs, (1, 0)))
    return emit.again(op, rows, rhs, lhs_contracting_dimensions=(1,))


@rewrites(Op("dot_general", Var("lhs", kind="complex"), Var("rhs", kind="complex")))
def multiply_complex_as_real(op: Operation, emit: Rewriter, lhs: Value, rhs: Value) -> Replacement:
    """Give a large product of complex matrices to XLA's code for real ones, which has AVX-512."""
    if "avx512f" not in processor_features() or lhs.type.dtype != rhs.type.dtype:
        return None
    batch, depth = (
        math.prod(lhs.type.dims[axis] for axis in op.attributes[f"lhs_{role}_dimensions"])
        for role in ("batching", "contracting")
    )
    if (
        op.results[0].type.dtype != lhs.type.dtype
        or op.attributes.get("algorithm")
        or not batch * depth
    ):
        return None
    if bytes_of(lhs, rhs) + 2 * bytes_of(*op.results) > MAX_SCRATCH_BYTES:  # for their parts
        return None
    sides = depth, *(operand.type.size // (batch * depth) for operand in (lhs, rhs))
    if min(sides) < MIN_COMPLEX_SIDE or batch * math.prod(sides) < MIN_COMPLEX_PRODUCTS:
        return None
    return xp.barrier(complex_dot_as_real(op, *emit.operands(op)))
