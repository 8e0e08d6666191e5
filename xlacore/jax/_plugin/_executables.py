"""Running a backend's executable on JAX's arrays."""

import contextlib
import copy
import ctypes
import re
from collections.abc import Collection, Iterator, Sequence
from ctypes import POINTER, c_int
from typing import NamedTuple

import numpy as np

from xlacore._native import Callee
from xlacore._support import UnsupportedError
from xlacore.ir import TensorType
from xlacore.jax._plugin._buffers import buffers, hand_over, kind_of, type_code
from xlacore.jax._plugin._devices import devices
from xlacore.jax._plugin._errors import fallible, infallible
from xlacore.jax._plugin._records import Record, registry
from xlacore.jax._plugin._table import READY, Word, call_structure, native
from xlacore.runtime import Buffer, Executable

_TICKET = "xlacore program {}."

_Options = call_structure(
    sends=Word,
    receives=Word,
    send_count=Word,
    receive_count=Word,
    launch=c_int,
    kept=POINTER(Word),
    kept_count=Word,
)
_Execute = call_structure(
    executable=Word,
    options=POINTER(_Options),
    arguments=POINTER(POINTER(Word)),
    device_count=Word,
    argument_count=Word,
    results=POINTER(POINTER(Word)),
    events=POINTER(Word),
)
_Compile = call_structure(client=Word, program=Word, options=Word, size=Word, executable=Word)
_Destroy = call_structure(executable=Word)


class Program(NamedTuple):
    """An executable, and what JAX must know about its flat arguments and results."""

    executable: Executable
    result_types: Sequence[TensorType]
    """Those of one device's shards."""
    argument_shardings: Sequence[bytes]
    """Each is a serialised ``OpSharding``."""
    result_shardings: Sequence[bytes]
    argument_memories: Sequence[str]
    result_memories: Sequence[str]
    tokens: Collection[int]
    """The arguments for which JAX passes an empty array, and the executable takes a pred."""
    has_effects: bool


