"""Arrays in ``.npy``, ``.npz``, safetensors and JSON files. Nothing is pickled or unpickled."""

import collections
import io
import json
import os
import re
import tempfile
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xlacore._support import (
    ArgumentError,
    LoadError,
    abridge,
    check_writable,
    read_file,
    read_start,
    replacing,
)
from xlacore.formats._mapped import aligned_copy
from xlacore.formats._safetensors import (
    checkpoint_files,
    is_safetensors,
    is_shard_index,
    read_indexed_shards,
    read_safetensors,
    read_shards,
)
from xlacore.ir import BY_DTYPE, BY_NAME, Array, DType, is_numpy_dtype

_E5M2 = BY_NAME["f8e5m2"].dtype
_ANY_BYTE = np.dtype([("raw", "V1")])
"""For a file that NumPy wrote from plain bytes, and not from a type of ml_dtypes."""


class StoredArrays(NamedTuple):
    source: str
    """What messages call the file."""
    by_name: Mapping[str, Any]
    """An array without a name is called ``arr_0``, ``arr_1``, ..., as NumPy does."""
    is_ordered: bool = False
    """Whether they come in the order in which they were saved."""
    tied: Mapping[str, str] = {}
    """Further names of arrays that are stored once, each with the name in `by_name`."""
    result_paths: Sequence[str] = ()
    """For a file from `write_arrays`, what each array was, such as ``result[0]['w']``."""


def read_arrays(path: Path) -> StoredArrays:
    """Read a file of arrays, or the folder of a safetensors checkpoint."""
    source = str(path)
    try:
        files = checkpoint_files(path) if os.path.isdir(path) else [path]  # noqa: PTH112
        if len(files) > 1:
            return _by_name(source, *read_shards(files))
        # Checkpoints are read array by array, so that none is in memory twice.
        if is_safetensors(start := read_start(files[0])):
            return _by_name(source, *read_safetensors(files[0]))
        if start.startswith(b"PK"):
            return _read_npz(files[0], source)
        data = read_file(files[0])
        if is_safetensors(data) or data.startswith(b"PK"):  # from a pipe
            with tempfile.TemporaryDirectory() as folder:
                (copy := Path(folder, "arrays")).write_bytes(data)
                return read_arrays(copy)._replace(source=source)
        if data.startswith(b"\x93NUMPY"):
            return StoredArrays(source, {"arr_0": _read_npy(data)}, is_ordered=True)
        if re.match(rb"\x80[\x02-\x05]", data):
            raise ValueError("it is a pickle; save the arrays as .npz or safetensors")
        if data.startswith(b"version https://git-lfs"):
            raise ValueError("it is a Git LFS pointer; fetch the file first")
        value = _parse_json_file(data, files[0])
        if is_shard_index(value):
            return _by_name(source, *read_indexed_shards(value, files[0].parent))
        return json_arrays(value, source)
    except LoadError:
        raise
    except Exception as error:  # NumPy lets through whatever zipfile, zlib or tokenize raise
        objects = "it holds Python objects; flatten a nested dict to names such as 'layer/w'"
        problem = objects if "allow_pickle" in str(error) else error
        raise LoadError(f"cannot read {path}: {problem}") from None


def _by_name(source: str, arrays: Mapping[str, Any], tied: Mapping[str, str]) -> StoredArrays:
    """For a format that keeps no order, which a single array does not need."""
    return StoredArrays(source, arrays, is_ordered=len(arrays) == 1, tied=tied)


def parse_json(text: str | bytes) -> Any:
    """Like `json.loads`, which would keep the last value of a repeated key in silence."""
    return json.loads(text, object_pairs_hook=_unique_keys)


def json_arrays(value: Any, source: str) -> StoredArrays:
    """Take an object for arrays by name, and any other value for one array."""
    is_object = isinstance(value, dict)
    arrays = _unique_keys(list(_json_leaves(value, ()))) if is_object else {"arr_0": value}
    for name, array in arrays.items():
        _check_numbers(array, f"{name!r} of {source}" if is_object else source)
    return _by_name(source, arrays, {})


def _check_numbers(value: Any, what: str) -> None:
    if isinstance(value, list):
        for item in value:
            _check_numbers(item, what)
    elif not isinstance(value, int | float):
        raise LoadError(f"{what} must hold booleans or numbers, not {json.dumps(value):.60}")


def _parse_json_file(data: bytes, path: Path) -> Any:
    try:
        return parse_json(data)
    except (ValueError, RecursionError) as error:
        if path.suffix.lower() == ".json":
            raise ValueError(f"it is not valid JSON: {error}") from None
        raise ValueError(
            "it is not an .npy or .npz file, nor safetensors or JSON, or it is truncated"
        ) from None


