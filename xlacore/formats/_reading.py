"""Reading a program in any format."""

import dataclasses
import re
from typing import Any

from xlacore._jaxlib import _hlo, _mlir
from xlacore.formats import _detect
from xlacore.formats._importer import import_module
from xlacore.ir._errors import LoadError, ShapeError, UnsupportedError
from xlacore.ir._graph import Module
from xlacore.ir._shape import Shape, shape_tree
from xlacore.ir._signature import with_layouts

_ELIDED_OR_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*+"|//[^\n]*+|(constant\(\s*\{\s*\.\.\.\s*\})')


def read_program(source: str | bytes, name: str, entry: str | None = None) -> Module:
    """Read `source`, which error messages and op locations will call `name`."""
    if isinstance(source, bytes):
        _detect.refuse_other_kinds(source, name)
        text = _detect.as_text(source)
        source = source if text is None else text
    with _mlir.reraise_as(LoadError, f"cannot read {name}"):
        if isinstance(source, str):
            return _read_text(source.lstrip("\ufeff").rstrip("\x1a\0"), name, entry)
        if not source.startswith(_detect.MLIR_MAGIC):
            return _read_proto(source, name, entry)
        if _detect.is_portable_artifact(source):
            return _import(_mlir.parse_portable(source), name, entry)
        return _import(_mlir.parse(source, name), name, entry)


def _read_text(text: str, name: str, entry: str | None) -> Module:
    if not text.strip():
        raise LoadError(f"{name} is empty")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not _detect.is_hlo_text(text):
        return _import(_mlir.parse(text, name), name, entry)
    for match in _ELIDED_OR_STRING.finditer(text):
        if match[1]:
            line = text.count("\n", 0, match.start()) + 1
            raise LoadError(
                f"{name}:{line}: a constant is elided as {{...}}, so its values are lost; "
                "dump the program again with --xla_dump_large_constants, or as a proto"
            )
    return _import_hlo(_hlo.text_to_proto(text), name, entry)


def _read_proto(data: bytes, name: str, entry: str | None) -> Module:
    # XLA's dumps wrap the module in an HloProto, and that in a snapshot, each as field 1.
    for _ in range(3):
        try:
            _hlo.proto_program_shape(data)
        except (RuntimeError, ValueError):
            data = _first_field(data)
        else:
            return _import_hlo(data, name, entry)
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


def _import_hlo(proto: bytes, name: str, entry: str | None) -> Module:
    module = _import(_hlo.proto_to_stablehlo(proto), name, entry, convert_mhlo=False)
    if entry not in (None, "main"):
        return module
    shape = _hlo.proto_program_shape(proto)
    parameters = shape.parameter_shapes()
    if Shape.tuple_shape(parameters).leaf_count() != len(module.argument_shapes):
        raise LoadError(f"{name}: the entry computation does not have the signature {shape}")
    nested = dataclasses.replace(
        module,
        argument_trees=tuple(map(shape_tree, parameters)),
        result_tree=shape_tree(shape.result_shape()),
    )
    return with_layouts(nested, parameters, shape.result_shape())


def _import(parsed: Any, name: str, entry: str | None, convert_mhlo: bool = True) -> Module:
    if convert_mhlo and _mlir.uses_mhlo(parsed):
        parsed = _mlir.mhlo_to_stablehlo(parsed)
    try:
        return import_module(parsed, name, entry)
    except (LoadError, ShapeError) as error:
        raise LoadError(f"{name}: {error}") from None
    except UnsupportedError as error:
        raise UnsupportedError(f"{name}: {error}") from None
