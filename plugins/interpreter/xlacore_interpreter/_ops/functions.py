"""Floating-point and complex functions that NumPy lacks, or rounds too coarsely."""

import importlib
from typing import Any

import numpy as np

import xlacore
from xlacore_interpreter._evaluators import Array, Evaluator
from xlacore_interpreter._numerics import complex_of


def accurate(real: Evaluator, complex: Evaluator | None = None) -> Evaluator:
    """Compute complex values in the next wider type, where their parts cancel less."""

    def run(*operands: Array) -> Any:
        dtype = operands[0].dtype
        if dtype.kind != "c":
            return real(*operands)
        wide = np.complex128 if dtype == np.complex64 else np.clongdouble
        return (complex or real)(*(operand.astype(wide) for operand in operands))

    return run


def from_scipy(name: str) -> Evaluator:
    def run(*operands: Array) -> Any:
        special = importlib.import_module("scipy.special")  # too slow to import at start-up
        return getattr(special, name)(*(operand.astype(np.float64) for operand in operands))

    return run


def digamma(x: Array) -> Array:
    return np.where((x <= 0) & (x == np.floor(x)), np.nan, from_scipy("digamma")(x))


def polygamma(n: Array, x: Array) -> Array:
    order = n.astype(np.float64)
    scale = np.where(order % 2 == 1, 1, -1) * from_scipy("gamma")(order + 1)
    higher = scale * from_scipy("zeta")(order + 1, x)
    return np.where((n < 0) | (n != np.floor(n)), np.nan, np.where(n == 0, digamma(x), higher))


def logistic(x: Array) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def power(base: Array, exponent: Array) -> Any:
    # For a lone exponent of 0.5 NumPy takes a square root, which is wrong at -0 and -inf.
    return np.where((exponent == 0.5) & (np.isinf(base) | (base == 0)), abs(base), base**exponent)


def sign(x: Array) -> Array:
    return np.where(x == 0, x, np.sign(x))


def round_half_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def fused_multiply_add(a: Array, b: Array, c: Array) -> Any:
    if a.dtype != np.float64:
        return a.astype(np.float64) * b + c
    # Dekker's product: the halves multiply exactly, which recovers what a * b rounds away.
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    fused = product.astype(np.longdouble) + c + error
    return np.where(np.isfinite(error) & (error != 0), fused, a.astype(np.longdouble) * b + c)


def _halves(x: Array) -> tuple[Any, Any]:
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def complex_sign(z: Array) -> Array:
    size = np.abs(z)
    return np.where(size == 0, z, complex_of(z.real / size, z.imag / size))


def complex_square(z: Array) -> Array:
    x, y = z.real, z.imag
    return complex_of(
        np.where((abs(x) == abs(y)) & np.isfinite(x), 0, (x - y) * (x + y)), 2 * x * y
    )


def complex_cbrt(z: Array) -> Array:
    size, angle = np.cbrt(np.abs(z)), np.angle(z) / 3
    return complex_of(size * np.cos(angle), np.where(angle == 0, angle, size * np.sin(angle)))


def complex_power(z: Array, w: Array) -> Array:
    """NumPy multiplies a small whole power out, which gives NaN for ``inf ** -1``."""
    vanishes = np.isinf(z) & ~np.isnan(z) & (w.real < 0) & np.isfinite(w.imag)
    return np.where(z == 1, 1, np.where(vanishes, 0, np.power(z, w)))


def complex_atan2(y: Array, x: Array) -> Any:
    return -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y))


def complex_expm1(z: Array) -> Array:
    """On the real axis NumPy gives a NaN for the imaginary part once the real one overflows."""
    plain = np.expm1(z)
    return complex_of(plain.real, np.where(z.imag == 0, z.imag, plain.imag))


def complex_log1p(z: Array) -> Array:
    x, y = z.real, z.imag
    plain = np.log(complex_of(1 + x, y))
    near_zero = np.log1p(x * (2 + x) + y * y) / 2
    return complex_of(np.where(np.abs(z) < 0.5, near_zero, plain.real), plain.imag)


def complex_remainder(lhs: Array, rhs: Array) -> Any:
    raise xlacore.UnsupportedError("the spec does not define the remainder of complex numbers")
