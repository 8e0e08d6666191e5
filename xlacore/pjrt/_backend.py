"""The backend and its buffers."""

import re
from collections.abc import Sequence
from typing import Any

from xlacore._jaxlib._client import Client, check_not_forked
from xlacore._jaxlib._lapack import enable_lapack
from xlacore.ir._dtypes import ELEMENT_TYPES, Array
from xlacore.ir._errors import UnsupportedError
from xlacore.ir._graph import Module
from xlacore.ir._shape import leaf_type, row_major
from xlacore.passes._rewrite import Pass
from xlacore.pjrt._executable import PjrtExecutable
from xlacore.pjrt._job import join_job
from xlacore.runtime._backend import Backend, check_device_count
from xlacore.runtime._buffer import Buffer
from xlacore.runtime._device import Device
from xlacore.runtime._executable import Executable
from xlacore.runtime._options import CompileOptions

_MOST_ELEMENTS = 2**34  # XLA's compiler dies on an array of 2**36


class PjrtBuffer(Buffer):
    """The handle is a jaxlib array. Dropping it is the one way to free it that never aborts."""

    def read_array(self) -> Array:
        backend, shape = self.backend, self.shape()
        assert isinstance(backend, PjrtBackend)
        is_row_major = shape.minor_to_major() == row_major(shape.rank())
        return backend._client.read(self.handle, leaf_type(shape), is_row_major)

    def wait(self) -> None:
        check_not_forked()
        self.handle.block_until_ready()

    def prefetch(self) -> None:
        assert isinstance(self.backend, PjrtBackend)
        if not self.backend._client.is_on_host:
            self.handle._copy_single_device_array_to_host_async()


class PjrtBackend(Backend):
    """Make one with a class method. It runs the passes that it is given and no others."""

    buffer_class = PjrtBuffer
    supported_dtypes = frozenset(row.dtype for row in ELEMENT_TYPES if row.bits != 6)
    supported_options = ("num_replicas", "num_partitions", "xla_options", "xla_dump_to")

    def __init__(self, platform: str, client: Client, passes: Sequence[Pass]) -> None:
        super().__init__(platform, device_count=client.device_counts, host_id=client.host_id)
        self._client = client
        self.passes = tuple(passes)

    @classmethod
    def for_cpu(
        cls,
        *,
        passes: Sequence[Pass] = (),
        device_count: int = 1,
        coordinator: str | int | None = None,
        process_count: int | None = None,
        rank: int | None = None,
        peer_timeout: float = 60,
    ) -> "PjrtBackend":
        """Return a backend on the XLA CPU client that is built into jaxlib."""
        count = check_device_count(device_count)
        cluster = join_job(coordinator, process_count, rank, peer_timeout)
        return cls("cpu", Client.for_cpu(count, cluster), passes)

    def put_array(self, array: Array, device: Device, may_share: bool) -> Any:
        return self._client.put(array, device.id, may_share)

    def compile_module(self, module: Module, options: CompileOptions) -> Executable:
        for type in module.types:
            if max(type.size, *type.dims, 0) > _MOST_ELEMENTS:
                raise UnsupportedError(f"{type} is too large for XLA; the limit is 2**34 elements")
        for target in _custom_call_targets(module):
            if re.fullmatch(r"xla_\w*python_\w*callback", target):  # XLA would crash on it
                raise UnsupportedError(
                    f"{module.name} calls a Python callback of the process that exported it"
                )
            if target.startswith("lapack_") and self._client.is_on_host:
                enable_lapack()
        return PjrtExecutable(self, module, options, self._client)


def _custom_call_targets(module: Module) -> set[str]:
    ops = module.walk() if "stablehlo.custom_call" in module.op_names else ()
    return {
        str(op.attributes["call_target_name"]) for op in ops if op.name == "stablehlo.custom_call"
    }
