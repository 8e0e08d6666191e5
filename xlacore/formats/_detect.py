"""Telling the format of a program from its content."""

import codecs
import re

from xlacore.ir._errors import LoadError

MLIR_MAGIC = b"ML\xefR"

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it starts with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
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
_CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_HLO_START = re.compile(r"(?:\s|//[^\n]*+|/\*.*?\*/)*+(?:HloModule|ENTRY)\b", re.DOTALL)


def as_text(data: bytes) -> str | None:
    """Decode `data` if it is text, in whichever encoding an editor or a shell left it."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return data.decode(encoding, "replace")
    head = data[:64]
    for zeros, encoding in ((head[1::2], "utf-16-le"), (head[0::2], "utf-16-be")):
        if len(head) > 8 and not any(zeros) and any(head):
            return data.decode(encoding, "replace")
    if data.startswith(MLIR_MAGIC) or _CONTROL_BYTES.search(data, 0, 4096):
        return None
    return data.decode("utf-8", "replace")


def refuse_other_kinds(data: bytes, name: str) -> None:
    for pattern, kind in _OTHER_KINDS:
        if re.match(pattern, data, re.DOTALL):
            raise LoadError(f"{name} is not a StableHLO or HLO program: it is {kind}")


def is_hlo_text(text: str) -> bool:
    return bool(_HLO_START.match(text) or re.search(r"^ENTRY\b", text, re.MULTILINE))


def is_portable_artifact(bytecode: bytes) -> bool:
    return b"StableHLO_v" in bytecode[:32]
