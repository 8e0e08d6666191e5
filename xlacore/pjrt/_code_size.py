"""Measuring machine code, for which XLA's CPU client reports 0."""

import re
import struct

_ELF64_LITTLE_ENDIAN = re.compile(rb"\x7fELF\x02\x01\x01")
_EXECUTABLE_SECTION = 0x4


def machine_code_size(serialized: bytes) -> int:
    """Add up the executable sections of the object files in a serialised executable.

    Returns -1 if it holds none that can be read, as when all its work is done by libraries.
    """
    total = 0
    for match in _ELF64_LITTLE_ENDIAN.finditer(serialized):
        try:
            table, entry_size, count = struct.unpack_from(
                "<Q10xHH", serialized, match.start() + 0x28
            )
            entries = (match.start() + table + index * entry_size for index in range(count))
            sections = [struct.unpack_from("<8xQ16xQ", serialized, entry) for entry in entries]
        except (struct.error, OverflowError):  # a constant that only looks like a header
            continue
        total += sum(size for flags, size in sections if flags & _EXECUTABLE_SECTION)
    return total or -1
