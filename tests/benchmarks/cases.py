"""The workloads, each as a computation and as a function under `jax.jit`."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np
from programs import PROGRAMS, Jax, NumPy

import xlacore as xc
from xlacore.formats._writing import write_program
from xlacore.ir._random import random_array


@dataclasses.dataclass
class Case:
    name: str
    computation: xc.Computation
    arguments: list
    traceable: Callable
    by_hand: Callable | None = None
    """The same in NumPy."""

    def jitted(self):
        """Return a new compilation at each call."""
        return jax.jit(lambda *arguments: self.traceable(*arguments))


def own_case(name):
    program = PROGRAMS[name]
    arguments, traceable = program.arguments(), functools.partial(program.function, Jax())
    computation = xc.loads(jax.jit(traceable).lower(*arguments).as_text())
    return Case(
        name, computation, arguments, traceable, functools.partial(program.function, NumPy())
    )


def file_case(path):
    computation = xc.load(path)
    body, generator = computation.computation.main.body, np.random.default_rng(0)
    arguments = [random_array(generator, type) for type in body.argument_types]

    def blank(*_):
        results = tuple(jax.numpy.zeros(type.dims, type.dtype) for type in body.result_types)
        return results[0] if len(results) == 1 else results

    # JAX calls foreign StableHLO as an export, so this puts the program into one.
    exported = dataclasses.replace(
        jax.export.export(jax.jit(blank, keep_unused=True))(*arguments),
        mlir_module_serialized=write_program(computation.computation, "portable"),
    )
    return Case(path.stem, computation, arguments, exported.call)


def chosen_cases(settings):
    if settings.programs:
        makers = {p.stem: functools.partial(file_case, p) for p in settings.programs.glob("*.mlir")}
    else:
        makers = {name: functools.partial(own_case, name) for name in PROGRAMS}
    names = settings.only or sorted(makers)
    if not names or not set(names) <= makers.keys():
        raise SystemExit(f"the workloads are: {', '.join(sorted(makers)) or 'none'}")
    return (makers[name]() for name in names)
