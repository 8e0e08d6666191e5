"""The forms of the elementwise ops."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xlacore.conformance._forms._form import FORMS, Form
from xlacore.conformance._forms._roles import MOVED, Role
from xlacore.conformance._oracles import SPECIAL
from xlacore.conformance._programs import COMMON_DTYPES, Generator, array_of, hard_values
from xlacore.ir import ANY_KIND, FLOAT, SIMPLE_OPS, Array, DType, TensorType, integer_range

ELEMENTWISE = SIMPLE_OPS | {
    "stablehlo.clamp": (3, ANY_KIND),
    "stablehlo.compare": (2, ANY_KIND),
    "stablehlo.complex": (2, FLOAT),
    "stablehlo.reduce_precision": (1, FLOAT),
    "stablehlo.select": (3, ANY_KIND),
}
"""The count of operands of each op but ``convert``, and the kinds of element that it takes."""

DOMAINS: dict[str, Sequence[tuple[float, float]]] = {
    **dict.fromkeys(("acos", "asin", "atanh", "erf_inv"), ((-0.99, 0.99),)),
    **dict.fromkeys(("digamma", "lgamma", "log", "log2", "rsqrt", "sqrt"), ((0.1, 20),)),
    "acosh": [(1, 20)],
    "log_plus_one": [(-0.9, 4)],
    "polygamma": [(0, 4), (0.5, 10)],
    "power": [(0.1, 4), (-3, 3)],
    "zeta": [(1.5, 6), (0.5, 10)],
}
"""Where ordinary operands lie, if not in (-4, 4)."""

_LIMITS = ("limits", "limits: second draw", "limits: third draw")
_FLOAT_SHORTCUTS = (0, 1, -1, 2, 0.5, -0.5, 3, -2, 10, math.inf, -math.inf, math.nan)
# Halfway between two numbers of bf16, of f16 or of f32, or a little under a half.
_TIES = [1 + n * 2.0**-bits for n in (1, 3) for bits in (8, 11)] + [0.5 - 2.0**-25, 2.0**23 + 1]


def takes(name: str, dtype: DType) -> bool:
    """Whether the spec defines the op `name` on this dtype."""
    element, label = TensorType(dtype).element, name.partition(".")[2]
    if name.startswith("xlacore.") or label in ("cholesky", "triangular_solve"):
        kinds = FLOAT if name.startswith("xlacore.") else ("float", "complex")
        return element.kind in kinds and element.bits >= 16
    if element.kind not in ELEMENTWISE.get(name, (0, ANY_KIND))[1]:
        return False
    if element.kind == "complex" or label == "fft":
        return element.kind == "complex" and label not in (
            "remainder",
            "select_and_scatter",
            "top_k",
        )
    return (label, element.kind) != ("iota", "bool") and (label != "complex" or element.bits >= 32)


@functools.cache
def _pool(label: str, dtype: DType, index: int, is_hard: bool) -> Array:
    """Return a few values to draw from, since each distinct result is worked out by itself."""
    g, kind = Generator(f"{label} {index}"), TensorType(dtype).kind
    if kind not in ("float", "complex"):
        low, high = integer_range(dtype)
        wide = [g.rng.randint(low, high) >> g.rng.randrange(high.bit_length()) for _ in range(9)]
        usual = array_of([*wide, *range(-3, 6), 2**24 + 1, 2**31, 2**32 + 5], dtype)
        return hard_values(dtype) if is_hard else usual
    if is_hard and kind == "float":
        extra = _TIES if label.startswith(("convert", "round", "reduce")) else [0.3, -7.25, 20, -20]
        return np.concatenate([hard_values(dtype), array_of(extra, dtype)])
    least, most = DOMAINS.get(label, [(-4, 4)] * 3)[index] if kind == "float" else (-3, 3)
    parts = g.numpy_rng().uniform(least, most, (2, 20))
    if (label, index) == ("polygamma", 0):
        parts = np.floor(parts)
    return array_of(parts[0] + 1j * parts[1] if kind == "complex" else parts[0], dtype)


def shortcuts(type: TensorType) -> Sequence[float]:
    """Return the constants for which a compiler has rules."""
    if type.kind in ("float", "complex"):
        return _FLOAT_SHORTCUTS
    (low, high), bits = integer_range(type.dtype), type.element.bits
    numbers = (0, 1, -1, 2, 3, 8, -4, 7, bits - 1, bits, low, high)
    return list(dict.fromkeys(n for n in numbers if low <= n <= high))


def _role(name: str, type: TensorType, index: int, arity: int) -> Role:
    label = name.partition(".")[2]

    def draw(g: Generator, type: TensorType, style: str) -> Array:
        pool = _pool(label, type.dtype, index, style in _LIMITS and not is_delicate)
        if style == "ties":
            pool = _pool(label, type.dtype, 0, False)[:2]
        # Even a short array gets many different values.
        places = g.numpy_rng().permutation(max(min(type.size, 65521), len(pool))) % len(pool)
        return np.resize(pool[places], type.dims)

    # The spec is silent on the poles of special functions, and on the cuts of complex ones.
    is_delicate = name in SPECIAL or type.kind == "complex"
    styles = [*_LIMITS * (not is_delicate), *["ties"] * (label == "compare")]
    return Role(draw, styles, shortcuts(type) if arity > 1 else (), is_delicate)


def _elementwise(f: Form) -> None:
    name, attrs = f.name, dict[str, Any]()
    arity, shape = ELEMENTWISE.get(name, (1,))[0], f.any_shape(least=0, share=2)
    names = {"stablehlo.clamp": ("low", "x", "high"), "stablehlo.select": "pxy"}.get(name, "xyz")
    operands = [f.operand(names[i], shape, _role(name, f.type, i, arity)) for i in range(arity)]
    if name == "stablehlo.compare":
        attrs["comparison_direction"] = f.pick("direction", "EQ", "NE", "GE", "GT", "LE", "LT")
    elif name == "stablehlo.convert":
        targets = {TensorType(own).element.name: own for own in COMMON_DTYPES if own != f.dtype}
        attrs["dtype"] = f.among("target", targets)
    elif name == "stablehlo.reduce_precision":
        bits = f.pick("bits", (8, 7), (5, 10), (4, 3), (11, 52))
        attrs["exponent_bits"], attrs["mantissa_bits"] = bits
    elif name == "stablehlo.select":
        dims = f.among("pred", {"array": shape, "scalar": ()})
        operands[0] = f.operand("pred", dims, MOVED, np.dtype(bool))
    elif name == "stablehlo.clamp":
        for index in f.among("scalars", {"none": (), "both": (0, 2), "low": (0,), "high": (2,)}):
            operands[index] = f.operand(names[index], (), operands[index].role)
    f.g(name, *f.values(*operands), **attrs)


FORMS.update(dict.fromkeys([*ELEMENTWISE, "stablehlo.convert"], _elementwise))
