"""`Buffer`: an immutable array, token or tuple on a device."""

from __future__ import annotations

import abc
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from xlacore.ir._dtypes import Array
from xlacore.ir._errors import (
    ArgumentError,
    BackendError,
    ExecutionError,
    XlaError,
    XlaTypeError,
    describe,
)
from xlacore.ir._shape import Shape, leaf_type
from xlacore.runtime._device import Device, Placement

if TYPE_CHECKING:
    from xlacore.runtime._backend import Backend

T = TypeVar("T")

ownership_lock = threading.RLock()
"""Held while a buffer gains or loses its handle."""


class Buffer(abc.ABC):
    """Data on a device. Buffers come from a `Backend` or an `Executable`, never from this class.

    A plugin subclasses it to say how a handle of its own is read.
    """

    handle: Any
    """What the plugin's `put_array` or `run_flat` returned. Deleting the buffer drops it."""
    _usable_as: Placement | None
    """The placement, while the handle can go straight to a run."""
    _deleted_by: str | None = None
    _await_handle: Callable[[], Any] | None = None
    _sharers: weakref.WeakSet[Buffer] | None = None

    def __init__(self, placement: Placement, handle: Any) -> None:
        self._placement = self._usable_as = placement
        self.handle = handle

    # What a plugin fills in.

    @abc.abstractmethod
    def read_array(self) -> Array:
        """Wait for the data and return it. It may be a view: users get a copy."""

    def wait(self) -> None:  # noqa: B027
        """Block until the data is computed, and raise if that failed."""

    def prefetch(self) -> None:  # noqa: B027
        """Start to bring the data to the host."""

    # What users call.

    @property
    def backend(self) -> Backend:
        return self._placement.device.backend

    def shape(self) -> Shape:
        return self._placement.shape

    def device(self) -> Device:
        return self._placement.device

    def platform(self) -> str:
        return self.backend.platform

    def is_deleted(self) -> bool:
        return self._deleted_by is not None

    def delete(self) -> None:
        """Give up the data. Its memory is freed once no tuple or run still needs it."""
        self._invalidate("deleted")

    def block_host_until_ready(self) -> None:
        self._use(self.wait)

    def copy_to_host_async(self) -> None:
        """Start the transfer that a later `to_py` will need."""
        if self._await_handle is None and self.shape().is_array():
            self._use(self.prefetch)
        self._check_alive("the buffer")

    def to_py(self) -> Any:
        """Return a copy on the host: an array, nested tuples of them, or None for a token."""
        if self.shape().is_token():
            return self.block_host_until_ready()
        return np.array(self._view(), order="C")

    def copy_to_device(self, device: Device) -> Buffer:
        """Return a copy on another device, which may belong to another backend."""
        if not isinstance(device, Device):
            raise XlaTypeError(f"device must be a Device, not {type(device).__name__}")
        return device.backend.buffer_from_pyval(self.to_py(), device, force_copy=False)

    def destructure(self) -> list[Buffer]:
        """Return the elements of a tuple. It and they can be used and deleted independently."""
        raise ArgumentError(f"only a tuple can be destructured, and this is {self.shape()}")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if not self.shape().is_array():
            raise XlaTypeError(f"a buffer of {self.shape()} is not an array; use to_py()")
        if copy is False:
            raise ArgumentError("a buffer becomes an array by copying, so copy=False is impossible")
        return np.asarray(self.to_py(), dtype)

    def __copy__(self) -> Buffer:
        return self._share()

    def __deepcopy__(self, memo: object) -> Buffer:
        return self.copy_to_device(self.device())

    def __reduce__(self) -> Any:
        raise XlaTypeError("a buffer cannot be pickled; pickle what to_py() returns")

    def __repr__(self) -> str:
        return f"<Buffer {self.shape()} on {self.device()}{', deleted' * self.is_deleted()}>"

    def _view(self) -> Array:
        array, type = np.asarray(self._use(self.read_array)), leaf_type(self.shape())
        if array.shape != type.dims or array.dtype != type.dtype:
            raise BackendError(
                f"the backend {self.backend} gave {array.dtype}{list(array.shape)} "
                f"for a buffer of {type}"
            )
        return array

    def _use(self, action: Callable[[], T]) -> T:
        if self._usable_as is None:
            self._settle()
        try:
            return action()
        except Exception as error:
            self._check_alive("the buffer")  # another thread may just have deleted it
            if isinstance(error, XlaError):
                raise
            raise ExecutionError(f"cannot get the data of {self}: {describe(error)}") from error

    def _settle(self) -> None:
        """Wait for the background run that makes this buffer, if there is one."""
        if (await_handle := self._await_handle) is not None:
            handle = await_handle()
            with ownership_lock:
                if self._deleted_by is None:
                    self.handle, self._await_handle = handle, None
                    self._usable_as = self._placement
        self._check_alive("the buffer")

    def _check_alive(self, what: str) -> None:
        if self._deleted_by is not None:
            raise ArgumentError(f"{what} ({self.shape()}) was {self._deleted_by}")

    def _handle_getter(self) -> Callable[[], Any]:
        """Return a way to the handle that outlasts the buffer's deletion."""
        handle = self.handle
        return self._await_handle or (lambda: handle)

    def _share(self) -> Buffer:
        """Return a second owner of the same data."""
        with ownership_lock:
            self._check_alive("the buffer")
            if self._sharers is None:
                self._sharers = weakref.WeakSet([self])
            twin = object.__new__(type(self))
            vars(twin).update(vars(self))
            self._sharers.add(twin)
            return twin

    def _invalidate(self, cause: str) -> None:
        with ownership_lock:
            # In this order, so that a handle read before `_usable_as` was checked is good.
            self._deleted_by = self._deleted_by or cause
            self._usable_as = self._await_handle = None
            self.handle = None

    def _give_away(self) -> None:
        for owner in list(self._sharers or [self]):
            owner._invalidate("donated to an earlier run; use that run's result")

    def _leaves(self) -> list[Buffer]:
        return [self]


class TupleBuffer(Buffer):
    """Tuples exist in the core alone. The handle is the tuple of the elements."""

    def __init__(self, placement: Placement, elements: Sequence[Buffer]) -> None:
        super().__init__(placement, tuple(elements))

    def read_array(self) -> Array:
        raise XlaTypeError(f"a buffer of {self.shape()} is not an array; use to_py()")

    def is_deleted(self) -> bool:
        return super().is_deleted() or any(e.is_deleted() for e in self.handle or ())

    def block_host_until_ready(self) -> None:
        for element in self._elements():
            element.block_host_until_ready()

    def copy_to_host_async(self) -> None:
        for element in self._elements():
            element.copy_to_host_async()

    def to_py(self) -> Any:
        return tuple([element.to_py() for element in self._elements()])

    def destructure(self) -> list[Buffer]:
        return [element._share() for element in self._elements()]

    def _elements(self) -> tuple[Buffer, ...]:
        elements: tuple[Buffer, ...] = self.handle
        self._settle()
        return elements

    def _leaves(self) -> list[Buffer]:
        elements = self.handle or ()
        return [leaf for element in elements for leaf in element._leaves()]