def _json_leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _json_leaves(child, (*path, str(key)))
    else:
        yield "/".join(path), value


def _unique_keys(items: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    counts = collections.Counter(name for name, _ in items)
    if repeated := abridge(repr(name) for name, count in counts.items() if count > 1):
        raise ValueError(f"it has {repeated} more than once")
    return dict(items)


def _read_npz(path: Path, source: str) -> StoredArrays:
    with zipfile.ZipFile(path) as archive:
        members = archive.namelist()
        if any(name.endswith("/data.pkl") for name in members):
            raise ValueError("it is a pickle from torch.save; save the weights as safetensors")
        arrays = [
            (name.removesuffix(".npy"), aligned_copy(_read_npy(archive.read(name))))
            for name in members
        ]
        paths = [member.comment.decode(errors="replace") for member in archive.infolist()]
    return StoredArrays(source, _unique_keys(arrays), is_ordered=True, result_paths=paths)


def _read_npy(data: bytes) -> Array:
    # ml_dtypes describes float8_e5m2 in a way that NumPy writes but cannot read.
    if is_e5m2 := b"'descr': '<f1'" in data[:32]:
        data = data.replace(b"'descr': '<f1'", b"'descr': '|V1'", 1)
    array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    if b"'descr': '|V1'" in data[:32]:
        return array.view(_E5M2 if is_e5m2 else _ANY_BYTE)
    if b"'descr': '>V2'" in data[:32]:  # NumPy gives raw bytes no byte order
        return array.view(np.uint16).byteswap().view(array.dtype)
    return array


def restore_dtype(array: Array, dtype: DType, what: str) -> Array:
    """Read the raw bytes that NumPy saves for bf16, f8 and the like as `dtype`.

    They are refused if anything in the file shows that they had another type.
    """
    if array.dtype.type is not np.void:
        return array
    for element in BY_DTYPE.values():
        if array.dtype.names and array.dtype == _stored_as(element.dtype):
            return array.view(element.dtype)
    if array.dtype.names and array.dtype != _ANY_BYTE:
        return array
    bits = BY_DTYPE[dtype].bits
    if (
        is_numpy_dtype(dtype)
        or array.itemsize != dtype.itemsize
        or (dtype == _E5M2 and array.dtype != _ANY_BYTE)  # NumPy saves that one otherwise
        or (bits < 8 and (array.view(np.uint8) >> bits).any())
    ):
        raise ArgumentError(
            f"{what} must be {dtype}, but holds raw {array.itemsize}-byte elements of another "
            f"type, such as bf16 or an f8; convert it with .astype('{dtype}') before saving"
        )
    if dtype.itemsize == 1:
        # It names no array, so that Python shows it once for a file of many.
        message = (
            f"raw bytes are read as {dtype}, but np.save does not record which one-byte type they "
            f"had; use safetensors, or name the type by saving x.view([(x.dtype.name, 'V1')])"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return array.view(dtype)


def write_arrays(path: Path, arrays: Sequence[Array], result_paths: Sequence[str] = ()) -> None:
    """Write ``arr_0``, ``arr_1``, ... to an ``.npz`` file, or one array to an ``.npy`` file."""
    check_array_file(path, len(arrays))
    stored = [array.view(_stored_as(array.dtype)) for array in arrays]
    with replacing(path) as stream:
        if path.suffix.lower() == ".npy":
            np.save(stream, stored[0])
            return
        with zipfile.ZipFile(stream, "w") as archive:
            for index, array in enumerate(stored):
                member = zipfile.ZipInfo(f"arr_{index}.npy")
                member.comment = "".join(result_paths[index : index + 1]).encode()  # NumPy skips it
                with archive.open(member, "w", force_zip64=True) as content:
                    np.save(content, array)


def check_array_file(path: Path, count: int) -> None:
    check_writable(path)
    if path.suffix.lower() not in ("", ".npy", ".npz"):
        raise ArgumentError(f"arrays go to an .npy or .npz file, not to {path.name}")
    if path.suffix.lower() == ".npy" and count != 1:
        raise ArgumentError(f"an .npy file holds one array, and there are {count}; write .npz")


def _stored_as(dtype: DType) -> DType:
    """Many types have one byte, so the file names theirs as the only field of a record."""
    if is_numpy_dtype(dtype):
        return dtype
    return np.dtype([(dtype.name, "V1")] if dtype.itemsize == 1 else f"V{dtype.itemsize}")
