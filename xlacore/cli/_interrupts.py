"""Ending a command on Ctrl-C, whatever it is doing."""

import contextlib
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from typing import NoReturn

INTERRUPTED = 130

_SECONDS_TO_CLEAN_UP = 1


@contextlib.contextmanager
def exiting_on_ctrl_c() -> Iterator[None]:
    """Let Ctrl-C unwind the command and then exit, without the unwinding if XLA is in the way."""
    is_ours = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not is_ours or threading.current_thread() is not threading.main_thread():
        yield
        return
    was_interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal was_interrupted
        if not was_interrupted:  # a second Ctrl-C would cut the cleaning up short
            was_interrupted = True
            raise KeyboardInterrupt

    # Python runs `interrupt` only between calls, but writes to this socket at once.
    signals, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    threading.Thread(target=_watch, args=(signals,), name="xlacore-ctrl-c", daemon=True).start()
    earlier_wakeup = signal.set_wakeup_fd(wakeup.fileno())
    try:
        signal.signal(signal.SIGINT, interrupt)
        yield
    finally:
        # Also when a library swallowed the KeyboardInterrupt, or made another error of it.
        if was_interrupted:
            _exit_now()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.set_wakeup_fd(earlier_wakeup)
        wakeup.close()


def _watch(signals: socket.socket) -> None:
    with signals:
        while numbers := signals.recv(64):
            if signal.SIGINT in numbers:
                time.sleep(_SECONDS_TO_CLEAN_UP)
                os._exit(INTERRUPTED)


def _exit_now() -> NoReturn:
    """Skip Python's shutdown, which would wait for runs that may never end."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()
    os._exit(INTERRUPTED)
