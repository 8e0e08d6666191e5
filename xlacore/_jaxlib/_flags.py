"""Flags that XLA takes from the environment alone, and only the first time that it looks."""

import math
import os
import threading

from xlacore._jaxlib._loader import core

_VARIABLE = "XLA_FLAGS"
_WEEK = 7 * 24 * 3600

_lock = threading.Lock()
_were_read = False


def read_flags(peer_timeout: float | None = None) -> None:
    """Have XLA read its flags now, with our defaults before the user's own."""
    global _were_read
    # By itself, XLA aborts the process when a device is a minute late for a collective.
    defaults = [f"--xla_cpu_collective_call_terminate_timeout_seconds={_WEEK}"]
    if peer_timeout is not None:
        seconds = min(math.ceil(peer_timeout), _WEEK) or 1
        defaults.append(f"--xla_cpu_collective_timeout_seconds={seconds}")
    with _lock:
        own = os.environ.get(_VARIABLE)
        if _were_read or (own and not own.lstrip().startswith("-")):  # the name of a file of flags
            return
        _were_read = True
        os.environ[_VARIABLE] = " ".join([*defaults, own or ""])
        try:
            core.CompileOptions().executable_build_options.debug_options  # noqa: B018
        finally:
            if own is None:
                del os.environ[_VARIABLE]
            else:
                os.environ[_VARIABLE] = own
