"""Compiling a module with XLA, and running the result."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from xlacore._jaxlib._client import Client, check_not_forked
from xlacore.ir._errors import ArgumentError, ExecutionError, UnsupportedError
from xlacore.ir._graph import Module
from xlacore.ir._groups import COLLECTIVE_OP_NAMES
from xlacore.ir._printer import to_stablehlo
from xlacore.ir._shape import leaf_type
from xlacore.ir._signature import with_layouts
from xlacore.passes._partitioning import is_sharded, partitions_as_replicas, with_shard_signature
from xlacore.pjrt._code_size import machine_code_size
from xlacore.pjrt._feeds import FeedCallbacks
from xlacore.runtime._backend import Backend
from xlacore.runtime._executable import Executable
from xlacore.runtime._inspection import HloModule, MemoryStats
from xlacore.runtime._options import CompileOptions


class PjrtExecutable(Executable):
    def __init__(
        self, backend: Backend, module: Module, options: CompileOptions, client: Client
    ) -> None:
        super().__init__(backend, module, options)
        # Drops "auto" and tiled layouts, which would be read as if they were row-major.
        shape = module.program_shape
        module = with_layouts(module, shape.parameter_shapes(), shape.result_shape())
        grid = self.device_assignment().device_ids
        ids = [id for row in grid for id in row]
        communicates = options.num_partitions > 1 or module.op_names & COLLECTIVE_OP_NAMES
        self._cluster = client.cluster if communicates else None
        self._feeds = None
        if self._has_feeds:
            self._feeds = FeedCallbacks({place: d for d, place in self._local.items()}, options)
            module = self._feeds.lower(module)
        partition = options.num_partitions > 1 and is_sharded(module)
        if partition and options.num_replicas > 1:  # XLA aborts here on a tiled result
            module = with_shard_signature(module)
        elif not partition and options.num_partitions > 1:
            module, grid = partitions_as_replicas(module), tuple((id,) for id in ids)
        self._loaded = client.compile(
            to_stablehlo(module, locations=True),
            grid,
            partition=partition,
            flags={**module.attributes.get("xlacore.cpu_flags", {}), **_flags(options)},
            callbacks=self._feeds.callbacks if self._feeds else (),
        )
        self._joiners = [client.joiner(leaf_type(s), ids) for s in self._signature.argument_shards]
        self._handlers = [client.joiner(leaf_type(s), ids) for s in self._signature.result_shards]

    def run_flat(self, arguments: list[list[Any]]) -> list[list[Any]]:
        check_not_forked()
        if self._is_single and not self._feeds:
            return [
                self._loaded.execute_sharded(arguments[0]).consume_with_handlers(self._handlers)
            ]
        if self._cluster and (departed := self._cluster.departed):
            self._check_peers(departed)
        shards = zip(*arguments, strict=True)
        joined = [join(list(own)) for join, own in zip(self._joiners, shards, strict=True)]
        if self._feeds is None:
            results = self._loaded.execute_sharded(joined).disassemble_into_single_device_arrays()
        else:
            with self._feeds.run():
                run = self._loaded.execute_sharded(joined, with_tokens=True)
                run.consume_token().block_until_ready()
                results = run.disassemble_into_single_device_arrays()
        return [[shards[index] for shards in results] for index in range(len(arguments))]

    def _check_peers(self, departed: Sequence[int]) -> None:
        devices, grid = self.backend.devices(), self.device_assignment().device_ids
        if gone := sorted(
            {devices[id].host_id for row in grid for id in row}.intersection(departed)
        ):
            raise ExecutionError(f"the processes of rank {gone} have left the job")

    def release(self) -> None:
        self._loaded = None

    def inspect_hlo(self) -> Sequence[HloModule]:
        return [HloModule(module.name, module.to_string()) for module in self._loaded.hlo_modules()]

    def inspect_cost(self) -> Mapping[str, float]:
        return dict(self._loaded.cost_analysis())

    def inspect_memory(self) -> MemoryStats:
        stats = self._loaded.get_compiled_memory_stats()
        return MemoryStats(**{name: getattr(stats, name) for name in MemoryStats.__annotations__})

    def inspect_code_size(self) -> int:
        reported = int(self._loaded.size_of_generated_code_in_bytes())
        return reported if reported > 0 else machine_code_size(self._loaded.serialize())


def _flags(options: CompileOptions) -> dict[str, Any]:
    flags = dict(options.xla_options)
    for name, value in flags.items():
        if not isinstance(name, str) or not isinstance(value, bool | int | float | str):
            raise ArgumentError(
                f"the XLA option {name!r} cannot be {value!r}; give a number or text"
            )
        if name.startswith("xla_cpu_collective_"):  # XLA would accept it and do nothing
            raise UnsupportedError(f"{name} holds for the whole process; set it in XLA_FLAGS")
    if options.xla_dump_to is not None:
        folder = Path(options.xla_dump_to).absolute()
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ArgumentError(f"cannot dump to {folder}: {error.strerror}") from None
        if not os.access(folder, os.W_OK):
            raise ArgumentError(f"cannot dump to {folder}: it is not writable")
        flags["xla_dump_to"] = str(folder)
    return flags
