"""Formulas for complex numbers, in terms of their parts."""

import functools
import math

from xlacore.ir import Operation, Tensor, real_dtype, where
from xlacore.ir import tensor as xp
from xlacore.passes._analysis import label_of
from xlacore.passes._decompose._bits import is_negative
from xlacore.passes._decompose._functions import LN2
from xlacore.passes._decompose._regions import reapply
from xlacore.passes._decompose._rules import decomposes


def as_complex(real: Tensor, imag: xp.ArrayLike) -> Tensor:
    return xp.elementwise("complex", real, imag)


def polar(angle: Tensor) -> Tensor:
    """Return the point of the unit circle at `angle`."""
    return as_complex(xp.cos(angle), xp.sin(angle))


def _times(z: Tensor, factor: Tensor | float) -> Tensor:
    return as_complex(z.real * factor, z.imag * factor)


def _turned(z: Tensor, sign: int) -> Tensor:
    """Multiply by i or -i."""
    return as_complex(-z.imag, z.real) if sign > 0 else as_complex(z.imag, -z.real)


def _sinh_and_cosh(x: Tensor) -> tuple[Tensor, Tensor]:
    grown, shrunk = xp.expm1(x), xp.expm1(-x)
    return (grown - shrunk) * 0.5, (grown + shrunk) * 0.5 + 1


@decomposes("add subtract negate", "complex")
def _part_by_part(op: Operation, *operands: Tensor) -> Tensor:
    real, imag = [z.real for z in operands], [z.imag for z in operands]
    return as_complex(reapply(op, *real), reapply(op, *imag))


@decomposes("multiply dot_general convolution", "complex")
def _four_products(op: Operation, z: Tensor, w: Tensor) -> Tensor:
    z, w = (x.astype(op.results[0].type.dtype) for x in (z, w))
    (a, b), (c, d) = (z.real, z.imag), (w.real, w.imag)
    return as_complex(reapply(op, a, c) - reapply(op, b, d), reapply(op, a, d) + reapply(op, b, c))


@decomposes("divide", "complex")
def _divide(op: Operation, z: Tensor, w: Tensor) -> Tensor:
    scale = xp.maximum(abs(w.real), abs(w.imag))  # so that no square overflows
    c, d = w.real / scale, w.imag / scale
    norm = c * c + d * d
    parts = (z.real * c + z.imag * d) / norm, (z.imag * c - z.real * d) / norm
    tops = (where(scale == 0, old, new) for old, new in zip((z.real, z.imag), parts, strict=True))
    return as_complex(*(top / scale for top in tops))


@decomposes("convert")
def _convert_parts(op: Operation, x: Tensor) -> Tensor | None:
    result = op.results[0].type
    if result.kind != "complex":
        return x.real.astype(result.dtype) if x.dtype.kind == "c" else None
    part = real_dtype(result.dtype)
    if x.dtype.kind == "c":
        return as_complex(x.real.astype(part), x.imag.astype(part))
    return as_complex(x.astype(part), 0)


@decomposes("chlo.conj", "complex")
def _conj(op: Operation, z: Tensor) -> Tensor:
    return as_complex(z.real, -z.imag)


@decomposes("clamp compare maximum minimum", "complex")
def order_by_parts(op: Operation, z: Tensor, w: Tensor, *high: Tensor) -> Tensor:
    """Order complex numbers by their real parts, and then by their imaginary ones."""

    def holds(z: Tensor, direction: str, w: Tensor) -> Tensor:
        compare = functools.partial(xp.elementwise, "compare", comparison_direction=direction)
        return where(z.real == w.real, compare(z.imag, w.imag), compare(z.real, w.real))

    def choose(z: Tensor, loses_if: str, w: Tensor) -> Tensor:
        return where(holds(z, loses_if, w), w, z)

    if label_of(op) == "compare":
        return holds(z, op.attributes["comparison_direction"], w)
    if label_of(op) == "clamp":
        return choose(choose(w, "LT", z), "GT", *high)
    return choose(z, "LT" if label_of(op) == "maximum" else "GT", w)


@decomposes("abs", "complex")
def _hypot(op: Operation, z: Tensor) -> Tensor:
    return xp.hypot(z.real, z.imag)


@decomposes("sign", "complex")
def _sign(op: Operation, z: Tensor) -> Tensor:
    scale = xp.maximum(abs(z.real), abs(z.imag))
    a, b = z.real / scale, z.imag / scale
    size = xp.sqrt(a * a + b * b)
    return where(scale == 0, z, as_complex(a / size, b / size))


@decomposes("exponential", "complex")
def _exp(op: Operation, z: Tensor) -> Tensor:
    size = xp.exp(z.real)
    return as_complex(size * xp.cos(z.imag), where(z.imag == 0, z.imag, size * xp.sin(z.imag)))


@decomposes("exponential_minus_one", "complex")
def _expm1(op: Operation, z: Tensor) -> Tensor:
    grown = xp.expm1(z.real) * xp.cos(z.imag)
    return as_complex(grown - xp.square(xp.sin(z.imag * 0.5)) * 2, xp.exp(z).imag)


@decomposes("log", "complex")
def _log(op: Operation, z: Tensor) -> Tensor:
    a, b, size = z.real, z.imag, abs(z)
    near_one = xp.log1p((a - 1) * (a + 1) + b * b) * 0.5
    return as_complex(where(abs(size - 1) < 0.5, near_one, xp.log(size)), xp.atan2(b, a))


