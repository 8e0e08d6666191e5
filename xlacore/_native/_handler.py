"""The handler in `handler.ll`, and the table in which it finds a kernel's code by its key."""

import ctypes
import functools
import importlib.resources

from xlacore._native._llvm import Library, Processor, compile_object, load_object

MACHINE_CODE = "xlacore.machine_code."
"""How the target of a call begins. Its first attribute is the key of its kernel."""

_FOR_XLA = ("instantiate", "execute", "type_id", "type_info")


class Entry(ctypes.Structure):
    """A row of the table. `users` counts the calls in executables that XLA has not yet freed."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in ("next", "key", "users", "function", "tasks", "workers", "scratch_bytes")
    )


@functools.cache
def _handler() -> Library:
    assembly = importlib.resources.files(__package__).joinpath("handler.ll").read_text()
    pause = "pause" if Processor.host().triple.startswith("x86") else "nop"
    code = compile_object(assembly.replace("$pause", pause))
    return load_object(code, (*_FOR_XLA, "add_entry"))


def handler_addresses() -> dict[str, int]:
    return {name: _handler().address(name) for name in _FOR_XLA}


def new_entry(key: int) -> Entry:
    """Add a row, in memory that is never freed, since XLA's threads read it with no lock."""
    add = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int64)(_handler().address("add_entry"))
    if not (address := add(key)):
        raise MemoryError
    return Entry.from_address(address)
