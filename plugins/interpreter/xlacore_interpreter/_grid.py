"""Simulating a grid of devices, with a thread for each that meets the others at collectives."""

from __future__ import annotations

import collections
import contextvars
import dataclasses
import functools
import threading
from collections.abc import Callable, Sequence

import numpy as np

import xlacore
from xlacore import ir
from xlacore_interpreter._evaluators import Array, Ints

Program = Callable[[Sequence[Array]], list[Array]]
Route = tuple[int, int, int]
"""A channel, a source and a target."""

_SECONDS_BETWEEN_WAKINGS = 0.1  # outside the main thread, Ctrl-C does not end a wait

_current: contextvars.ContextVar[Process] = contextvars.ContextVar("process")


def current_process() -> Process:
    return _current.get()


class _Cancelled(Exception):
    """Ends a process because another has failed."""


@dataclasses.dataclass(slots=True)
class Process:
    """One device's part in one run."""

    grid: Grid
    position: int

    @property
    def device(self) -> xlacore.Device:
        return self.grid.devices[self.position]

    @property
    def replica_and_partition(self) -> tuple[int, int]:
        return divmod(self.position, self.grid.options.num_partitions)

    def check_not_cancelled(self) -> None:
        if self.grid.is_cancelled:
            raise _Cancelled
        xlacore.check_interrupted()

    def groups(self, op: ir.Operation) -> list[Ints]:
        options = self.grid.options
        return ir.process_groups(op, options.num_replicas, options.num_partitions)

    def exchange(
        self, op: ir.Operation, group: Ints, mine: Sequence[Array]
    ) -> list[Sequence[Array]]:
        """Wait for the whole group to reach `op`, and return the operands of each member."""
        return self.grid.exchange(self.position, _Arrival(op, group, mine))


@dataclasses.dataclass
class _Arrival:
    op: ir.Operation
    group: Ints
    operands: Sequence[Array]
    everyone: list[Sequence[Array]] | None = None

    def matches(self, other: _Arrival | None) -> bool:
        return other is not None and self._purpose() == other._purpose()

    def _purpose(self) -> object:
        reducer = [op.name for region in self.op.regions for op in region.walk()]
        types = [operand.type for operand in self.op.operands]
        return self.op.name, self.group, dict(self.op.attributes), types, reducer


class Grid:
    def __init__(self, devices: Sequence[xlacore.Device], options: xlacore.CompileOptions) -> None:
        self.devices, self.options = devices, options
        self.is_cancelled = False
        # Entered directly, since Ctrl-C inside a Condition's `__enter__` would leave it locked.
        self._lock = threading.RLock()
        self._waiting: dict[int, _Arrival] = {}
        self._mail: dict[Route, collections.deque[Sequence[Array]]]
        self._mail = collections.defaultdict(collections.deque)
        self._results: dict[int, list[Array]] = {}
        self._errors: dict[int, BaseException] = {}

    @functools.cached_property
    def _changed(self) -> threading.Condition:
        """A run on one device needs none. It is first asked for with the lock held."""
        return threading.Condition(self._lock)

    def run(self, program: Program, arguments: Sequence[Sequence[Array]]) -> list[list[Array]]:
        if len(arguments) == 1:
            return [self._run_process(0, program, arguments[0])]
        with self._lock:
            try:
                for position, own in enumerate(arguments):
                    work = position, program, own
                    threading.Thread(target=self._serve, args=work, daemon=True).start()
                # Deciding only when none can go on makes the outcome independent of timing.
                while not self._changed.wait_for(self._is_at_rest, _SECONDS_BETWEEN_WAKINGS):
                    xlacore.check_interrupted()
            finally:
                self.is_cancelled = True
                self._changed.notify_all()
            if self._errors:
                raise self._errors[min(self._errors)]
            if self._waiting:
                raise xlacore.ExecutionError(f"the collectives do not match: {self._standstill()}")
        return [self._results[position] for position in range(len(arguments))]

    def exchange(self, position: int, arrival: _Arrival) -> list[Sequence[Array]]:
        with self._lock:
            self._waiting[position] = arrival
            if all(arrival.matches(self._waiting.get(member)) for member in arrival.group):
                members = [self._waiting.pop(member) for member in arrival.group]
                for member in members:
                    member.everyone = [other.operands for other in members]
            return self._wait(position, arrival)

    def post(self, route: Route, arrays: Sequence[Array]) -> None:
        with self._lock:
            self._mail[route].append(arrays)
            receiver = self._waiting.get(route[2])
            if receiver and receiver.group == route and receiver.op.name == "stablehlo.recv":
                self._waiting.pop(route[2]).everyone = []
                self._changed.notify_all()

    def collect(self, route: Route, op: ir.Operation) -> Sequence[Array]:
        with self._lock:
            if not self._mail[route]:
                if len(self.devices) == 1:
                    raise xlacore.ExecutionError(f"nothing was sent to {op!r} at {op.location}")
                self._wait(route[2], _Arrival(op, route, ()))
            return self._mail[route].popleft()

    def _wait(self, position: int, arrival: _Arrival) -> list[Sequence[Array]]:
        if arrival.everyone is None:
            self._waiting[position] = arrival
        self._changed.notify_all()
        self._changed.wait_for(lambda: arrival.everyone is not None or self.is_cancelled)
        if arrival.everyone is None:
            raise _Cancelled
        return arrival.everyone

    @np.errstate(all="ignore")
    def _run_process(self, position: int, program: Program, own: Sequence[Array]) -> list[Array]:
        token = _current.set(Process(self, position))
        try:
            return program(own)
        finally:
            _current.reset(token)

    def _serve(self, position: int, program: Program, own: Sequence[Array]) -> None:
        try:
            self._results[position] = self._run_process(position, program, own)
        except _Cancelled:
            pass
        except BaseException as error:
            self._errors[position] = error
        with self._lock:
            self._changed.notify_all()

    def _is_at_rest(self) -> bool:
        return len(self._waiting) + len(self._results) + len(self._errors) == len(self.devices)

    def _standstill(self) -> str:
        def state(position: int) -> str:
            arrival = self._waiting.get(position)
            return (
                f"waits in {arrival.op!r} at {arrival.op.location}" if arrival else "has finished"
            )

        return "; ".join(f"{device} {state(i)}" for i, device in enumerate(self.devices))
