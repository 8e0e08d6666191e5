"""Calls: the time to add two f32[8] arrays, over that of jax.jit."""

import jax
import numpy as np
from measuring import check, race, timed

import xlacore as xc


def donating_loops(data):
    """The step of a training loop: two results, which the next step takes over."""
    b = xc.ComputationBuilder("step")
    x, y = b.ParameterFromNumpy(data), b.ParameterFromNumpy(data)
    options = xc.CompileOptions(donated_arguments=[0, 1])
    executable = b.Build(b.Tuple(-x, -y), "cpu").Compile(compile_options=options)
    function = jax.jit(lambda x, y: (-x, -y), donate_argnums=(0, 1))
    buffers = [executable.backend.buffer_from_pyval(data) for _ in range(2)]
    arrays = [jax.numpy.array(data) for _ in range(2)]

    def ours():
        buffers[:] = executable.Execute(buffers).destructure()

    def theirs():
        arrays[:] = function(*arrays)

    return ours, theirs


def run(settings):
    data = np.arange(8, dtype=np.float32)
    b = xc.ComputationBuilder("add")
    executable = b.Build(b.ParameterFromNumpy(data) + b.ParameterFromNumpy(data), "cpu").Compile()
    function = jax.jit(lambda x, y: x + y)
    buffer, array = executable.backend.buffer_from_pyval(data), jax.device_put(data)
    check("the call", executable(data, data), np.asarray(function(data, data)))
    pairs = {
        "Execute on buffers": (
            lambda: executable.Execute([buffer, buffer]),
            lambda: function(array, array),
        ),
        "Execute, then wait": (
            lambda: executable.Execute([buffer, buffer]).block_host_until_ready(),
            lambda: function(array, array).block_until_ready(),
        ),
        "arrays in and out": (
            lambda: executable(data, data),
            lambda: np.asarray(function(data, data)),
        ),
    }
    pairs["a donating loop"] = donating_loops(data)
    for label, (ours, theirs) in pairs.items():
        own, peer = race({0: timed(ours, 200), 1: timed(theirs, 200)}, settings.seconds).values()
        print(f"{label:24}{own * 1e6:7.2f} us against {peer * 1e6:7.2f} us: {own / peer:.2f}")
