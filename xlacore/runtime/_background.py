"""Runs that go on after `Execute` returns, so that its caller can feed them."""

import atexit
import concurrent.futures
import threading
from collections.abc import Callable, Sequence
from typing import Any

from xlacore.runtime._device import Device

Handles = list[list[Any]]
Run = concurrent.futures.Future[Handles]

_SECONDS_TO_FINISH_AT_EXIT = 10

_lock = threading.Lock()
_latest: dict[Device, Run] = {}


def submit(devices: Sequence[Device], work: Callable[[], Handles]) -> Run:
    """Start `work` once the background runs already submitted to `devices` have ended."""
    run: Run = Run()

    def serve(earlier: list[Run]) -> None:
        concurrent.futures.wait(earlier)
        earlier.clear()
        try:
            run.set_result(work())
        except BaseException as error:
            for device in devices:
                device.feeds._note_failure(error)
            run.set_exception(error)
        with _lock:
            for device in devices:
                if _latest.get(device) is run:
                    del _latest[device]

    with _lock:
        earlier = [_latest[device] for device in devices if device in _latest]
        for device in devices:
            _latest[device] = run
            device.feeds._note_failure(None)
    threading.Thread(target=serve, args=(earlier,), name="xlacore-run", daemon=True).start()
    return run


def after_runs(devices: Sequence[Device], action: Callable[[], None]) -> None:
    """Do `action` now, or when the background runs submitted to `devices` have ended."""
    with _lock:
        waiting = [_latest[device] for device in devices if device in _latest]

    def proceed(_: object = None) -> None:
        if waiting:
            waiting.pop().add_done_callback(proceed)
        else:
            action()

    proceed()


@atexit.register
def _finish() -> None:
    # XLA aborts if Python shuts down under a callback, so end those that wait for an infeed.
    with _lock:
        unfinished = dict(_latest)
    for device in unfinished:
        device.feeds._close()
    concurrent.futures.wait(unfinished.values(), _SECONDS_TO_FINISH_AT_EXIT)
