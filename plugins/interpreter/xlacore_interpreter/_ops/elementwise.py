"""Elementwise ops: one row each, on arrays that NumPy can compute in."""

import functools
import operator
from typing import Any

import numpy as np

from xlacore import ir
from xlacore_interpreter._evaluators import EVALUATORS, Array, Evaluator, bind, evaluator
from xlacore_interpreter._numerics import (
    ELEMENTS,
    DType,
    complex_of,
    convert,
    total_order_key,
    widened,
    working_dtype,
)
from xlacore_interpreter._ops import functions as f
from xlacore_interpreter._ops import integers as i


def _complex_less(lhs: Array, rhs: Array) -> Any:
    return (lhs.real < rhs.real) | ((lhs.real == rhs.real) & (lhs.imag < rhs.imag))


def _extreme(lhs: Array, rhs: Array, ufunc: np.ufunc, join_signs: np.ufunc) -> Any:
    if lhs.dtype.kind == "c":
        pair = (lhs, rhs) if ufunc is np.maximum else (rhs, lhs)
        return np.where(_complex_less(*pair), rhs, lhs)
    result = ufunc(lhs, rhs)
    if lhs.dtype.kind == "f" and (tied := lhs == rhs).any():  # NumPy does not order -0 and +0
        unsigned = f"u{lhs.itemsize}"
        joined = join_signs(lhs.view(unsigned), rhs.view(unsigned)).view(lhs.dtype)
        return np.where(tied, joined, result)
    return result


def maximum(lhs: Array, rhs: Array) -> Any:
    return _extreme(lhs, rhs, np.maximum, np.bitwise_and)


def minimum(lhs: Array, rhs: Array) -> Any:
    return _extreme(lhs, rhs, np.minimum, np.bitwise_or)


def _by_kind(integer: Evaluator, real: Evaluator, complex: Evaluator) -> Evaluator:
    table = {"i": integer, "u": integer, "f": real, "c": complex}
    return lambda *operands: table[operands[0].dtype.kind](*operands)


