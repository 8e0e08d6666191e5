"""Devices, and grids of them."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from xlacore.ir._arguments import as_instance, as_rows
from xlacore.ir._errors import ArgumentError
from xlacore.ir._shape import Shape
from xlacore.runtime._feeds import DEFAULT_TIMEOUT, Feeds

if TYPE_CHECKING:
    from xlacore.runtime._backend import Backend


class Device:
    """One device of a backend. Its `id` is its position in ``backend.devices()``."""

    def __init__(self, backend: Backend, id: int, host_id: int) -> None:
        self.backend = backend
        self.id = id
        self.host_id = host_id
        self.feeds = Feeds(str(self))
        self._placements: weakref.WeakValueDictionary[Shape, Placement]
        self._placements = weakref.WeakValueDictionary()

    @property
    def platform(self) -> str:
        return self.backend.platform

    def TransferToInfeed(self, value: Any) -> None:
        """Queue a copy of an array, or a tuple of them, for this device's next ``Infeed``."""
        self.backend._local_device(self).feeds._send(value)

    def TransferFromOutfeed(self, shape: Shape, timeout: float = DEFAULT_TIMEOUT) -> Any:
        """Return the oldest value from ``Outfeed``, waiting up to `timeout` seconds for one."""
        as_instance(shape, Shape, "shape")
        return self.backend._local_device(self).feeds._receive(shape, timeout)

    def _placement(self, shape: Shape) -> Placement:
        return self._placements.get(shape) or self._placements.setdefault(
            shape, Placement(self, shape)
        )

    def __str__(self) -> str:
        return f"{self.platform}:{self.id}"

    def __repr__(self) -> str:
        return f"{self.platform.capitalize()}Device(id={self.id})"


@dataclasses.dataclass(frozen=True, eq=False)
class Placement:
    """A shape on a device. They are shared, so that checking an argument takes one ``is``."""

    device: Device
    shape: Shape


@dataclasses.dataclass(frozen=True)
class DeviceAssignment:
    """Device ids in a grid, with a row for each replica and a column for each partition."""

    device_ids: tuple[tuple[int, ...], ...]

    def __post_init__(self) -> None:
        rows = as_rows(self.device_ids, "a device assignment")
        if not rows or not rows[0] or any(len(row) != len(rows[0]) for row in rows):
            raise ArgumentError(
                f"a device assignment must be a full rectangle, replicas by partitions, not {rows}"
            )
        ids = [id for row in rows for id in row]
        if len(set(ids)) < len(ids):
            raise ArgumentError(f"the device assignment {rows} repeats a device")
        object.__setattr__(self, "device_ids", rows)

    @staticmethod
    def create(array: Sequence[Sequence[int]], /) -> DeviceAssignment:
        return DeviceAssignment(as_rows(array, "a device assignment"))

    def replica_count(self) -> int:
        return len(self.device_ids)

    def computation_count(self) -> int:
        """Return the number of partitions."""
        return len(self.device_ids[0])
