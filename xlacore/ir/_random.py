"""Made-up arguments for a program."""

import numpy as np

from xlacore.ir._arrays import integer_range
from xlacore.ir._dtypes import Array
from xlacore.ir._errors import ArgumentError
from xlacore.ir._types import TensorType


def random_array(generator: "np.random.Generator", type: TensorType) -> Array:
    """Draw standard normal floats, or integers from 0 to 9."""
    if not type.is_static:
        raise ArgumentError(f"{type} has dynamic sizes, so it cannot be drawn; give that input")
    try:
        if type.kind == "complex":
            return (
                generator.standard_normal((*type.dims, 2)).view(complex)[..., 0].astype(type.dtype)
            )
        if type.kind == "float":
            return generator.standard_normal(type.dims).astype(type.dtype)
        most = min(9, integer_range(type.dtype)[1])
        return generator.integers(0, most + 1, type.dims).astype(type.dtype)
    except (MemoryError, ValueError):
        raise ArgumentError(f"an input of {type} does not fit in memory") from None
