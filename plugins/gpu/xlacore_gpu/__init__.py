"""The ``gpu`` backend: XLA's CUDA plugin, with CuPy for arrays in device memory."""

from collections.abc import Mapping
from typing import Any

import xlacore
from xlacore_gpu._start import start

__all__: list[str] = []


@xlacore.hookimpl
def xlacore_api_version() -> int:
    return 1


@xlacore.hookimpl
def xlacore_create_backend(options: Mapping[str, Any]) -> xlacore.Backend:
    return start(**options)
