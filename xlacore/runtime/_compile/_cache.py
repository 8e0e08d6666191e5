"""A folder of entries that outlive the process: compiled code, and what autotuning chose.

An entry is a checksum and its data. Whatever goes wrong with one, the answer is a miss.
"""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import hashlib
import os
import re
import stat
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

from xlacore._support import ArgumentError, write_atomically

SWITCH_VARIABLE = "XLACORE_CACHE"
FOLDER_VARIABLE = "XLACORE_CACHE_DIR"
SIZE_VARIABLE = "XLACORE_CACHE_MB"

_SWITCH = {"on": True, "1": True, "true": True, "off": False, "0": False, "false": False}
_DEFAULT_MEGABYTES = 1000
MAX_ENTRIES = 2000
_SHARE_KEPT_FREE = 0.05
"""Listing a full cache takes as long as a small compilation, so one listing serves many writes."""
_SECONDS_FOR_A_WRITE = 3600
_OWN_FILE = re.compile(r"[0-9a-f]{64}\.entry|\.[0-9a-f]{32}\.draft")
_CHECKSUM_SIZE = hashlib.sha256().digest_size

_shares_written: dict[Cache, float] = {}
"""How much of each cache this process has filled since it last listed it."""
_is_bypassed = contextvars.ContextVar("is_bypassed", default=False)


@contextlib.contextmanager
def bypassed() -> Iterator[None]:
    """Have `Cache.open` find no cache meanwhile, in this thread."""
    token = _is_bypassed.set(True)
    try:
        yield
    finally:
        _is_bypassed.reset(token)


def is_enabled() -> bool:
    setting = os.environ.get(SWITCH_VARIABLE) or "on"
    if setting.lower() not in _SWITCH:
        raise ArgumentError(f"{SWITCH_VARIABLE} must be on or off, not {setting!r}")
    return _SWITCH[setting.lower()]


def key_of(*parts: object) -> str:
    """Return the name of the entry for `parts`, whose ``repr`` must say all about them."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


@dataclasses.dataclass(frozen=True)
class Cache:
    folder: Path
    max_bytes: int

    @staticmethod
    def configured() -> Cache:
        if not (root := os.environ.get(FOLDER_VARIABLE)):
            import platformdirs  # slow to import, and often not needed

            root = platformdirs.user_cache_dir("xlacore", appauthor=False)
        size = os.environ.get(SIZE_VARIABLE) or str(_DEFAULT_MEGABYTES)
        if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]*)?", size):
            raise ArgumentError(f"{SIZE_VARIABLE} must be a number of megabytes, not {size!r}")
        # A folder of our own can be private, whoever else uses the one that was named.
        folder = Path(os.path.expanduser(root), "executables")  # noqa: PTH111 (never raises)
        return Cache(folder, int(float(size) * 1e6))

    @staticmethod
    def open(creates: bool = True) -> Cache | None:
        """Return the cache, or None if it is off, unusable, or absent and not to be created."""
        if not is_enabled() or _is_bypassed.get():
            return None
        cache = Cache.configured()
        if not creates and not os.path.isdir(cache.folder):  # noqa: PTH112 (never raises)
            return None
        try:
            cache.folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            cache.folder.mkdir(0o700, exist_ok=True)
            problem = "" if _is_private(cache.folder.stat()) else "other users can write to it"
        except OSError as error:
            if not os.environ.get(FOLDER_VARIABLE):  # such as a service that has no home
                return None
            problem = error.strerror or str(error)
        if problem:
            message = f"the compile cache {cache.folder} is not used: {problem}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        return None if problem else cache

    def read(self, key: str) -> bytes | None:
        path = self.folder / f"{key}.entry"
        try:
            status = path.lstat()
            is_ours = stat.S_ISREG(status.st_mode) and _is_private(status)
            if not is_ours or status.st_size > self.max_bytes:
                return None
            with path.open("rb") as stream:
                checksum, data = stream.read(_CHECKSUM_SIZE), stream.read()
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # the entries used longest ago go first
        return data if checksum == _checksum(key, data) else None

    def write(self, key: str, data: bytes) -> None:
        if _CHECKSUM_SIZE + len(data) > self.max_bytes:
            return
        with contextlib.suppress(OSError):
            with write_atomically(self.folder / f"{key}.entry", 0o600) as stream:
                stream.writelines([_checksum(key, data), data])
            share = max(1 / MAX_ENTRIES, (_CHECKSUM_SIZE + len(data)) / self.max_bytes)
            _shares_written[self] = _shares_written.get(self, _SHARE_KEPT_FREE) + share
            if _shares_written[self] > _SHARE_KEPT_FREE:
                _shares_written[self] = 0
                self._trim()

    def files(self) -> dict[str, os.stat_result]:
        """Return the entries and the unfinished writes by name, the latest used first."""
        found = {}
        with contextlib.suppress(FileNotFoundError), os.scandir(self.folder) as listing:
            for file in listing:
                with contextlib.suppress(FileNotFoundError):  # another process removed it
                    if _OWN_FILE.fullmatch(file.name) and not file.is_dir():
                        found[file.name] = file.stat(follow_symlinks=False)
        return dict(sorted(found.items(), key=lambda item: -item[1].st_mtime_ns))

    def clear(self) -> None:
        for name in self.files():
            (self.folder / name).unlink(missing_ok=True)

    def _trim(self) -> None:
        count = size = 0
        for name, status in self.files().items():
            if name.endswith(".draft"):  # left by a process that was killed, if it is old
                goes = time.time() - status.st_mtime > _SECONDS_FOR_A_WRITE
            else:
                count, size = count + 1, size + status.st_size
                share = max(count / MAX_ENTRIES, size / self.max_bytes)
                goes = count > 1 and share > 1 - _SHARE_KEPT_FREE
            if goes:
                (self.folder / name).unlink(missing_ok=True)


def _checksum(key: str, data: bytes) -> bytes:
    """It covers the key, so that an entry under another's name counts as damaged."""
    digest = hashlib.sha256(key.encode())
    digest.update(data)
    return digest.digest()


def _is_private(status: os.stat_result) -> bool:
    """An entry is code that will run, so nobody else may have had a hand in it."""
    if not hasattr(os, "geteuid"):  # Windows keeps a user's folders private in its own way
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
