"""Interpreting: against StableHLO's own interpreter, and against NumPy written by hand."""

import functools
import tracemalloc

import jax
import numpy as np
from cases import own_case
from jaxlib.mlir import ir as mlir
from jaxlib.mlir.dialects import stablehlo
from measuring import check, race, timed
from programs import Jax, matmul, softmax

import xlacore as xc
from xlacore import passes
from xlacore._jaxlib._mlir import parse


def against_stablehlo(function, shapes, seconds):
    arguments = [np.random.default_rng(0).standard_normal(dims, np.float32) for dims in shapes]
    computation = xc.loads(jax.jit(functools.partial(function, Jax())).lower(*arguments).as_text())
    executable = computation.Compile(backend="interpreter")
    module = parse(xc.ir.to_stablehlo(passes.expand_chlo(computation.computation)))
    with module.context:
        constants = [mlir.DenseElementsAttr.get(array) for array in arguments]
        reference = functools.partial(stablehlo.eval_module, module, constants)
        check(function.__name__, executable(*arguments), np.array(reference()[0]))
        trials = {"own": timed(lambda: executable(*arguments)), "peer": timed(reference)}
        own, peer = race(trials, seconds).values()
    print(f"{function.__name__} {shapes[0]}: {peer / own:.0f} times as fast as StableHLO's")


def peak_bytes(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def against_numpy(case, seconds):
    ours = functools.partial(case.computation.Compile(backend="interpreter"), *case.arguments)
    theirs = functools.partial(case.by_hand, *case.arguments)
    check(case.name, ours(), theirs())
    own, peer = race({"own": timed(ours), "peer": timed(theirs)}, seconds).values()
    memory = peak_bytes(ours) / peak_bytes(theirs)
    print(f"{case.name}: {own / peer:.2f} times NumPy's time, {memory:.2f} times its peak memory")


def run(settings):
    against_stablehlo(matmul, [(64, 64)] * 2, settings.seconds)
    against_stablehlo(softmax, [(128, 128)], settings.seconds)
    for name in ("matmul", "softmax", "layer_norm", "sort"):
        against_numpy(own_case(name), settings.seconds)
