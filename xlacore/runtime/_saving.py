"""What goes into a saved executable, and the protocol of backends that can add machine code."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from xlacore.formats._executables import SavedExecutable, write_executable
from xlacore.formats._writing import write_program
from xlacore.ir._graph import Module
from xlacore.ir._shape import Shape
from xlacore.runtime._device import DeviceAssignment
from xlacore.runtime._options import CompileOptions

if TYPE_CHECKING:
    from xlacore.runtime._backend import Backend
    from xlacore.runtime._executable import Executable


@runtime_checkable
class SupportsSerialization(Protocol):
    """Optional, on a `Backend`. Without it, a saved executable is compiled as it is loaded."""

    def code_requirements(self) -> Mapping[str, str]:
        """Name what compiled code depends on, such as ``{"compiler": "2.1"}``."""

    def serialize_code(self, executable: Executable) -> bytes | None:
        """Return the code, or None if this executable's cannot be kept."""

    def load_code(self, module: Module, options: CompileOptions, code: bytes) -> Executable:
        """Like `compile_module`, with code made under the same requirements. Raise to refuse it."""


def requirements(backend: Backend, options: CompileOptions) -> dict[str, str]:
    own = backend.code_requirements() if isinstance(backend, SupportsSerialization) else {}
    return {
        "backend": backend.name,
        # These two decide what the compiler is given, and so what its code expects.
        "xlacore": importlib.metadata.version("xlacore"),
        **own,
        "passes": " ".join(getattr(p, "__name__", type(p).__name__) for p in backend.passes),
        "devices": str(_grid(options)),
    }


def save(executable: Executable, module: Module, options: CompileOptions, path: Path) -> None:
    backend = executable.backend
    code = (
        backend.serialize_code(executable) if isinstance(backend, SupportsSerialization) else None
    )
    saved = SavedExecutable(
        backend=backend.name,
        options=_encode(options),
        made_for=requirements(backend, options),
        program=write_program(module, "portable"),
        code=code,
    )
    write_executable(path, saved)


def _grid(options: CompileOptions) -> list[list[int]]:
    assert isinstance(options.device_assignment, DeviceAssignment)
    return list(map(list, options.device_assignment.device_ids))


def _encode(options: CompileOptions) -> dict[str, Any]:
    layouts, result = options.argument_layouts, options.result_layout
    return {
        "device_assignment": _grid(options),
        "argument_layouts": None if layouts is None else list(map(str, layouts)),
        "result_layout": None if result is None else str(result),
        "donated_arguments": list(options.donated_arguments),
        "infeed_timeout": options.infeed_timeout,
        "xla_options": dict(options.xla_options),
    }


def decode_options(saved: Mapping[str, Any], backend: Backend) -> CompileOptions:
    """Return the saved options. Devices that `backend` lacks give way to its default ones."""
    layouts, result = saved["argument_layouts"], saved["result_layout"]
    grid = DeviceAssignment.create(saved["device_assignment"])
    ids = {id for row in grid.device_ids for id in row}
    fits = ids <= {d.id for d in backend.devices()} and ids & {
        d.id for d in backend.local_devices()
    }
    return CompileOptions(
        num_replicas=grid.replica_count(),
        num_partitions=grid.computation_count(),
        device_assignment=grid if fits else None,
        argument_layouts=None if layouts is None else list(map(Shape, layouts)),
        result_layout=None if result is None else Shape(result),
        donated_arguments=saved["donated_arguments"],
        infeed_timeout=saved["infeed_timeout"],
        xla_options=saved["xla_options"],
    )