class _Loaded(Record):
    """It is both the loaded executable and its description."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.program, executable, types = program, program.executable, program.result_types
        self.devices = executable.local_devices()
        self.donated = executable._signature.donated
        self.is_tuple = executable._signature.result_tree is not None
        owners = [devices[device.id] for device in self.devices]
        places = list(zip(types, program.result_memories, strict=True))
        self.kinds = [[kind_of(t, own.memories[memory]) for t, memory in places] for own in owners]
        ids = [number for pair in executable.local_logical_device_ids() for number in pair]
        self.answer(
            Executable_Name=self.text(executable._signature.name),
            Executable_NumReplicas=executable.num_replicas(),
            Executable_NumPartitions=executable.num_partitions(),
            Executable_NumOutputs=len(types),
            Executable_SizeOfGeneratedCodeInBytes=0,
            Executable_OutputElementTypes=(self.array(map(type_code, types), c_int), len(types)),
            Executable_OutputDimensions=(
                len(types),
                self.array(size for type in types for size in type.dims),
                self.array(type.rank for type in types),
            ),
            Executable_ParameterMemoryKinds=self.texts(program.argument_memories),
            Executable_OutputMemoryKinds=self.texts(program.result_memories),
            Executable_ParameterShardings=self._shardings(program.argument_shardings),
            Executable_OutputShardings=self._shardings(program.result_shardings),
            LoadedExecutable_GetExecutable=self.address,
            LoadedExecutable_IsDeleted=False,
            LoadedExecutable_AddressableDevices=self.listing(owners),
            LoadedExecutable_AddressableDeviceLogicalIds=(self.array(ids, c_int), len(owners)),
            LoadedExecutable_GetDeviceAssignment=(0, 0, 0, native().address("nothing")),
        )

    def _shardings(self, shardings: Sequence[bytes]) -> tuple[int, int, int]:
        return self.texts(shardings) if shardings and len(self.devices) > 1 else (0, 0, 0)

    def run(self, arguments: list[list[Buffer]]) -> list[Buffer]:
        """Take a list of buffers for each device, and return a buffer for each."""
        program = self.program
        for index in program.tokens:
            for own, device in zip(arguments, self.devices, strict=True):
                own[index] = device.backend.buffer_from_pyval(np.True_, device)
        if len(arguments) == 1:
            made = [program.executable.Execute(arguments[0])]
        else:
            made = program.executable.ExecuteOnLocalDevices(arguments)
        if program.has_effects:  # JAX is told that they have happened when this returns
            for result in made:
                result.block_host_until_ready()
        return made

    def run_donating(self, call: ctypes.Structure, arguments: list[list[Buffer]]) -> list[Buffer]:
        """Like `run`, but spare what JAX wants kept, and tell it what is gone."""
        options = call.options[0]
        for index in options.kept[: options.kept_count]:
            for own in arguments if index in self.donated else ():
                own[index] = copy.deepcopy(own[index])
        try:
            return self.run(arguments)
        finally:
            for number in range(len(arguments)):
                row = call.arguments[number]
                for index in self.donated:
                    if (held := buffers[row[index]]).buffer._cell.gone:
                        held.is_deleted = True


_offered: dict[int, _Loaded] = {}
_loaded: dict[int, _Loaded] = registry()


@contextlib.contextmanager
def offered(program: Program) -> Iterator[str]:
    """Yield a ticket. A compilation with that among its options gives `program`.

    So the real work is done in the caller's thread, where errors keep their classes and Ctrl-C
    works, and with JAX's callbacks at hand.
    """
    loaded = _Loaded(program)
    try:
        _offered[loaded.address] = loaded
        yield _TICKET.format(loaded.address)
    finally:
        del _offered[loaded.address]


def _compile(address: int) -> None:
    call = _Compile.from_address(address)
    options = ctypes.string_at(call.options, call.size)
    ticket = re.search(_TICKET.format(r"(\d+)").encode(), options)
    if not ticket or not (loaded := _offered.get(int(ticket[1]))):
        raise UnsupportedError(
            "a device of xlacore takes programs from jax.jit, not from its client's own methods"
        )
    _loaded[loaded.address], call.executable = loaded, loaded.address


def _destroy(address: int) -> None:
    _loaded.pop(_Destroy.from_address(address).executable, None)


def _execute(address: int) -> None:
    """Every call of JAX's comes through here, so it has loops where comprehensions are slower."""
    call = _Execute.from_address(address)
    loaded = _loaded[call.executable]
    arguments: list[list[Buffer]] = []
    for number in range(call.device_count):
        arguments.append(own := [])
        for held in call.arguments[number][: call.argument_count]:
            own.append(buffers[held].buffer)
    made = loaded.run_donating(call, arguments) if loaded.donated else loaded.run(arguments)
    for number, result in enumerate(made):
        _deliver(call, number, result.destructure() if loaded.is_tuple else (result,), loaded)


def _abandon(address: int) -> None:
    """After Ctrl-C, give results that read as deleted. The user's code will not get to see them."""
    call = _Execute.from_address(address)
    loaded = _loaded[call.executable]
    nothing = loaded.devices[0].backend.make_tuple([])
    nothing.delete()
    for number, kinds in enumerate(loaded.kinds):
        _deliver(call, number, [nothing] * len(kinds), loaded)
        for result in call.results[number][: len(kinds)]:
            buffers[result].is_deleted = True


def _deliver(call: ctypes.Structure, number: int, flat: Sequence[Buffer], loaded: _Loaded) -> None:
    """Hand over the results of one device."""
    row, kinds = call.results[number], loaded.kinds[number]
    for index, result in enumerate(flat):
        row[index] = hand_over(result, kinds[index])
    if events := call.events:
        events[number] = READY


def executable_functions() -> dict[str, Callee]:
    return {
        "Client_Compile": fallible(_compile),
        "LoadedExecutable_Execute": fallible(_execute, if_interrupted=_abandon),
        "LoadedExecutable_Destroy": infallible(_destroy),
    }
