"""Functions of each element, comparisons and conversions."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from xlacore.ir import Tensor, bessel_i0e, igamma, igammac, widened_dtype
from xlacore.ir import tensor as xp
from xlacore.ir.tensor import composites
from xlacore.torch._ops._call import Call, Operand, lowers

Formula = Callable[..., Any]


def _op(name: str) -> Formula:
    return functools.partial(xp.elementwise, name)


def _recipe(recipe: Formula) -> Formula:
    def formula(*operands: Tensor) -> Tensor:
        wide = xp.broadcast_arrays(*(x.astype(xp.float64) for x in operands))
        return composites.apply_recipe(recipe, *wide)[0].astype(operands[0].dtype)

    return formula


def _sign(x: Tensor) -> Tensor:
    return x if x.type.kind == "bool" else xp.where(xp.isnan(x) | (x == 0), 0, xp.sign(x))


def _shift_left(x: Tensor, count: Tensor) -> Tensor:
    """The importer also asks for this in floats, to learn whether it overflows."""
    return x * 2**count if x.type.kind == "float" else x << count


def _skipping_nan(choose: Formula) -> Formula:
    return lambda x, y: xp.where(xp.isnan(x), y, xp.where(xp.isnan(y), x, choose(x, y)))


# The operands have the dtype of the result, or f32 in place of a narrower float.
_FORMULAS: dict[str, Formula] = {
    **{name: getattr(xp, name) for name in "acos acosh asin asinh atan atan2 atanh".split()},
    **{name: getattr(xp, name) for name in "cos cosh sin sinh tan tanh sqrt reciprocal".split()},
    **{name: getattr(xp, name) for name in "exp expm1 log log10 log1p log2 hypot".split()},
    **{name: getattr(xp, name) for name in "ceil floor trunc maximum minimum copysign".split()},
    **{name: _op(f"chlo.{name}") for name in "erf erfc lgamma".split()},
    "bitwise_and": operator.and_,
    "bitwise_left_shift __lshift__": _shift_left,
    "bitwise_not": operator.invert,
    "bitwise_or": operator.or_,
    "bitwise_right_shift __rshift__": operator.rshift,
    "bitwise_xor": operator.xor,
    "conj_physical _conj_physical _conj": xp.conj,
    "digamma": lambda x: xp.where(x == 0, -1 / x, _op("chlo.digamma")(x)),
    "elu": lambda x, alpha, scale, inner: scale * xp.where(x > 0, x, alpha * xp.expm1(x * inner)),
    "erfinv": _op("chlo.erf_inv"),
    "exp2": lambda x: 2**x,
    "fmax": _skipping_nan(xp.maximum),
    "fmin": _skipping_nan(xp.minimum),
    "hardtanh": xp.clip,
    "i0": lambda x: _recipe(bessel_i0e)(x) * xp.exp(abs(x) / 2) * xp.exp(abs(x) / 2),
    "igamma": _recipe(igamma),
    "igammac": _recipe(igammac),
    "leaky_relu": lambda x, slope: xp.where(x > 0, x, x * slope),
    "neg _neg_view": operator.neg,
    "relu": lambda x: xp.maximum(x, 0),
    "round.default": xp.round,
    "rsqrt": _op("rsqrt"),
    "sigmoid": _op("logistic"),
    "sign": _sign,
    "silu": lambda x: x * _op("logistic")(x),
    "special_i0e": _recipe(bessel_i0e),
    "special_i1": lambda x: _op("chlo.bessel_i1e")(x) * xp.exp(abs(x) / 2) * xp.exp(abs(x) / 2),
    "special_i1e": _op("chlo.bessel_i1e"),
    "special_zeta": _op("chlo.zeta"),
}
# The operands keep their own dtypes.
_UNPROMOTED: dict[str, Formula] = {
    **{name: getattr(xp, name) for name in "abs isinf isnan signbit logical_not".split()},
    "complex": _op("complex"),
    "polar": lambda size, angle: _op("complex")(size * xp.cos(angle), size * xp.sin(angle)),
    "logical_and": lambda x, y: x.astype(bool) & y.astype(bool),
    "logical_or": lambda x, y: x.astype(bool) | y.astype(bool),
    "logical_xor": lambda x, y: x.astype(bool) ^ y.astype(bool),
}


def _promoted(formula: Formula, op: Call, *operands: Operand) -> Any:
    return formula(*map(op.widen, operands))


def _unpromoted(formula: Formula, op: Call, *operands: Tensor) -> Any:
    return formula(*operands)


def _compare(formula: Formula, op: Call, x: Operand, y: Operand) -> Any:
    examples = torch.fx.map_arg(op.node.args[:2], lambda node: node.meta["val"])
    kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
    common = elementwise_dtypes(*examples, type_promotion_kind=kind)[1]
    has_floats = any(torch.is_tensor(own) and own.is_floating_point() for own in examples)
    if common.is_floating_point and not has_floats:
        common = op.program.default_dtype
    dtype = op.program.dtype(common)
    return formula(op.cast(x, dtype), op.cast(y, dtype))


for _names, _formula in _FORMULAS.items():
    lowers(_names)(functools.partial(_promoted, _formula))
for _names, _formula in _UNPROMOTED.items():
    lowers(_names)(functools.partial(_unpromoted, _formula))
for _names in ("eq", "ne", "lt", "le", "gt", "ge"):
    lowers(_names)(functools.partial(_compare, getattr(operator, _names)))


def scaled(op: Call, x: Operand, factor: Operand) -> Tensor:
    is_one = not isinstance(factor, Tensor) and factor == 1
    return op.widen(x) if is_one else op.widen(x) * op.widen(factor)


@lowers("add")
def _add(op: Call, x: Operand, y: Operand, alpha: Operand = 1) -> Tensor:
    return op.widen(x) + scaled(op, y, alpha)


@lowers("sub")
def _sub(op: Call, x: Operand, y: Operand, alpha: Operand = 1) -> Tensor:
    return op.widen(x) - scaled(op, y, alpha)


def _factor(op: Call, y: Operand) -> Tensor:
    """PyTorch does not round a scalar that multiplies or divides, which f16 may not hold."""
    return op.cast(y, op.wide) if isinstance(y, Tensor) and not y.ndim else op.widen(y)


@lowers("mul")
def _mul(op: Call, x: Operand, y: Operand) -> Tensor:
    return op.widen(x) * _factor(op, y)


def _divisor(op: Call, y: Operand, convert: Formula = Call.widen) -> Tensor:
    divisor: Tensor = convert(op, y)
    if op.dtype.kind in "iu" and (isinstance(y, Tensor) or y == 0):
        op.check(divisor != 0, "an integer is divided by zero")
    return divisor


@lowers("div true_divide")
def _div(op: Call, x: Operand, y: Operand, rounding: str | None = None) -> Tensor:
    x, y = op.widen(x), _divisor(op, y, _factor)
    if rounding == "floor":
        return x // y
    quotient = xp.elementwise("divide", x, y)
    return xp.trunc(op.cast(quotient)) if rounding else quotient


@lowers("floor_divide")
def _floor_divide(op: Call, x: Operand, y: Operand) -> Tensor:
    return _div(op, x, y, "floor")


@lowers("remainder")
def _remainder(op: Call, x: Operand, y: Operand) -> Tensor:
    return op.widen(x) % _divisor(op, y)


@lowers("fmod")
def _fmod(op: Call, x: Operand, y: Operand) -> Tensor:
    return xp.elementwise("remainder", op.widen(x), _divisor(op, y))


_POWERS: dict[complex, Formula] = {
    0: xp.ones_like,
    1: operator.pos,
    2: xp.square,
    3: lambda x: x * x * x,
    0.5: xp.sqrt,
    -0.5: _op("rsqrt"),
    -1: xp.reciprocal,
    -2: lambda x: 1 / (x * x),
}


@lowers("pow")
def _pow(op: Call, x: Operand, y: Operand) -> Any:
    if not isinstance(y, Tensor) and y in _POWERS:
        return _POWERS[y](op.widen(x))
    return op.widen(x) ** op.widen(y)


@lowers("clamp")
def _clamp(op: Call, x: Tensor, *limits: Operand | None) -> Tensor:
    return xp.clip(op.cast(x), *(None if limit is None else op.cast(limit) for limit in limits))


@lowers("round.decimals")
def _round(op: Call, x: Tensor, decimals: int) -> Tensor:
    x, unit = op.widen(x), 10.0 ** abs(decimals)
    return xp.round(x * unit) / unit if decimals >= 0 else xp.round(x / unit) * unit


@lowers("nextafter")
def _nextafter(op: Call, x: Tensor, y: Tensor) -> Tensor:
    return xp.nextafter(op.cast(x), op.cast(y))


@lowers("polygamma")
def _polygamma(op: Call, order: int, x: Tensor) -> Tensor:
    return xp.elementwise("chlo.polygamma", op.widen(order), op.widen(x))


@lowers("angle")
def _angle(op: Call, x: Tensor) -> Tensor:
    if x.type.kind == "complex":
        return xp.atan2(x.imag, x.real)
    x = op.cast(x, widened_dtype(op.dtype))
    return xp.where(xp.isnan(x), x, (x < 0).astype(x.dtype) * math.pi)


@lowers("where.self")
def _where(op: Call, condition: Tensor, x: Operand, y: Operand) -> Tensor:
    return xp.where(condition, op.cast(x), op.cast(y))


@lowers("_to_copy prims::convert_element_type prims::device_put")
def _convert(op: Call, x: Operand) -> Tensor:
    return op.cast(x)


@lowers("_assert_async _assert_scalar")
def _assert(op: Call, holds: Operand, message: str = "an assertion failed") -> None:
    if holds is not True:
        op.check(xp.asarray(holds).astype(bool), message)


@lowers("_assert_tensor_metadata sym_constrain_range sym_constrain_range_for_size")
def _known_already(op: Call, *_: object) -> None:
    """The types of the arguments were checked, and the rest follows from those."""
