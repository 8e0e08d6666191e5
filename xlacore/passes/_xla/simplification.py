"""Ops that XLA's simplifier or constant folder gets wrong, rewritten at no cost at run time."""

from xlacore.ir._dtypes import BY_NAME
from xlacore.ir._graph import Operation
from xlacore.passes._rewrite import Replacement, Rewriter, rewrites


@rewrites("stablehlo.clamp")
def clamp_in_two_steps(op: Operation, emit: Rewriter) -> Replacement:
    """XLA takes for granted that the lower bound is not above the upper one."""
    low, high = (emit.constant_value(op.operands[index]) for index in (0, 2))
    type = op.results[0].type
    if low is not None and high is not None and type.kind != "bool" and (low <= high).all():
        return None
    floor, operand, ceiling = (emit.broadcast(value, type.dims) for value in op.operands)
    return emit("minimum", emit("maximum", operand, floor), ceiling)


@rewrites("stablehlo.add")
def add_booleans_with_or(op: Operation, emit: Rewriter) -> Replacement:
    """Folding constants, XLA makes true + true false."""
    return emit("or", *op.operands) if op.results[0].type.kind == "bool" else None


@rewrites("stablehlo.compare")
def compare_total_order_strictly(op: Operation, emit: Rewriter) -> Replacement:
    """Folding constants, XLA finds a NaN unequal to itself even in the total order."""
    direction = op.attributes["comparison_direction"]
    if op.attributes["compare_type"] != "TOTALORDER" or direction in ("LT", "GT"):
        return None
    less, greater = (emit.again(op, *op.operands, comparison_direction=d)[0] for d in ("LT", "GT"))
    opposite = {"GE": less, "LE": greater}.get(direction) or emit("or", less, greater)
    return opposite if direction == "NE" else emit("not", opposite)


@rewrites("stablehlo.count_leading_zeros")
def count_zeros_unsigned(op: Operation, emit: Rewriter) -> Replacement:
    """Folding constants, XLA extends the sign of a negative number before it counts."""
    type = op.results[0].type
    if type.kind != "signed":
        return None
    unsigned = emit.convert(op.operands[0], BY_NAME[f"u{type.element.bits}"].dtype)
    return emit.convert(emit("count_leading_zeros", unsigned), type.dtype)


@rewrites("stablehlo.divide", "stablehlo.remainder")
def never_divide_by_zero(op: Operation, emit: Rewriter) -> Replacement:
    """Folding constants, XLA dies on an integer division by zero. Its code has this guard too."""
    (lhs, rhs), type = op.operands, op.results[0].type
    known = emit.constant_value(rhs)
    if type.kind not in ("signed", "unsigned") or (known is not None and (known != 0).all()):
        return None
    zero = emit.full(type, 0)
    by_zero = emit.compare(rhs, "EQ", zero)
    result = emit(op.name, lhs, emit("select", by_zero, emit.full(type, 1), rhs))
    return emit(
        "select", by_zero, emit("not", zero) if op.name == "stablehlo.divide" else lhs, result
    )
