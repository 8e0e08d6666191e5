"""Complex ops that XLA lacks or gets wrong."""

from xlacore._support import UnsupportedError
from xlacore.ir import Operation, Value, real_dtype
from xlacore.ir import tensor as xp
from xlacore.passes._decompose import complex_cbrt, complex_power, order_by_parts
from xlacore.passes._engine import Op, Replacement, Rewriter, Var, rewrites


@rewrites(Op(["clamp", "compare", "maximum", "minimum"], Var(kind="complex"), ...))
def order_complex_numbers(op: Operation, emit: Rewriter) -> Replacement:
    """Order complex numbers by their real parts and then their imaginary ones, as the spec does."""
    is_equality = op.attributes.get("comparison_direction") in ("EQ", "NE")
    return None if is_equality else order_by_parts(op, *emit.operands(op))


@rewrites(Op("remainder", Var(kind="complex"), ...))
def refuse_complex_remainder(op: Operation, emit: Rewriter) -> Replacement:
    raise UnsupportedError("the spec does not define the remainder of complex numbers")


@rewrites(Op("iota", where=lambda op: op.results[0].type.kind == "complex"))
def expand_complex_iota(op: Operation, emit: Rewriter) -> Replacement:
    """Build a complex iota from a real one, since XLA crashes as it folds a short one."""
    type = op.results[0].type
    counted = emit.iota(real_dtype(type.dtype), type.dims, op.attributes["iota_dimension"])
    return emit("complex", counted, emit.full(counted.type, 0))


@rewrites(Op("convert", Var("z", "complex"), where=lambda op: op.results[0].type.kind != "complex"))
def convert_the_real_part(op: Operation, emit: Rewriter, z: Value) -> Replacement:
    """Take the real part before converting. XLA's constant folding dies on a complex operand."""
    return emit.convert(emit("real", z), op.results[0].type.dtype)


@rewrites(Op("cbrt", Var("z", kind="complex")))
def expand_complex_cbrt(op: Operation, emit: Rewriter, z: Value) -> Replacement:
    return complex_cbrt(op, emit.tensor(z))


@rewrites(Op("power", Var(kind="complex"), "exponent"))
def expand_complex_power(op: Operation, emit: Rewriter, exponent: Value) -> Replacement:
    """Write a complex power in its parts. XLA gives NaN for ``0j ** (1 + 2j)``."""
    known = emit.constant_value(exponent)
    if known is not None and any((known == n).all() for n in (-1, 0, 1, 2, 3)):
        return None  # XLA multiplies or divides
    return complex_power(op, *emit.operands(op))


@rewrites(Op(["sqrt", "chlo.acos", "chlo.acosh", "chlo.asin", "chlo.asinh"], Var("z", "complex")))
def keep_sides_of_branch_cuts(op: Operation, emit: Rewriter, z: Value) -> Replacement:
    """Let the sign of a zero choose the side of a cut. XLA gives 1j for ``sqrt(-1 - 0j)``."""
    x, (result,) = emit.tensor(z), map(emit.tensor, emit.again(op, z))
    if op.name == "chlo.asinh":  # its cuts lie on the imaginary axis
        return xp.copysign(result.real, x.real).apply("complex", result.imag)
    side = -x.imag if op.name == "chlo.acos" else x.imag
    return result.real.apply("complex", xp.copysign(result.imag, side))
