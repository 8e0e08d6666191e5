"""Getting the data out of MLIR's constants, whatever their element type."""

import contextlib
import re
from typing import Any

import numpy as np

from xlacore._jaxlib._loader import mlir
from xlacore.ir._dtypes import Array, DType, is_numpy_dtype, real_dtype
from xlacore.ir._errors import LoadError
from xlacore.ir._types import TensorType

_NUMBER = re.compile(r"0x[0-9A-Fa-f]+|-?[0-9][0-9.eE+-]*")
_ALIGNMENT_DIGITS = 8


def read_constant(op: Any, type: TensorType) -> Array:
    """Return the ``value`` attribute of a constant op."""
    # The bindings cannot hand over a complex constant, nor open a resource.
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        if isinstance(attribute := op.attributes["value"], mlir.DenseElementsAttr):
            return read_dense(attribute, type)
    # A detached copy prints without first numbering the values of its whole function.
    text = op.clone(ip=False).operation.get_asm(print_generic_op_form=True, assume_verified=True)
    value = text[text.index("value = ") + len("value = ") :]
    if value.startswith("dense<"):
        return _from_literal(value, type)
    blob = re.search(r'dialect_resources.*?"0x([0-9A-Fa-f]*)"', value, re.DOTALL)
    if not value.startswith("dense_resource<") or not blob:
        raise LoadError(
            f"the data of a {type} constant is not in the file ({value.partition('>')[0][:60]}>); "
            "export the program again without eliding large constants"
        )
    return _shaped(_from_hex(blob[1][_ALIGNMENT_DIGITS:], type.dtype), type)


def read_dense(attribute: Any, type: TensorType) -> Array:
    if type.kind == "complex" or not is_numpy_dtype(type.dtype):
        return _from_literal(str(attribute), type)
    view = np.asarray(memoryview(attribute))
    return _shaped(
        view[(slice(1),) * view.ndim].copy() if attribute.is_splat else view.copy(), type
    )


def _from_literal(text: str, type: TensorType) -> Array:
    literal = text[len("dense<") : text.index(">")]
    if literal.startswith('"0x'):
        return _shaped(_from_hex(literal[3:-1], type.dtype), type)
    part = real_dtype(type.dtype)
    data = b"".join(_number_bytes(number, part) for number in _NUMBER.findall(literal))
    return _shaped(np.frombuffer(data, type.dtype), type)


def _number_bytes(number: str, dtype: DType) -> bytes:
    if number.startswith("0x"):
        return int(number, 16).to_bytes(dtype.itemsize, "little")
    return np.array(float(number)).astype(dtype).tobytes()


def _from_hex(digits: str, dtype: DType) -> Array:
    data = bytes.fromhex(digits)
    return np.frombuffer(data, dtype, len(data) // dtype.itemsize)


def _shaped(elements: Array, type: TensorType) -> Array:
    if elements.size == 1:
        return np.broadcast_to(elements.view(type.dtype).reshape(()), type.dims)
    if elements.size != type.size:
        raise LoadError(f"a {type} constant holds {elements.size} elements")
    array = elements.view(type.dtype).reshape(type.dims)
    array.flags.writeable = False
    return array
