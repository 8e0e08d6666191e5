"""Reading a program in any format."""

import dataclasses
from typing import Any

from xlacore._jaxlib import _mlir
from xlacore.formats import _converting, _detect, _text
from xlacore.formats._detect import MLIR_MAGIC
from xlacore.formats._importer import import_module
from xlacore.formats._reader_process import Reader, read_apart
from xlacore.ir._errors import LoadError, ShapeError, UnsupportedError
from xlacore.ir._graph import Module
from xlacore.ir._shape import ProgramShape, Shape, leaf_types, shape_tree
from xlacore.ir._signature import with_layouts

Parsed = tuple[Any, ProgramShape | None]
"""An MLIR module, and the signature that HLO stated."""


def read_program(source: str | bytes, name: str, entry: str | None = None) -> Module:
    """Read `source`, which error messages and op locations will call `name`."""
    # Each form of a large program is let go as soon as the next one is made.
    encoding: str | None = "utf-8-sig"
    if isinstance(source, str):
        source = source.encode(errors="replace")
    else:
        _detect.refuse_other_kinds(source, name)
        encoding = _text.encoding_of(source)
    if encoding:
        source = _text.as_utf8(source, encoding)
    with _mlir.reraise_as(LoadError, f"cannot read {name}"):
        parsed, signature = (_parse_text if encoding else _parse_binary)(source, name)
        del source
        module = _import(parsed, name, entry)
        return _with_signature(module, signature, name) if entry in (None, "main") else module


def read_intact_artifact(artifact: bytes, name: str) -> Module:
    """Read a portable artifact that a checksum vouches for, without starting a process."""
    with _mlir.reraise_as(LoadError, f"cannot read {name}"):
        return _import(_mlir.parse_portable(artifact), name, None)


def _parse_text(text: bytes, name: str) -> Parsed:
    if not text or text.isspace():
        raise LoadError(f"{name} is empty")
    left_open = _text.count_open_brackets(text, name)
    try:
        if _detect.is_hlo_text(text):
            _text.refuse_elided_hlo(text, name)
            return _parse_apart(_converting.from_hlo_text, text, name)
        if _text.may_crash_mlir(text):
            return _parse_apart(_converting.from_mlir_text, text, name)
        return _converting.parse_mlir(text, name), None
    except LoadError as error:
        if left_open > 0:
            raise LoadError(f"{error}\na bracket is never closed; is the text truncated?") from None
        raise


def _parse_binary(data: bytes, name: str) -> Parsed:
    reader = _converting.from_bytecode if data.startswith(MLIR_MAGIC) else _converting.from_proto
    return _parse_apart(reader, data, name)


def _parse_apart(reader: Reader[_converting.Converted], source: bytes, name: str) -> Parsed:
    bytecode, signature = read_apart(reader, source, name)
    return _mlir.parse(bytecode, name), signature


def _with_signature(module: Module, signature: ProgramShape | None, name: str) -> Module:
    if signature is None:
        return module
    parameters, result = signature.parameter_shapes(), signature.result_shape()
    stated = leaf_types(Shape.tuple_shape(parameters)), leaf_types(result)
    body = module.main.body
    if list(map(len, stated)) != [len(body.arguments), len(body.results)]:
        raise LoadError(f"{name}: the entry computation does not have the signature {signature}")
    nested = dataclasses.replace(
        module,
        argument_trees=tuple(map(shape_tree, parameters)),
        result_tree=shape_tree(result),
    )
    return with_layouts(nested, parameters, result)


def _import(parsed: Any, name: str, entry: str | None) -> Module:
    try:
        return import_module(parsed, name, entry)
    except (LoadError, ShapeError) as error:
        raise LoadError(f"{name}: {error}") from None
    except UnsupportedError as error:
        raise UnsupportedError(f"{name}: {error}") from None
