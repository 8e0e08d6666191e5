"""Start: a new process against one with JAX, and a cached Compile against a fresh one."""

import os
import subprocess
import sys
import tempfile
from unittest import mock

from cases import file_case, own_case
from measuring import check, race, timed

import xlacore as xc

WITH_XLACORE = """
import numpy as np, xlacore as xc
data = np.ones(8, np.float32)
b = xc.ComputationBuilder("add")
add = b.Build(b.ParameterFromNumpy(data) + b.ParameterFromNumpy(data)).Compile(backend="cpu")
assert add(data, data).sum() == 16
"""
WITH_JAX = """
import numpy as np, jax
data = np.ones(8, np.float32)
assert np.asarray(jax.jit(lambda x, y: x + y)(data, data)).sum() == 16
"""


def new_process(code, bytecode_folder):
    # Both get their bytecode compiled by a first run, as an installation would have it.
    environment = {**os.environ, "PYTHONPYCACHEPREFIX": bytecode_folder}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    trial = timed(lambda: subprocess.run([sys.executable, "-c", code], env=environment, check=True))
    trial()
    return trial


def compile_afresh(case, **variables):
    text = case.computation.GetStableHloText()

    def trial():
        computation = xc.loads(text)  # a new one, which has worked out nothing about itself yet
        with mock.patch.dict(os.environ, variables):
            return timed(lambda: computation.Compile(backend="cpu"))()

    trial()
    return trial


def run(settings):
    with tempfile.TemporaryDirectory() as folder:
        trials = {code: new_process(code, folder) for code in (WITH_XLACORE, WITH_JAX)}
        own, peer = race(trials, 3 * settings.seconds).values()
        print(f"a new process: {own * 1e3:.0f} ms against {peer * 1e3:.0f} ms: {own / peer:.2f}")
        if settings.programs:
            case = file_case(max(settings.programs.glob("*.mlir"), key=lambda p: p.stat().st_size))
        else:
            case = own_case("attention_block")
        on = {"XLACORE_CACHE": "on", "XLACORE_CACHE_DIR": folder}
        trials = {"cached": compile_afresh(case, **on), "fresh": compile_afresh(case)}
        cached, fresh = race(trials, settings.seconds).values()
        expected = case.computation.Compile(backend="cpu")(*case.arguments)
        with mock.patch.dict(os.environ, on):
            check("cached code", case.computation.Compile(backend="cpu")(*case.arguments), expected)
        print(
            f"Compile of {case.name}: {cached * 1e3:.1f} ms cached, {fresh * 1e3:.0f} ms fresh: "
            f"{fresh / cached:.1f} times as fast"
        )
