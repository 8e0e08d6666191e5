"""Faults of YNNPACK, the library to which XLA CPU hands large reductions."""

import numpy as np

from xlacore.ir import (
    Module,
    Operation,
    TensorType,
    Value,
    binary_region,
    other_axes,
)
from xlacore.passes._analysis import WIDE_FLOATS, Flow, KnownValues, float_reducer
from xlacore.passes._engine import Op, Replacement, Rewriter, Var, rewrites
from xlacore.passes._xla._fixes._softmax import softmax_maxima
from xlacore.passes._xla._fusion import FUSIBLE_OPS, MAX_SCRATCH_BYTES, bytes_of
from xlacore.passes._xla._ynnpack import FUSED_BY_YNNPACK, avoids_ynnpack, fence, without_ynnpack

MIN_RANK_THAT_CRASHES = 7
MIN_ELEMENTS_HANDED_OVER = 4096
_REDUCTIONS = ("stablehlo.reduce", "stablehlo.reduce_window")
_NORMALISATIONS = ("stablehlo.batch_norm_grad", "stablehlo.batch_norm_training")
_CAN_OVERFLOW = {
    f"stablehlo.{name}" for name in "abs add convert divide multiply negate power subtract".split()
}
_BEFORE_AN_ACTIVATION = ("stablehlo.add", "stablehlo.convolution", "stablehlo.dot_general")
_LOSING_ZEROS = "exponential_minus_one log_plus_one negate sign sine tan tanh".split()
_IDENTITIES = {"stablehlo.maximum": float("-inf"), "stablehlo.minimum": float("inf")}


def keep_high_ranks_from_ynnpack(module: Module) -> Module:
    """Turn YNNPACK off near arrays of high rank, on which it crashes even behind a reshape."""
    if module.op_names.isdisjoint(FUSED_BY_YNNPACK):
        return module
    if all(type.rank < MIN_RANK_THAT_CRASHES for type in module.types):
        return module
    return without_ynnpack(module)


def keep_bytes_from_ynnpack(module: Module) -> Module:
    """Turn YNNPACK off for 8-bit arithmetic, which it saturates and rounds as if quantized."""
    if not any(map(_is_byte, module.types)):
        return module
    computes = any(
        op.name in _CAN_OVERFLOW and _is_byte(op.results[0].type) for op in module.walk()
    )
    is_at_fault = computes and any(map(_is_handed_over, module.walk()))
    return without_ynnpack(module) if is_at_fault else module


def _is_byte(type: TensorType) -> bool:
    return type.element.name in ("s8", "u8")


def reduced_values(module: Module) -> set[Value]:
    reduced = (op.operands[0] for op in module.walk() if _is_handed_over(op))
    return Flow(module, FUSIBLE_OPS).upstream(reduced)


@rewrites(Op("dot_general", where=lambda op: op.results[0].type.kind == "float"))
def keep_products_from_reductions(op: Operation, emit: Rewriter) -> Replacement:
    """Fence a product off from a large reduction of it, since YNNPACK tiles the pair wrongly."""
    if avoids_ynnpack(emit.module) or op.results[0] not in emit.analysis(reduced_values):
        return None
    return fence(emit, *emit.again(op, *op.operands))


def keep_nans_in_extremes(module: Module) -> Module:
    """Keep NaN in maxima and minima. YNNPACK drops it, in a reduction and next to one."""
    if avoids_ynnpack(module) or module.op_names.isdisjoint(_IDENTITIES):
        return module
    handed_over = list(filter(_is_handed_over, module.walk()))
    if any(map(_is_beyond_mending, handed_over)):
        return without_ynnpack(module)
    return _restore_nans(_guard_elementwise(module)) if handed_over else module


@rewrites(Op(list(_IDENTITIES), Var(kind="float"), ...))
def order_zeros_near_reductions(op: Operation, emit: Rewriter) -> Replacement:
    """Fence a maximum or minimum off from a reduction, since YNNPACK takes either of two zeros."""
    if avoids_ynnpack(emit.module) or op.results[0] not in emit.analysis(_beside_small_reductions):
        return None
    bounds = (known for known in map(emit.constant_value, op.operands) if known is not None)
    if any(bound.all() for bound in bounds) or op.results[0].type.element.bits < 16:
        return None
    return _between_fences(op, emit)


@rewrites(Op(_LOSING_ZEROS, Var(where=lambda t: t.kind == "float" and t.element.bits >= 16)))
def keep_zeros_after_reductions(op: Operation, emit: Rewriter) -> Replacement:
    """Fence an odd function off from a reduction before it, since YNNPACK's never gives -0."""
    if avoids_ynnpack(emit.module) or op.results[0] not in emit.analysis(_after_small_reductions):
        return None
    if all(_loses_signs_of_zeros(user, emit) for user in emit.users(op.results[0])):
        return None
    return emit.again(op, fence(emit, op.operands[0]))


