"""The backend, its buffers and its executables."""

import math
import os
import sys
import weakref
from typing import Any

import numpy as np

import xlacore
from xlacore import ir, passes
from xlacore_interpreter import _ops  # noqa: F401  (fills the table of evaluators)
from xlacore_interpreter._evaluators import EVALUATORS, Array
from xlacore_interpreter._grid import Grid
from xlacore_interpreter._lanes import LanePlanner
from xlacore_interpreter._plan import Planner

MAX_AXES = 64  # NumPy's limit
_MEMORY = (
    os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if os.name == "posix" else sys.maxsize
)


class InterpreterBuffer(xlacore.Buffer):
    """The handle is an array that nothing writes to."""

    def read_array(self) -> Array:
        return np.asarray(self.handle)


def expand_chlo(module: ir.Module) -> ir.Module:
    """Expand the CHLO ops that have no evaluator."""
    return passes.expand_chlo(module, keep=EVALUATORS)


class InterpreterBackend(xlacore.Backend):
    buffer_class = InterpreterBuffer
    passes = (passes.use_lapack, expand_chlo)
    supported_ops = frozenset(EVALUATORS)
    supported_options = ("num_replicas", "num_partitions")

    def __init__(self, device_count: int = 1) -> None:
        super().__init__("interpreter", device_count=device_count)
        self.borrowed: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()

    def put_array(self, array: Array, device: xlacore.Device, may_share: bool) -> Array:
        if not may_share:
            return np.array(array, order="C")
        view = array.view()
        self.borrowed[id(view)] = view
        return view

    def compile_module(
        self, module: ir.Module, options: xlacore.CompileOptions
    ) -> xlacore.Executable:
        for type in module.types:
            _check_can_hold(type)
        lowered = self.run_passes(module, [passes.lower_partitions])
        return InterpreterExecutable(self, module, options, lowered)


def _check_can_hold(type: ir.TensorType) -> None:
    """Refuse now what would fail in the middle of a run, or never finish it."""
    if type.rank > MAX_AXES:
        raise xlacore.UnsupportedError(
            f"an array has {type.rank} axes, and the interpreter's limit is {MAX_AXES}"
        )
    # Even for an empty array, evaluators count along its other axes.
    if math.prod(filter(None, type.dims)) * type.dtype.itemsize > _MEMORY:
        raise xlacore.UnsupportedError(
            f"{type} is too large for this machine's {_MEMORY / 2**30:.1f} GiB of memory"
        )


class InterpreterExecutable(xlacore.Executable):
    def __init__(
        self,
        backend: InterpreterBackend,
        module: ir.Module,
        options: xlacore.CompileOptions,
        lowered: ir.Module,
    ) -> None:
        super().__init__(backend, module, options)
        self._borrowed = backend.borrowed
        self._plan = Planner(LanePlanner).plan(lowered.main.body)
        self._options = options

    def run_flat(self, arguments: list[list[Any]]) -> list[list[Any]]:
        results = Grid(self.local_devices(), self._options).run(self._plan.run, arguments)
        # A result must not change when its owner later writes to an array that was only lent.
        lent = self._borrowed
        if not lent or not any(id(argument) in lent for flat in arguments for argument in flat):
            return results
        return [[r if r.flags.owndata else r.copy() for r in flat] for flat in results]
