"""Telling the format of a program from its content."""

import re

from xlacore.ir._errors import LoadError

MLIR_MAGIC = b"ML\xefR"

_OTHER_KINDS = (
    (rb"\x93NUMPY", "a NumPy array"),
    (rb"PK\x03\x04", "a zip archive, such as an .npz file or a PyTorch model"),
    (rb"\x80[\x02-\x05]", "a Python pickle"),
    (rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x3a]", "an ONNX model"),
    (rb"\x1f\x8b", "gzip-compressed; unpack it first"),
    (rb"\x89HDF", "an HDF5 file"),
    (rb"....TFL3", "a TensorFlow Lite model"),
    (rb"version https://git-lfs", "a Git LFS pointer; fetch the file first"),
)
_HLO_START = re.compile(rb"(?:\s|//[^\n]*+|/\*.*?\*/)*+(?:HloModule|ENTRY)\b", re.DOTALL)


def refuse_other_kinds(data: bytes, name: str) -> None:
    for pattern, kind in _OTHER_KINDS:
        if re.match(pattern, data, re.DOTALL):
            raise LoadError(f"{name} is not a StableHLO or HLO program: it is {kind}")


def is_hlo_text(text: bytes) -> bool:
    return bool(_HLO_START.match(text) or b"\nENTRY " in text)


def is_portable_artifact(data: bytes) -> bool:
    return data.startswith(MLIR_MAGIC) and b"StableHLO_v" in data[:32]
