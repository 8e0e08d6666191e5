"""Divisions that XLA turns into products, which round twice or overflow."""

import dataclasses

import ml_dtypes
import numpy as np

from xlacore._jaxlib import jaxlib_has_quirk
from xlacore.ir import Module, Operation, Trait, Value, has_trait, real_dtype, widened_dtype
from xlacore.ir import tensor as xp
from xlacore.passes._analysis import Flow
from xlacore.passes._engine import Op, Replacement, Rewriter, Var, rewrites
from xlacore.passes._simplify import is_softmax
from xlacore.passes._xla._fixes._origins import Origins, unrepeated
from xlacore.passes._xla._fixes._ynnpack import reduced_values
from xlacore.passes._xla._hiding import hide, hide_constant

MAX_TABLE = 512  # an older jaxlib takes no large constant in a loop that it compiles whole

_DIVISION = Op("divide", Var("x", ("float", "complex")), "y")
_INVERTED = "divide exponential power rsqrt sqrt"
"""The ops whose reciprocal XLA has a formula for."""


@rewrites(_DIVISION)
def divide_by_constants_exactly(op: Operation, emit: Rewriter, x: Value, y: Value) -> Replacement:
    """Keep ``x / c`` from becoming ``x * (1 / c)``, by which ``41 / 41`` is less than 1."""
    is_at_risk = _is_inverted_inexactly(y, emit) or (
        emit.analysis(Origins).may_simplify(y) and not _may_be_a_product(op, emit)
    )
    return _true_division(op, emit) if is_at_risk else None


@rewrites(Op("iota", where=lambda op: op.results[0].type.rank == 1))
def tabulate_dividends(op: Operation, emit: Rewriter) -> Replacement:
    """Let XLA fold a quotient of an iota, as in a resize. It would divide again for each use."""
    type = op.results[0].type
    if (
        not type.is_static
        or type.size > MAX_TABLE
        or op.results[0] not in emit.analysis(_dividends)
    ):
        return None
    return emit.constant(np.arange(type.size).astype(type.dtype))


def _dividends(module: Module) -> set[Value]:
    divisions = (op for op in module.walk() if op.name == "stablehlo.divide")
    flow = Flow(module, [f"stablehlo.{label}" for label in ("add", "convert", "multiply")])
    return flow.upstream(op.operands[0] for op in divisions if op.results[0].type.kind == "float")


@rewrites(Op("divide", Var("x", ("float", "complex"), lambda type: type.is_static), "y"))
def divide_by_constants_in_f64(op: Operation, emit: Rewriter, x: Value, y: Value) -> Replacement:
    """Divide by a constant in f64 on a GPU, where XLA's f32 division may be off by two roundings.

    A product with the f64 reciprocal is so close that it rounds to the right f32.
    """
    if real_dtype(x.type.dtype) == np.float64 or not _is_inverted_inexactly(y, emit):
        return None
    if x.type.kind == "complex":
        quotient = emit("divide", *(emit.convert(v, np.complex128) for v in (x, y)))
        return emit.convert(quotient, x.type.dtype)
    x, y = (hide(emit, emit.convert(value, np.float64)) for value in (x, y))
    product = (emit.tensor(x) * (1 / emit.tensor(y))).value
    # Hidden, or XLA would skip the rounding before a conversion back to f64.
    return emit.convert(hide(emit, emit.convert(product, np.float32)), op.results[0].type.dtype)


@rewrites(_DIVISION)
def keep_divisions_by_broadcasts(op: Operation, emit: Rewriter, x: Value, y: Value) -> Replacement:
    """Keep ``x / broadcast(y)`` from becoming a product with ``1 / y``."""
    origins = emit.analysis(Origins)
    if not origins.may_be_broadcast(y) or origins.may_fold(y) or _may_be_a_product(op, emit):
        return None
    if origins.may_fold(x):  # XLA would fold the test that hides the broadcast
        op = dataclasses.replace(op, operands=(emit.barrier(x), y))
    return _true_division(op, emit)


@rewrites(_DIVISION)
def keep_divisions(op: Operation, emit: Rewriter, x: Value, y: Value) -> Replacement:
    """Keep a division apart from the op before it.

    XLA turns ``a / b / c`` into ``a / (b * c)``, and ``a / sqrt(b)`` into ``a * rsqrt(b)``.
    """
    origins = emit.analysis(Origins)
    is_at_risk = x in origins.made_by("divide") or y in origins.made_by(_INVERTED)
    return _true_division(op, emit) if is_at_risk and not has_exact_reciprocal(y, emit) else None


def has_exact_reciprocal(divisor: Value, emit: Rewriter) -> bool:
    """Whether `divisor` is a constant of powers of two, with reciprocals in range."""
    limits, op = ml_dtypes.finfo(real_dtype(divisor.type.dtype)), emit.producer(divisor)
    while op and (has_trait(op, Trait.VIEW) or op.name == "stablehlo.convert"):
        if op.results[0].type.kind not in ("float", "complex"):
            return False
        op = emit.producer(op.operands[0])
    if not op or op.name != "stablehlo.constant":
        return False
    data = unrepeated(op.attributes["value"])
    if np.iscomplexobj(data) and data.imag.any():
        return False
    sizes, least = np.abs(data.real.astype(np.float64)), float(limits.tiny)
    return bool(((np.frexp(sizes)[0] == 0.5) & (least <= sizes) & (sizes <= 1 / least)).all())


def _is_inverted_inexactly(divisor: Value, emit: Rewriter) -> bool:
    return emit.analysis(Origins).may_fold(divisor) and not has_exact_reciprocal(divisor, emit)


def _may_be_a_product(op: Operation, emit: Rewriter) -> bool:
    """Whether a product with the reciprocal loses no exact quotient, and cannot overflow.

    In a softmax each term is 1 or rounded already, and their sum is from 1 to their number.
    """
    x, y = op.operands
    if x.type.kind == "float" and x in emit.analysis(Origins).made_by("exponential"):
        return is_softmax(op, emit)
    known = emit.constant_value(x)
    is_one = known is not None and bool((unrepeated(known) == 1).all())
    return is_one or has_exact_reciprocal(y, emit)


def _true_division(op: Operation, emit: Rewriter) -> Replacement:
    """Divide by a divisor that depends on the dividend, so that XLA finds no pattern in either."""
    (x, y), type, origins = op.operands, op.results[0].type, emit.analysis(Origins)
    is_plain = type.kind == "float" and type.element.bits >= 16 and type.is_static
    may_be_broadcast = origins.may_be_broadcast(x) or (
        jaxlib_has_quirk("inverts_broadcast_divisors")
        and origins.may_simplify(x)
        and op.results[0] not in emit.analysis(reduced_values)
    )
    if not is_plain or may_be_broadcast:  # XLA moves no broadcast past this select
        hidden = hide(emit, x)
        return emit.keep(op, hidden, hide_constant(emit, y, hidden))
    # YNNPACK has these ops, so a reduction still takes them in. After a select it stores an array.
    wide = widened_dtype(type.dtype)  # or XLA would round after each of them
    dividend, divisor = (emit.tensor(value).astype(wide) for value in (x, y))
    zero = xp.minimum(abs(dividend), 0)
    if x in origins.made_by("divide"):
        dividend -= zero
    if wide != type.dtype:
        narrowing = dataclasses.replace(op, name="stablehlo.convert")  # `origins` knows its result
        return emit.keep(narrowing, (dividend / (divisor - zero)).value)
    return emit.keep(op, dividend.value, (divisor - zero).value)