ROWS: dict[str, Evaluator] = {
    "stablehlo.abs": np.abs,
    "stablehlo.add": np.add,
    "stablehlo.and": np.bitwise_and,
    "stablehlo.atan2": f.accurate(np.arctan2, f.complex_atan2),
    "stablehlo.cbrt": f.accurate(np.cbrt, f.complex_cbrt),
    "stablehlo.ceil": np.ceil,
    "stablehlo.clamp": lambda low, operand, high: minimum(maximum(operand, low), high),
    "stablehlo.complex": complex_of,
    "stablehlo.cosine": f.accurate(np.cos),
    "stablehlo.count_leading_zeros": i.count_leading_zeros,
    "stablehlo.divide": _by_kind(i.divide, np.divide, f.accurate(np.divide)),
    "stablehlo.exp2": f.accurate(np.exp2),
    "stablehlo.exponential": f.accurate(np.exp),
    "stablehlo.exponential_minus_one": f.accurate(np.expm1, f.complex_expm1),
    "stablehlo.floor": np.floor,
    "stablehlo.fma": f.fused_multiply_add,
    "stablehlo.imag": np.imag,
    "stablehlo.is_finite": np.isfinite,
    "stablehlo.log": f.accurate(np.log),
    "stablehlo.log2": f.accurate(np.log2),
    "stablehlo.log_plus_one": f.accurate(np.log1p, f.complex_log1p),
    "stablehlo.logistic": f.accurate(f.logistic, lambda z: 1 / (1 + np.exp(-z))),
    "stablehlo.maximum": maximum,
    "stablehlo.minimum": minimum,
    "stablehlo.multiply": np.multiply,
    "stablehlo.negate": np.negative,
    "stablehlo.not": np.invert,
    "stablehlo.or": np.bitwise_or,
    "stablehlo.popcnt": i.count_ones,
    "stablehlo.power": _by_kind(i.power, f.power, f.accurate(f.complex_power)),
    "stablehlo.real": np.real,
    "stablehlo.remainder": _by_kind(i.remainder, np.fmod, f.complex_remainder),
    "stablehlo.round_nearest_afz": f.round_half_away,
    "stablehlo.round_nearest_even": np.rint,
    "stablehlo.rsqrt": f.accurate(lambda x: 1 / np.sqrt(x)),
    "stablehlo.shift_left": i.shift_left,
    "stablehlo.shift_right_arithmetic": i.shift_right_arithmetic,
    "stablehlo.shift_right_logical": i.shift_right_logical,
    "stablehlo.sign": _by_kind(np.sign, f.sign, f.accurate(f.complex_sign)),
    "stablehlo.sine": f.accurate(np.sin),
    "stablehlo.sqrt": f.accurate(np.sqrt),
    "stablehlo.subtract": np.subtract,
    "stablehlo.tan": f.accurate(np.tan),
    "stablehlo.tanh": f.accurate(np.tanh),
    "stablehlo.xor": np.bitwise_xor,
    "chlo.acos": f.accurate(np.arccos),
    "chlo.acosh": f.accurate(np.arccosh),
    "chlo.asin": f.accurate(np.arcsin),
    "chlo.asinh": f.accurate(np.arcsinh),
    "chlo.atan": f.accurate(np.arctan),
    "chlo.atanh": f.accurate(np.arctanh),
    "chlo.bessel_i1e": f.from_scipy("i1e"),
    "chlo.conj": np.conj,
    "chlo.cosh": f.accurate(np.cosh),
    "chlo.digamma": f.digamma,
    "chlo.erf": f.from_scipy("erf"),
    "chlo.erf_inv": f.from_scipy("erfinv"),
    "chlo.erfc": f.from_scipy("erfc"),
    "chlo.is_inf": np.isinf,
    "chlo.is_neg_inf": lambda x: x == -np.inf,
    "chlo.is_pos_inf": lambda x: x == np.inf,
    "chlo.lgamma": lambda x: np.where(np.isinf(x), np.inf, f.from_scipy("gammaln")(x)),
    "chlo.mulhi": i.multiply_high,
    "chlo.polygamma": f.polygamma,
    "chlo.sinh": f.accurate(np.sinh),
    "chlo.square": f.accurate(np.square, f.complex_square),
    "chlo.tan": f.accurate(np.tan),
    "chlo.zeta": f.from_scipy("zeta"),
}


def _make_evaluator(row: Evaluator, op: ir.Operation) -> Evaluator:
    source, target = op.operands[0].type.dtype, op.results[0].type.dtype
    function = bind(row, op, width=ELEMENTS[source].bits)
    if working_dtype(source) == source:
        return lambda *operands: function(*operands).astype(target, copy=False)
    return lambda *operands: np.asarray(function(*map(widened, operands))).astype(target)


EVALUATORS.update({name: functools.partial(_make_evaluator, row) for name, row in ROWS.items()})

_COMPARISONS = {
    name: getattr(operator, name.lower()) for name in ("EQ", "NE", "GE", "GT", "LE", "LT")
}


@evaluator("stablehlo.compare")
def _compare(lhs: Array, rhs: Array, *, comparison_direction: str, compare_type: str) -> Any:
    holds = _COMPARISONS[comparison_direction]
    if compare_type == "TOTALORDER":
        return holds(total_order_key(lhs), total_order_key(rhs))
    if lhs.dtype.kind == "c":
        return np.where(lhs.real == rhs.real, holds(lhs.imag, rhs.imag), holds(lhs.real, rhs.real))
    return holds(widened(lhs), widened(rhs))


@evaluator("stablehlo.select")
def _select(pred: Array, on_true: Array, on_false: Array) -> Array:
    is_mending = on_true.ndim == 0 and pred.shape == on_false.shape  # such as replacing each NaN
    return on_false if is_mending and not pred.any() else np.where(pred, on_true, on_false)


@evaluator("stablehlo.convert")
def _convert(operand: Array, *, dtype: DType) -> Array:
    return convert(operand, dtype)
