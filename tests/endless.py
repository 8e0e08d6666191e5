"""Programs and backends that never finish, for the tests of Ctrl-C and of exit."""

import os
import sys
import threading
import time

import numpy as np

import xlacore as xc
from support import build

SMALL, LARGE = np.ones((2, 2), np.float32), np.ones((200, 200), np.float32)


class Flag:
    """Like an Event, which a Ctrl-C inside its `set` would leave locked."""

    is_set = False

    def set(self):
        self.is_set = True

    def clear(self):
        self.is_set = False

    def wait(self):
        while not self.is_set:
            time.sleep(0.001)


has_begun = Flag()
xc.register_custom_call_target("begin", lambda x: (has_begun.set(), x)[1])


def begin(b, x):
    return b.CustomCall("begin", [x], b.GetShape(x), has_side_effect=True)


def outfeed(b, x):
    b.Outfeed(x)
    return x


def spin(b, x):
    return b.Tanh(x @ x)


def loop(step, first=lambda b, x: x, x=SMALL):
    """No compiler can tell that it never ends, as it does on a negative sum."""

    def goes_on(b, x):
        return b.Reduce(x, 0, build(lambda b, x, y: x + y, "f32[]", "f32[]"), [0, 1]) > -1

    return build(lambda b, y: b.While(build(goes_on, x), build(step, x), first(b, y)), x)


def wait_until_blocked(thread):
    places = []
    while len(places) < 5 or len(set(places[-5:])) > 1:
        frame = sys._current_frames()[thread.ident]
        places.append((frame.f_code, frame.f_lasti))
        time.sleep(0.01)


def stuck_backend(**options):
    """Its compiler writes a byte to the pipe named by ``STUCK``, keeps that open, and hangs."""

    def hang(*_):
        os.write(os.open(os.environ["STUCK"], os.O_WRONLY), b".")
        threading.Event().wait()

    backend = xc.get_local_backend("interpreter", **options)
    backend.compile_module = hang
    return backend
