"""The elementary functions of f32 and f64 vectors, good to a few units in the last place."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from xlacore_cpu._kernels.llvm import F32, F64, Var, can_scale, fma, intrinsic, scaled, where

_LN2 = math.log(2)
_LN2_TAILS = {F32: _LN2 - float(np.float32(_LN2)), F64: 2.3190468138462996e-17}
"""What the type's own ln 2 falls short by."""
_EXP_TERMS = {F32: 7, F64: 13}
_LOG_TERMS = {F32: 4, F64: 10}


def _polynomial(x: Var, coefficients: Sequence[float]) -> Var:
    """The coefficients begin with the constant."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


@functools.cache
def _fitted(
    function: Callable[[float], float], degree: int, low: float, high: float
) -> list[float]:
    """Return the polynomial that meets `function` at Chebyshev's points between two ends."""
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, (low, high))
    return list(map(float, series.convert(kind=np.polynomial.Polynomial).coef))


def _at_most(x: Var, limit: float) -> Var:
    return where(x > limit, limit, x)  # keeps NaN


def _at_least(x: Var, limit: float) -> Var:
    return where(x < limit, limit, x)


def _rounder(like: Var, extra: int = 0) -> float:
    """Return what rounds a number that it is added to, and leaves an exponent in the low bits."""
    info = np.finfo(like.dtype)
    return float(1.5 * 2.0**info.nmant + info.maxexp - 1 + extra)


def _reduced(x: Var, extra: int = 0) -> tuple[Var, Var, Var]:
    """Find a whole number n and a small r for which x is ``n * ln(2) + r``.

    Return what `_power_of_two` makes ``2 ** (n + extra)`` of, then n and r.
    """
    shifted = fma(x, 1 / _LN2, _rounder(x, extra))
    n = shifted - _rounder(x, extra)
    return shifted, n, fma(n, -_LN2_TAILS[x.dtype], fma(n, -_LN2, x))


def _exp_series(r: Var, first: int, last: int = 0) -> Var:
    """Return the terms of exp(r) from the `first` on, over ``r ** first``."""
    powers = range(first, (last or _EXP_TERMS[r.dtype]) + 1)
    return _polynomial(r, [1 / math.factorial(k) for k in powers])


def _small_expm1(r: Var) -> Var:
    return fma(r * r, _exp_series(r, 2), r)


def _power_of_two(shifted: Var) -> Var:
    return (shifted.bits() << np.finfo(shifted.dtype).nmant).view(shifted.dtype)


def _expm1_over_x(x: float) -> float:
    return math.expm1(x) / x


def _small_exp(r: Var, scale: float = 1) -> Var:
    terms = [1 / math.factorial(k) for k in range(1, _EXP_TERMS[F64] + 1)]
    terms = terms if r.dtype == F64 else _fitted(_expm1_over_x, 5, -_LN2 / 2, _LN2 / 2)
    return _polynomial(r, [term * scale for term in (1, *terms)])


def exp(x: Var, may_be_positive: bool = True) -> Var:
    """Where the result vanishes, no product underflows. Some processors are very slow at those."""
    info = np.finfo(x.dtype)
    lowest = (info.minexp - info.nmant - 2) * _LN2
    x = _at_most(x, (info.maxexp + 1) * _LN2) if may_be_positive else x
    if can_scale(x):
        _, n, r = _reduced(x)
        return scaled(_small_exp(r), n, zero_where=x < lowest)
    # Raised by `extra`, the power of two is normal for a subnormal result, and 0 at `lowest`.
    shifted, _, r = _reduced(_at_least(x, lowest), extra := info.nmant + 1)
    series = _small_exp(r, 2.0**-extra)
    if not may_be_positive:
        return series * _power_of_two(shifted)
    finite = _at_most(shifted, _rounder(x, info.maxexp - 1))
    excess = (shifted.bits() - finite.bits()) << info.nmant
    return (series.bits() + excess).view(x.dtype) * _power_of_two(finite)


def expm1(x: Var) -> Var:
    info = np.finfo(x.dtype)
    shifted, _, r = _reduced(_at_most(_at_least(x, -info.nmant), info.maxexp * _LN2 + 0.25), -1)
    half = _power_of_two(shifted)
    return where(abs(x) < info.eps / 4, x, fma(half, _small_expm1(r), half - 0.5) * 2)


