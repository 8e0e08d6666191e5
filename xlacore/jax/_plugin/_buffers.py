"""JAX's arrays, which stay in the backend's buffers."""

import copy
import ctypes
import functools
from ctypes import POINTER, c_int, c_int64

import numpy as np

from xlacore._jaxlib import in_jaxlib, view_at
from xlacore._native import Callee
from xlacore._support import UnsupportedError, XlaError
from xlacore.ir import Array, DType, Ints, TensorType, element_type
from xlacore.jax._plugin._devices import Memory, memories
from xlacore.jax._plugin._errors import fallible, infallible
from xlacore.jax._plugin._events import forget_event, new_event
from xlacore.jax._plugin._records import Record, registry
from xlacore.jax._plugin._table import READY, Header, Word, call_structure
from xlacore.runtime import Buffer, transfers

MAX_CACHED_KINDS = 1024

_TYPE_NAMES = """
    invalid pred s8 s16 s32 s64 u8 u16 u32 u64 f16 f32 f64 bf16 c64 c128 f8e5m2 f8e4m3fn
    f8e4m3b11fnuz f8e5m2fnuz f8e4m3fnuz s4 u4 token s2 u2 f8e4m3 f8e3m4 f8e8m0fnu f4e2m1fn s1 u1
    f6e2m3fn f6e3m2fn
""".split()
"""In the order of ``PJRT_Buffer_Type``."""

_Layout = call_structure(tiled_header=Word * 2, minor_to_major=POINTER(c_int64), rank=Word)
_OfBuffer = call_structure(buffer=Word, result=Word)
_Copy = call_structure(buffer=Word, target=Word, result=Word)
_ToHost = call_structure(buffer=Word, layout=POINTER(_Layout), data=Word, size=Word, event=Word)
_FromHost = call_structure(
    client=Word,
    data=Word,
    type=c_int,
    dims=POINTER(c_int64),
    rank=Word,
    strides=POINTER(c_int64),
    stride_count=Word,
    semantics=c_int,
    device=Word,
    memory=Word,
    layout=Word,
    event=Word,
    buffer=Word,
)


def type_code(type: TensorType) -> int:
    return _TYPE_NAMES.index(type.element.name)


class Kind(Record):
    """All that the buffers of one type in one memory have in common."""

    def __init__(self, type: TensorType, memory: Memory) -> None:
        super().__init__()
        self.type, self.memory = type, memory
        self.is_asynchronous = memory.owner.is_asynchronous
        dims = self.array(type.dims), type.rank
        self.answer(
            Buffer_ElementType=type_code(type),
            Buffer_Dimensions=dims,
            Buffer_UnpaddedDimensions=dims,
            Buffer_DynamicDimensionIndices=(0, 0),
            Buffer_OnDeviceSizeInBytes=type.size * type.dtype.itemsize,
            Buffer_Device=memory.owner.address,
            Buffer_Memory=memory.address,
            Buffer_IsOnCpu=False,
        )


kind_of = functools.lru_cache(MAX_CACHED_KINDS)(Kind)


class JaxBuffer(Header):
    __slots__ = ("buffer", "is_pinned", "kind")
    buffer: Buffer
    kind: Kind
    is_pinned: bool
    """Whether its address has been given out."""


buffers: dict[int, JaxBuffer] = registry()


def hand_over(buffer: Buffer, kind: Kind) -> int:
    """Return the address by which JAX knows `buffer` until it destroys it."""
    event = new_event(functools.partial(_wait, buffer)) if kind.is_asynchronous else READY
    held = JaxBuffer()  # arguments would take several times as long
    held.answers, held.event = kind.answers, event
    held.buffer, held.kind, held.is_pinned = buffer, kind, False
    buffers[address := ctypes.addressof(held)] = held
    return address


def _wait(buffer: Buffer) -> None:
    try:
        buffer.block_host_until_ready()
    except XlaError:
        if not buffer.is_deleted():  # or else the run that took it reports the failure
            raise


