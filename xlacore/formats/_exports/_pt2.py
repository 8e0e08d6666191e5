"""Telling PyTorch's exports, which `xlacore.torch` reads, without importing PyTorch."""

import importlib
import re
import sys
from pathlib import Path

from xlacore._support import LoadError, XlaTypeError, describe
from xlacore.formats._detect import PT2_START
from xlacore.formats._exports._source import Source


def open_pytorch(given: object, name: str, entry: str | None, has_s64: bool) -> Source | None:
    """Return the source for a ``.pt2`` file, its bytes or an ``ExportedProgram``, else None."""
    is_program = isinstance(given, getattr(sys.modules.get("torch.export"), "ExportedProgram", ()))
    if isinstance(given, getattr(sys.modules.get("torch.nn"), "Module", ())):
        raise XlaTypeError(
            f"{type(given).__name__} is a module of PyTorch's; give torch.export.export(module, "
            'arguments), or run it with torch.compile(module, backend="xlacore")'
        )
    if not is_program and not _is_pt2(given):
        return None
    try:
        reader = importlib.import_module("xlacore.torch")
    except ImportError as error:
        raise LoadError(
            f"{name} is PyTorch's export, so loading it needs PyTorch 2.13 ({describe(error)}); a "
            "file from Model.save runs without it"
        ) from None
    source: Source = (
        reader.from_program(given, has_s64)
        if is_program
        else reader.read_pt2(given, name, entry, has_s64)
    )
    return source


def _is_pt2(given: object) -> bool:
    if isinstance(given, Path):
        try:
            if not given.is_file():  # reading from a pipe would use it up
                return False
            with given.open("rb") as stream:
                return given.suffix == ".pt2" or _is_pt2(stream.read(512))
        except OSError:  # which the other readers report
            return False
    return isinstance(given, bytes) and bool(re.match(PT2_START, given, re.DOTALL))