def tanh(x: Var) -> Var:
    shifted, _, r = _reduced(_at_most(abs(x), np.finfo(x.dtype).nmant / 2) * 2)
    scale = _power_of_two(shifted)
    grown = fma(scale, _small_expm1(r), scale - 1)
    return intrinsic("copysign", grown / (grown + 2), x)


def logistic(x: Var) -> Var:
    small = exp(-abs(x), may_be_positive=False)
    return where(x < 0, small, 1) / (small + 1)


def _split(x: Var) -> tuple[Var, Var]:
    """Return a whole number k and a small f for which a positive x is ``2 ** k * (1 + f)``."""
    info = np.finfo(x.dtype)
    is_tiny = x < info.tiny
    bits = where(is_tiny, x * 2.0**info.nmant, x).bits()
    k = (bits - x.like(math.sqrt(0.5)).bits()) >> info.nmant
    whole = k.astype("i4").astype(x.dtype)
    return where(is_tiny, whole - info.nmant, whole), (bits - (k << info.nmant)).view(x.dtype) - 1


def log(x: Var) -> Var:
    k, f = _split(x)
    s, half_square = f / (f + 2), f * f * 0.5
    series = _polynomial(s * s, [2 / (2 * i + 3) for i in range(_LOG_TERMS[x.dtype])])
    small = fma(s, fma(s * s, series, half_square), k * _LN2_TAILS[x.dtype])
    usual = fma(k, _LN2, f - (half_square - small))
    unusual = where(x < 0, math.nan, where(x.equals(0), -math.inf, x))
    return where((x > 0) & (x < math.inf), usual, unusual)


def log1p(x: Var) -> Var:
    rounded = x + 1
    lost = where((rounded > 0) & (rounded < math.inf), (x - (rounded - 1)) / rounded, 0)
    return where(rounded.equals(1), x, log(rounded) + lost)


def power(x: Var, y: Var) -> Var:
    """Of f32 only, by way of f64, in which short series are enough."""
    size = abs(x)
    k, f = _split(size)
    is_extreme = size.equals(0) | ~(size < math.inf)
    k = where(is_extreme, where(size < 1, -math.inf, size), k).astype(F64)
    s = f.astype(F64) / (f.astype(F64) + 2)
    logarithm = fma(k, _LN2, s * _polynomial(s * s, [2 / (2 * i + 1) for i in range(7)]))
    shifted, _, r = _reduced(_at_most(_at_least(logarithm * y.astype(F64), -110), 90))
    result = (_exp_series(r, 0, 8) * _power_of_two(shifted)).astype(F32)
    is_whole = intrinsic("trunc", y).equals(y)
    is_odd = is_whole & ~intrinsic("trunc", y * 0.5).equals(y * 0.5)
    result = where(is_odd, intrinsic("copysign", result, x), result)
    result = where((x < 0) & ~is_whole & ~is_extreme, math.nan, result)
    is_one = y.equals(0) | x.equals(1) | (size.equals(1) & abs(y).equals(math.inf))
    return where(is_one, 1, result)


def _erf_over_x(square: float) -> float:
    return math.erf(math.sqrt(square)) / math.sqrt(square) - 1


def _root_of_erfc(past_two: float) -> float:
    return float(math.erfc(2 + past_two) ** 0.125)


def _scaled_erfc(centred: float) -> float:
    x = 2 / (centred + 0.5) - 2
    return math.erfc(x) * math.exp(x * x) / (centred + 0.5)


def _erf_near_zero(x: Var) -> Var:
    return fma(_polynomial(x * x, _fitted(_erf_over_x, 6, 0, 1)), x, x)


def erf(x: Var) -> Var:
    """Of f32 only. The eighth root of erfc is flat enough for a short polynomial."""
    root = _polynomial(_at_most(abs(x), 4) - 2, _fitted(_root_of_erfc, 9, -1, 2))
    fourth = (root * root) * (root * root)
    far = intrinsic("copysign", fma(-fourth, fourth, 1), x)
    return where(abs(x) < 1, _erf_near_zero(x), far)


def erfc(x: Var) -> Var:
    """Of f32 only."""
    size = _at_most(abs(x), 10.5)
    t, square = 2 / (size + 2), size * size
    factor = t * _polynomial(t - 0.5, _fitted(_scaled_erfc, 9, -0.34, 0.31))
    factor = fma(fma(-size, size, square), factor, factor)  # for what the square was rounded by
    tail = exp(-square, may_be_positive=False) * factor
    return where(size < 0.5, 1 - _erf_near_zero(x), where(x < 0, 2 - tail, tail))