@decomposes("log_plus_one", "complex")
def _log1p(op: Operation, z: Tensor) -> Tensor:
    a, b, whole = z.real, z.imag, xp.log(z + 1)
    near_zero = xp.log1p(a * (a + 2) + b * b) * 0.5
    return as_complex(where(abs(z) < 0.5, near_zero, whole.real), whole.imag)


@decomposes("exp2", "complex")
def _exp2(op: Operation, z: Tensor) -> Tensor:
    return xp.exp(_times(z, LN2))


@decomposes("log2", "complex")
def _log2(op: Operation, z: Tensor) -> Tensor:
    return _times(xp.log(z), 1 / LN2)


@decomposes("sqrt", "complex")
def _sqrt(op: Operation, z: Tensor) -> Tensor:
    a, b = z.real, z.imag
    large = xp.sqrt(abs(a) * 0.5 + abs(z) * 0.5)
    small = where(large == 0, 0, abs(b) / (large * 2))
    imag = where(a < 0, large, small)
    return as_complex(where(a < 0, small, large), where(is_negative(b), -imag, imag))


@decomposes("cbrt", "complex")
def complex_cbrt(op: Operation, z: Tensor) -> Tensor:
    """Take the principal root in polar form. On the real axis, inf * 0 would be NaN."""
    size, angle = abs(z).apply("cbrt"), xp.atan2(z.imag, z.real) / 3
    return as_complex(size * xp.cos(angle), where(angle == 0, angle, size * xp.sin(angle)))


@decomposes("power", "complex")
def complex_power(op: Operation, z: Tensor, w: Tensor) -> Tensor:
    """Take ``exp(w * log(z))`` in polar form, with no ``inf * 0`` on the way."""
    limits, half = xp.finfo(z.real.dtype), abs(z.real) * 0.5 + abs(z.imag) * 0.5
    shift = where(half < limits.smallest_normal, 64, xp.zeros_like(half))
    shift = where(half > limits.max / 2, -1, shift)  # so that the radius is a normal number
    scaled = _times(z, where(shift > 0, 2.0**64, shift * 0.5 + 1))
    radius, turn = abs(scaled), xp.atan2(scaled.imag, scaled.real)
    logarithm = xp.log(radius) - shift * LN2
    growth, decay = w.real * logarithm, w.imag * turn
    # A real power is the more exact, but it may overflow where its product with the rest does not.
    is_far = xp.maximum(abs(growth), abs(decay)) > -math.log(limits.smallest_normal)
    is_joined = (is_far & (decay != 0)) | (shift != 0)
    size = radius ** where(is_joined, 0, w.real) * xp.exp(where(is_joined, growth, 0) - decay)
    angle = w.real * turn + where(w.imag == 0, w.imag, w.imag * logarithm)
    result = as_complex(size * xp.cos(angle), where(angle == 0, 0, size) * xp.sin(angle))
    return where((w == 0) | (z == 1), 1, where(size == 0, 0, result))


@decomposes("sine cosine", "complex")
def _sine(op: Operation, z: Tensor) -> Tensor:
    sine, cosine, (sinh, cosh) = xp.sin(z.real), xp.cos(z.real), _sinh_and_cosh(z.imag)
    if label_of(op) == "sine":
        return as_complex(sine * cosh, cosine * sinh)
    return as_complex(cosine * cosh, -sine * sinh)


@decomposes("tanh", "complex")
def _tanh(op: Operation, z: Tensor) -> Tensor:
    sinh, cosh = _sinh_and_cosh(xp.clip(z.real, -40, 40))
    sine, cosine = xp.sin(z.imag), xp.cos(z.imag)
    norm = sinh * sinh + cosine * cosine
    return as_complex(sinh * cosh / norm, sine * cosine / norm)


@decomposes("tan chlo.tan", "complex")
def _tan(op: Operation, z: Tensor) -> Tensor:
    return _turned(xp.tanh(_turned(z, 1)), -1)


@decomposes("logistic", "complex")
def _logistic(op: Operation, z: Tensor) -> Tensor:
    return 1 / (1 + xp.exp(-z))


@decomposes("atan2", "complex")
def _atan2(op: Operation, y: Tensor, x: Tensor) -> Tensor:
    return _turned(xp.log((x + _turned(y, 1)) / xp.sqrt(x * x + y * y)), -1)


@decomposes("chlo.atanh", "complex")
def _atanh(op: Operation, z: Tensor) -> Tensor:
    return _times(xp.log1p(z) - xp.log1p(-z), 0.5)


@decomposes("chlo.atan", "complex")
def _atan(op: Operation, z: Tensor) -> Tensor:
    return _turned(xp.atanh(_turned(z, 1)), -1)


@decomposes("chlo.asin", "complex")
def _asin(op: Operation, z: Tensor) -> Tensor:
    """Kahan's formula, which has no terms that cancel."""
    below, above = xp.sqrt(as_complex(1 - z.real, -z.imag)), xp.sqrt(as_complex(1 + z.real, z.imag))
    real = xp.atan2(z.real, below.real * above.real - below.imag * above.imag)
    return as_complex(real, xp.asinh(below.real * above.imag - below.imag * above.real))
