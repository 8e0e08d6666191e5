"""Python values as NumPy arrays of an XLA dtype."""

from typing import Any

import ml_dtypes
import numpy as np

from xlacore.ir._dtypes import BY_DTYPE, Array, DType
from xlacore.ir._errors import ArgumentError, XlaTypeError


def is_untyped(value: object) -> bool:
    """Whether `value` is plain Python data, which takes the dtype of its context."""
    return isinstance(value, int | float | complex | list | range)


def as_array(value: Any, what: str) -> Array:
    """View `value` as an array in native byte order, keeping its dtype."""
    if type(value) is not np.ndarray:
        if type(value).__name__ in ("MaskedArray", "MaskedConstant"):
            raise XlaTypeError(f"{what} is a masked array, and XLA has no masks; use .filled()")
        try:
            value = np.asarray(value)
        except (ValueError, TypeError) as error:
            raise XlaTypeError(f"{what} is not an array: {error}") from None
    array: Array = value
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype not in BY_DTYPE or array.dtype.hasobject:
        raise XlaTypeError(
            f"{what} must hold booleans or numbers of a type that XLA has, "
            f"but its dtype is {array.dtype}"
        )
    return array


def as_array_of(value: Any, dtype: DType, what: str) -> Array:
    """Give plain Python data `dtype`. Floats may round; nothing else may change."""
    element = BY_DTYPE[dtype]
    try:
        # Objects keep integers exact where NumPy would pick float64 for them.
        exact = np.array(value, dtype=object)
        if not all(isinstance(x, int | float | complex | np.number | np.bool_) for x in exact.flat):
            exact = np.array(as_array(value, what), dtype=object)
        converted = _convert_exact(exact, dtype)
    except (ValueError, OverflowError) as error:
        raise XlaTypeError(f"{what} is not an array of numbers: {error}") from None
    if converted is None:
        shown = repr(value) if exact.size <= 8 else "its data"
        raise ArgumentError(
            f"{what}: {shown} does not fit {element.name}; change the value, or convert explicitly"
        )
    return converted


def _convert_exact(exact: Array, dtype: DType) -> Array | None:
    kind = BY_DTYPE[dtype].kind
    wide = exact.astype(np.complex128)
    if kind == "token" or (kind != "complex" and wide.imag.any()):
        return None
    if kind in ("float", "complex"):
        source = wide if kind == "complex" else wide.real
        with np.errstate(all="ignore"):
            result = source.astype(dtype)
            overflows = np.isfinite(source) != np.isfinite(result)
            if BY_DTYPE[dtype].bits < 8:  # these saturate
                overflows = ~(abs(source) <= float(ml_dtypes.finfo(dtype).max))
        return None if overflows.any() else result
    if not np.isfinite(wide).all() or (wide.real % 1).any():
        return None
    integers = [int(x.real) for x in exact.flat]
    low, high = integer_range(dtype)
    if integers and not low <= min(integers) <= max(integers) <= high:
        return None
    return np.array(integers, np.int64 if low else np.uint64).astype(dtype).reshape(exact.shape)


def integer_range(dtype: DType) -> tuple[int, int]:
    """Return the least and the greatest value of a boolean or integer dtype."""
    element = BY_DTYPE[dtype]
    if element.kind == "signed":
        return -(1 << element.bits - 1), (1 << element.bits - 1) - 1
    return 0, (1 << element.bits) - 1


def frozen_copy(array: Array) -> Array:
    """Copy an array for keeps. One broadcast from a single element stays that small."""
    if array.size > 1 and not any(array.strides):
        return np.broadcast_to(array[(0,) * array.ndim], array.shape)
    copy = np.array(array, order="C")
    copy.flags.writeable = False
    return copy
