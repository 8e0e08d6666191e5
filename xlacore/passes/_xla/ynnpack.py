"""Faults of YNNPACK, the library to which XLA CPU hands large reductions."""

from xlacore.ir._emitter import binary_region
from xlacore.ir._graph import CPU_FLAGS, Module, Operation, Value
from xlacore.ir._signature import with_cpu_flag
from xlacore.ir._types import TensorType
from xlacore.passes._idioms import WIDE_FLOATS, fenced, float_reducer
from xlacore.passes._rewrite import Replacement, Rewriter, rewrites

YNNPACK_FLAG = "xla_cpu_experimental_ynn_fusion_type"
FUSED_BY_YNNPACK = {"stablehlo.reduce", "stablehlo.reduce_window", "stablehlo.dot_general"}

_LEAST_RANK_THAT_CRASHES = 7
_LEAST_ELEMENTS_HANDED_OVER = 4096
_REDUCTIONS = ("stablehlo.reduce", "stablehlo.reduce_window")
_CAN_OVERFLOW = {
    f"stablehlo.{name}" for name in "abs add convert divide multiply negate power subtract".split()
}
_IDENTITIES = {"stablehlo.maximum": float("-inf"), "stablehlo.minimum": float("inf")}


def keep_high_ranks_from_ynnpack(module: Module) -> Module:
    """YNNPACK crashes on reductions near arrays of high rank, even behind a reshape."""
    if module.op_names.isdisjoint(FUSED_BY_YNNPACK):
        return module
    if all(type.rank < _LEAST_RANK_THAT_CRASHES for type in module.types):
        return module
    return with_cpu_flag(module, YNNPACK_FLAG, "")


def keep_bytes_from_ynnpack(module: Module) -> Module:
    """YNNPACK takes 8-bit integers for quantized ones: it saturates, and rounds to the nearest."""
    if module.op_names.isdisjoint(_REDUCTIONS) or not any(map(_is_byte, module.types)):
        return module
    computes = any(
        op.name in _CAN_OVERFLOW and _is_byte(op.results[0].type) for op in module.walk()
    )
    is_at_fault = computes and any(map(_is_handed_over, module.walk()))
    return with_cpu_flag(module, YNNPACK_FLAG, "") if is_at_fault else module


def _is_byte(type: TensorType) -> bool:
    return type.element.name in ("s8", "u8")


def keep_nans_in_extremes(module: Module) -> Module:
    """YNNPACK's maximum and minimum drop NaN, in a reduction and in the ops next to one."""
    if module.op_names.isdisjoint(_IDENTITIES) or module.op_names.isdisjoint(_REDUCTIONS):
        return module
    if YNNPACK_FLAG in module.attributes.get(CPU_FLAGS, ()):
        return module
    return _keep_nans(module) if any(map(_is_handed_over, module.walk())) else module


def _is_handed_over(op: Operation) -> bool:
    if op.name not in _REDUCTIONS:
        return False
    type = op.operands[0].type
    return type.is_static and type.size >= _LEAST_ELEMENTS_HANDED_OVER


@rewrites(*_IDENTITIES, *_REDUCTIONS)
def _keep_nans(op: Operation, emit: Rewriter) -> Replacement:
    type = op.results[0].type
    if op.name in _REDUCTIONS:
        reducer = float_reducer(op) if _is_handed_over(op) else None
        return _with_nans_restored(op, emit, reducer) if reducer in _IDENTITIES else None
    if type.kind != "float" or type.element.bits < 16 or not type.rank:
        return None
    for own, other in (op.operands, op.operands[::-1]):
        known = emit.constant_value(other)
        if known is not None and known.size and not any(known.strides):
            if known.flat[0] == _IDENTITIES[op.name]:  # a fence would slow JAX's softmax
                return own
    return fenced(emit, *emit.again(op, *(fenced(emit, operand) for operand in op.operands)))


def _with_nans_restored(op: Operation, emit: Rewriter, reducer: str) -> Value:
    """Use only ops that YNNPACK has, since XLA's own reductions take twice as long."""
    own = op.results[0].type.dtype
    dtype = own if own in WIDE_FLOATS else WIDE_FLOATS[0]
    operands = [emit.convert(operand, dtype) for operand in op.operands]
    (extreme,) = emit.again(op, *operands, regions=[binary_region(reducer, dtype)])
    squares = [emit("multiply", operand, operand) for operand in operands]
    (total,) = emit.again(op, *squares, regions=[binary_region("add", dtype)])
    zero, one = emit.full(total.type, 0), emit.full(total.type, 1)
    zero_or_nan = emit("divide", zero, emit("add", total, one))  # zero even for an infinite total
    return emit.convert(emit("subtract", extreme, zero_or_nan), own)