def _destroy(address: int) -> None:
    held = buffers.pop(_OfBuffer.from_address(address).buffer, None)
    if held is not None and held.event != READY:
        forget_event(held.event)


def _delete(address: int) -> None:
    held = buffers[_OfBuffer.from_address(address).buffer]
    held.is_deleted = True
    held.buffer.delete()


def _strided(address: int, type: TensorType, strides: Ints | None) -> Array:
    """Return a view of JAX's memory, where a type of a few bits takes a whole byte."""
    array = view_at(address, type.dims, type.dtype)
    if strides is None or not type.size:
        return array
    words = array.view(f"V{type.dtype.itemsize}")  # NumPy restrides only the types that it knows
    return np.lib.stride_tricks.as_strided(words, type.dims, strides).view(type.dtype)


@functools.cache
def _dtype(code: int) -> DType:
    if code >= len(_TYPE_NAMES) or _TYPE_NAMES[code] in ("s1", "u1"):
        raise UnsupportedError("xlacore has no integers of one bit, nor any newer type of JAX's")
    return element_type(_TYPE_NAMES[code]).dtype


def _from_host(address: int) -> None:
    call = _FromHost.from_address(address)
    memory = memories[call.memory or call.device]
    type = TensorType(_dtype(call.type), tuple(call.dims[: call.rank]))
    strides = tuple(call.strides[: call.rank]) if call.stride_count else None
    array = _strided(call.data, type, strides)
    if memory.owner.is_asynchronous:  # its copy may go on after JAX has freed the memory
        array = array.copy()
    buffer = memory.device.backend.buffer_from_pyval(array, memory.device)
    call.event, call.buffer = READY, hand_over(buffer, kind_of(type, memory))


def _to_host(address: int) -> None:
    call = _ToHost.from_address(address)
    held = buffers[call.buffer]
    type, buffer, call.event = held.kind.type, copy.copy(held.buffer), READY
    if not call.data:
        call.size = type.size * type.dtype.itemsize
        return
    if call.size != type.size * type.dtype.itemsize:
        raise UnsupportedError(f"JAX asks for {type} in {call.size} bytes")
    order = call.layout[0].minor_to_major[: type.rank][::-1] if call.layout else range(type.rank)
    target = view_at(call.data, tuple(type.dims[axis] for axis in order), type.dtype)

    def fill() -> None:
        array = transfers.view(buffer).transpose(order)
        with in_jaxlib():  # at exit the event fails, and JAX frees the target
            np.copyto(target, array)

    def read() -> None:
        if type.size:
            transfers.use(buffer, fill)

    if held.kind.is_asynchronous:
        buffer.copy_to_host_async()
        call.event = new_event(read)
    else:
        read()


def _copy(address: int) -> None:
    call = _Copy.from_address(address)
    held, memory = buffers[call.buffer], memories[call.target]
    copied = held.buffer.copy_to_device(memory.device)
    call.result = hand_over(copied, kind_of(held.kind.type, memory))


def _pointer(address: int) -> None:
    call = _OfBuffer.from_address(address)
    held = buffers[call.buffer]
    if held.buffer._cell.is_shared and not held.is_pinned:  # JAX promises memory of its own
        held.buffer = copy.deepcopy(held.buffer)
    held.is_pinned = True
    call.result = held.buffer.unsafe_buffer_pointer()


def buffer_functions() -> dict[str, Callee]:
    return {
        "Client_BufferFromHostBuffer": fallible(_from_host),
        "Buffer_ToHostBuffer": fallible(_to_host),
        "Buffer_CopyToDevice": fallible(_copy),
        "Buffer_CopyToMemory": fallible(_copy),
        "Buffer_UnsafePointer": fallible(_pointer),
        "Buffer_Delete": infallible(_delete),
        "Buffer_Destroy": infallible(_destroy),
    }
