"""StableHLO's elementwise ops on vectors. A register holds an f16 or a bf16 as an f32."""

import functools
import operator
from collections.abc import Callable

import numpy as np

from xlacore import ir
from xlacore_cpu._kernels.llvm import (
    BOOL,
    F32,
    F64,
    DType,
    Var,
    fma,
    intrinsic,
    is_float,
    round_to_bf16,
    where,
)
from xlacore_cpu._kernels.loops import _functions

_TYPES = frozenset("pred s8 s16 s32 s64 u8 u16 u32 u64 f16 bf16 f32 f64".split())


def can_hold(type: ir.TensorType) -> bool:
    return type.element.name in _TYPES and type.size > 0


def in_register(dtype: DType) -> DType:
    return F32 if is_float(dtype) and dtype.itemsize == 2 else dtype


def maximum(a: Var, b: Var) -> Var:
    return intrinsic("maximum" if is_float(a.dtype) else _signed(a, "max"), a, b)


def minimum(a: Var, b: Var) -> Var:
    return intrinsic("minimum" if is_float(a.dtype) else _signed(a, "min"), a, b)


def _signed(x: Var, name: str) -> str:
    return f"s{name}" if x.dtype.kind == "i" else f"u{name}"


def _sign(x: Var) -> Var:
    return where(x > 0, 1, where(x < 0, -1, x))


def _shift(x: Var, count: Var, kind: str, shift: Callable[[Var, Var], Var]) -> Var:
    last = 8 * x.dtype.itemsize - 1
    shifted = shift(x.bits(kind), minimum(count.bits("u"), count.bits("u").like(last)).bits(kind))
    return (shifted if kind == "i" else where(count.bits("u") > last, 0, shifted)).view(x.dtype)


def _to_key(x: Var, direction: int) -> Var:
    """Return integers in the order of the floats `x`, with every NaN at the end in `direction`."""
    bits, shift = x.bits(), direction * (2 ** np.finfo(x.dtype).nmant - 1)
    return where(bits < 0, np.iinfo(bits.dtype).max - shift - bits, bits - shift)


def _from_key(key: Var, direction: int) -> Var:
    dtype = F32 if key.dtype.itemsize == 4 else F64
    total = key + direction * (2 ** np.finfo(dtype).nmant - 1)
    return where(total < 0, np.iinfo(key.dtype).max - total, total).view(dtype)


def _of_floats(name: str) -> Callable[..., Var]:
    return lambda *operands: intrinsic(name, *operands)


EXACT: dict[str, Callable[..., Var]] = {
    "abs": abs,
    "and": operator.and_,
    "ceil": _of_floats("ceil"),
    "clamp": lambda low, x, high: minimum(maximum(x, low), high),
    "floor": _of_floats("floor"),
    "is_finite": lambda x: abs(x) < np.inf,
    "is_inf": lambda x: abs(x).equals(np.inf),
    "maximum": maximum,
    "minimum": minimum,
    "negate": operator.neg,
    "not": operator.invert,
    "or": operator.or_,
    "round_nearest_even": _of_floats("roundeven"),
    "select": where,
    "shift_left": lambda x, count: _shift(x, count, "u", operator.lshift),
    "shift_right_arithmetic": lambda x, count: _shift(x, count, "i", operator.rshift),
    "shift_right_logical": lambda x, count: _shift(x, count, "u", operator.rshift),
    "sign": _sign,
    "xor": operator.xor,
    "EQ": Var.equals,
    "NE": lambda a, b: ~a.equals(b),
    **{name: getattr(operator, name.lower()) for name in ("GE", "GT", "LE", "LT")},
    # These stand for a maximum or a minimum with a constant, which takes fewer instructions.
    "at_least": lambda x, low: where(x <= low, low, x),
    "at_most": lambda x, high: where(x > high, high, x),
    # So does the extreme of many floats, if it is taken of integers.
    "to_maximum_key": lambda x: _to_key(x, 1),
    "to_minimum_key": lambda x: _to_key(x, -1),
    "from_maximum_key": lambda key: _from_key(key, 1),
    "from_minimum_key": lambda key: _from_key(key, -1),
}
ROUNDED: dict[str, Callable[..., Var]] = {
    "add": lambda a, b: a | b if a.dtype == BOOL else a + b,
    "divide": operator.truediv,
    "fma": fma,
    "multiply": lambda a, b: a & b if a.dtype == BOOL else a * b,
    "sqrt": _of_floats("sqrt"),
    "square": lambda x: x * x,
    "subtract": operator.sub,
}
APPROXIMATE: dict[str, Callable[..., Var]] = {
    "erf": _functions.erf,
    "erfc": _functions.erfc,
    "exponential": _functions.exp,
    "exponential_minus_one": _functions.expm1,
    "exponential_of_nonpositive": functools.partial(_functions.exp, may_be_positive=False),
    "log": _functions.log,
    "log_plus_one": _functions.log1p,
    "logistic": _functions.logistic,
    "power": _functions.power,
    "rsqrt": lambda x: 1 / intrinsic("sqrt", x),
    "tanh": _functions.tanh,
}
_NOT_OF_F64 = ("erf", "erfc", "power")


def label_of(op: ir.Operation) -> str | None:
    """Return the name that `apply` knows `op` by, or None if a kernel cannot compute it."""
    label = op.name.partition(".")[2]
    if op.name not in ir.ELEMENTWISE_OP_NAMES or "result_accuracy" in op.attributes:
        return None
    if not all(can_hold(value.type) for value in op.operands + op.results):
        return None
    given, result = op.operands[-1].type.dtype, op.results[0].type.dtype
    if label == "compare":
        is_plain = op.attributes["compare_type"] != "TOTALORDER"
        return str(op.attributes["comparison_direction"]) if is_plain else None
    if label == "convert":  # by way of f32, a wider number would be rounded twice
        is_narrowed = in_register(result) != result and given != F32 and given.itemsize > 2
        return None if is_narrowed else label
    if label in APPROXIMATE or label == "divide":
        return label if is_float(given) and not (given == F64 and label in _NOT_OF_F64) else None
    if label == "fma" and in_register(result) != result:
        return None
    return label if label in EXACT or label in ROUNDED else None


def cost_of(label: str) -> int:
    """Return roughly how many instructions an op takes."""
    if label in APPROXIMATE:
        return {"power": 100, "erfc": 50, "rsqrt": 12}.get(label, 25)
    return 6 if label in ("divide", "sqrt", "maximum", "minimum") else 1


def apply(label: str, dtype: DType, *operands: Var) -> Var:
    """Compute an op whose result has `dtype`."""
    if label in EXACT:
        return EXACT[label](*operands)
    if label == "convert":
        return rounded(_converted(operands[0], in_register(dtype)), dtype)
    return rounded((ROUNDED.get(label) or APPROXIMATE[label])(*operands), dtype)


def rounded(x: Var, dtype: DType) -> Var:
    if x.dtype == dtype:
        return x
    return round_to_bf16(x) if dtype.kind == "V" else x.astype(dtype).astype(F32)


def _converted(x: Var, dtype: DType) -> Var:
    if not is_float(x.dtype) or dtype.kind not in "iu":
        return x.astype(dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    inside = where(x <= low, low, where(x.is_nan(), 0, x).astype(dtype))
    return where(x >= high + 1, high, inside)
