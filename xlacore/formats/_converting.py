"""Every format as verified MLIR bytecode. These functions run in the reader's own process."""

import re
from typing import Any, NamedTuple

from xlacore._jaxlib import _hlo, _mlir
from xlacore.formats import _detect
from xlacore.ir._errors import LoadError, UnsupportedError
from xlacore.ir._shape import ProgramShape


class Converted(NamedTuple):
    bytecode: bytes
    signature: ProgramShape | None = None
    """HLO's, whose tuples and layouts the bytecode lacks."""


def from_mlir_text(source: bytes, name: str) -> Converted:
    return Converted(_mlir.to_bytecode(parse_mlir(source, name)))


def from_bytecode(data: bytes, name: str) -> Converted:
    is_portable = _detect.is_portable_artifact(data)
    try:
        parsed = _mlir.parse_portable(data) if is_portable else parse_mlir(data, name)
    except UnsupportedError:
        raise
    except RuntimeError as error:
        kind = "a portable artifact" if is_portable else "MLIR bytecode"
        detail = str(error).removeprefix(f"{name}:0:0: ")
        raise LoadError(
            f"{name} is {kind}, but it is truncated, damaged or too new for this jaxlib: {detail}"
        ) from None
    return Converted(_mlir.to_bytecode(parsed))


def parse_mlir(source: bytes, name: str) -> Any:
    parsed = _mlir.parse(source, name)
    return _mlir.mhlo_to_stablehlo(parsed) if _mlir.uses_mhlo(parsed) else parsed


def from_hlo_text(text: bytes, name: str) -> Converted:
    return _from_module_proto(_hlo.text_to_proto(text, name), name)


def from_proto(data: bytes, name: str) -> Converted:
    # XLA's dumps wrap the module in an HloProto, and that in a snapshot, each as field 1.
    for _ in range(3):
        try:
            _hlo.check_proto(data)
        except (RuntimeError, ValueError):
            data = _first_field(data)
        else:
            return _from_module_proto(data, name)
    raise LoadError(
        f"{name} is none of StableHLO text, MLIR bytecode, a portable artifact, HLO text and "
        "an HloModuleProto, or it is truncated"
    )


def _first_field(message: bytes) -> bytes:
    header = re.match(rb"\x0a([\x80-\xff]{0,5}[\x00-\x7f])", message)
    if not header:
        return b""
    length = sum((byte & 127) << 7 * index for index, byte in enumerate(header[1]))
    return message[header.end() : header.end() + length]


def _from_module_proto(proto: bytes, name: str) -> Converted:
    with _mlir.reraise_as(LoadError, f"{name} is HLO, but it is invalid or truncated"):
        return Converted(_hlo.proto_to_bytecode(proto, name), _hlo.proto_program_shape(proto))