def _loses_signs_of_zeros(op: Operation | None, emit: Rewriter) -> bool:
    """Whether `op` is a sum that starts at +0, or a conversion for such sums."""
    if op and op.name == "stablehlo.convert":
        return all(_loses_signs_of_zeros(user, emit) for user in emit.users(op.results[0]))
    if not op or op.name != "stablehlo.reduce" or float_reducer(op) != "stablehlo.add":
        return False
    start = emit.analysis(KnownValues).get(op.operands[1])
    return start is not None and not np.signbit(start)


def _small_reductions(module: Module) -> list[Operation]:
    """A fence stores an array, so a large reduction gets none. Most of those are kernels."""
    ops = [op for op in module.walk() if op.name in _REDUCTIONS and _is_handed_over(op)]
    ops = [op for op in ops if op.operands[0].type.is_static]
    return [op for op in ops if bytes_of(op.operands[0]) <= MAX_SCRATCH_BYTES]


def _after_small_reductions(module: Module) -> set[Value]:
    return Flow(module, FUSIBLE_OPS).downstream(op.results[0] for op in _small_reductions(module))


def _beside_small_reductions(module: Module) -> set[Value]:
    reduced = (op.operands[0] for op in _small_reductions(module))
    return _after_small_reductions(module) | Flow(module, FUSIBLE_OPS).upstream(reduced)


def _is_handed_over(op: Operation) -> bool:
    if op.name not in _REDUCTIONS and op.name not in _NORMALISATIONS and not _is_thin_product(op):
        return False
    types = (operand.type for operand in op.operands)
    return any(not type.is_static or type.size >= MIN_ELEMENTS_HANDED_OVER for type in types)


def _is_thin_product(op: Operation) -> bool:
    """XLA may turn a product with a vector into a multiplication and a reduction."""
    if op.name != "stablehlo.dot_general":
        return False
    for side, operand in zip(("lhs", "rhs"), op.operands, strict=True):
        used = (op.attributes[f"{side}_{role}_dimensions"] for role in ("batching", "contracting"))
        free = other_axes(operand.type.rank, sum(used, ()))
        if all(operand.type.dims[axis] == 1 for axis in free):
            return True
    return False


def _is_beyond_mending(op: Operation) -> bool:
    """Whether it has dynamic sizes, or a reducer that XLA might simplify to a plain extreme."""
    if not all(operand.type.is_static for operand in op.operands):
        return True
    if op.name not in _REDUCTIONS or len(op.results) > 1 or float_reducer(op):
        return False
    names = {inner.name for inner in op.regions[0].walk()}
    return op.results[0].type.kind == "float" and not names.isdisjoint({*_IDENTITIES, "func.call"})


@rewrites(*_IDENTITIES)
def _guard_elementwise(op: Operation, emit: Rewriter) -> Replacement:
    type = op.results[0].type
    if type.kind != "float" or type.element.bits < 16 or not type.rank or not type.is_static:
        return None
    for own, other in (op.operands, op.operands[::-1]):
        known = emit.constant_value(other)
        if known is not None and known.size and not any(known.strides):
            if (bound := known.flat[0]) == _IDENTITIES[op.name]:
                return own
            source = emit.producer(own)
            if source and source.name in _BEFORE_AN_ACTIVATION and not np.isnan(bound):
                return _with_bound_first(op, emit, own, bound)
    return _between_fences(op, emit)


def _between_fences(op: Operation, emit: Rewriter) -> Value:
    return fence(emit, *emit.again(op, *(fence(emit, operand) for operand in op.operands)))


def _with_bound_first(op: Operation, emit: Rewriter, operand: Value, bound: np.generic) -> Value:
    """Put the bound first, since YNNPACK keeps a NaN in the second operand.

    A fence would halve the speed of a ReLU network. A maximum and a minimum in a row still need
    one, since YNNPACK joins them.
    """
    # XLA would move a plain constant back to the second place.
    hidden = emit.barrier(emit.constant(bound))
    return emit.again(op, emit.broadcast(hidden, operand.type.dims), operand)[0]


@rewrites(Op(_REDUCTIONS, where=_is_handed_over))
def _restore_nans(op: Operation, emit: Rewriter) -> Replacement:
    """Find NaNs by a sum of squares, in ops that YNNPACK has. XLA's own take twice as long."""
    reducer = float_reducer(op)
    if reducer not in _IDENTITIES or op.results[0] in emit.analysis(softmax_maxima):
        return None
    own = op.results[0].type.dtype
    dtype = own if own in WIDE_FLOATS else WIDE_FLOATS[0]
    operands = [emit.convert(operand, dtype) for operand in op.operands]
    (extreme,) = emit.again(op, *operands, regions=[binary_region(reducer, dtype)])
    squares = [emit("multiply", operand, operand) for operand in operands]
    (total,) = emit.again(op, *squares, regions=[binary_region("add", dtype)])
    zero_or_nan = 0 / (emit.tensor(total) + 1)  # zero even for an infinite total
    return (emit.tensor(extreme) - zero_or_nan).astype(own).value
