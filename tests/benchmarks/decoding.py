"""Decoding: one step of a Llama-style model of 135 million weights, against the speed of memory."""

import jax
import jax.numpy as jnp
import numpy as np
from measuring import race, timed
from peer_process import PeerProcess

import xlacore as xc
from xlacore.ir import leaves

LAYERS, WIDTH, HIDDEN, HEADS, SHARED_HEADS, WORDS, CACHED = 30, 576, 1536, 9, 3, 49_152, 64
FEATURES = WIDTH // HEADS
MATRICES = [
    (WIDTH, WIDTH),
    *[(SHARED_HEADS * FEATURES, WIDTH)] * 2,
    (WIDTH, WIDTH),
    *[(HIDDEN, WIDTH)] * 2,
    (WIDTH, HIDDEN),
]
"""Those of a layer, each ``[outputs, inputs]``."""


def step(x, keys, values, table, layers):
    """A matrix is its numbers and, if those are 8-bit, a scale for each output."""

    def linear(x, matrix):
        numbers, scales = matrix
        if numbers.dtype == np.int8:
            return x @ numbers.astype(x.dtype).T * scales
        return x @ numbers.T

    def norm(x):
        wide = x.astype(np.float32)
        return (wide * jax.lax.rsqrt((wide * wide).mean(-1, keepdims=True) + 1e-5)).astype(x.dtype)

    for key, value, (q, k, v, out, gate, up, down) in zip(keys, values, layers, strict=True):
        normed = norm(x)
        query = linear(normed, q).reshape(SHARED_HEADS, -1, FEATURES)
        key = jnp.concatenate([key, linear(normed, k).reshape(SHARED_HEADS, 1, FEATURES)], 1)
        value = jnp.concatenate([value, linear(normed, v).reshape(SHARED_HEADS, 1, FEATURES)], 1)
        shares = jax.nn.softmax(query @ key.mT / FEATURES**0.5)
        x += linear((shares @ value).reshape(1, WIDTH), out)
        normed = norm(x)
        x += linear(jax.nn.silu(linear(normed, gate)) * linear(normed, up), down)
    return linear(norm(x), table)


def arguments_in(dtype):
    generator, floats = np.random.default_rng(0), np.float32 if dtype == np.int8 else dtype

    def matrix(shape):
        numbers = generator.integers(-127, 128, shape, np.int8)
        scale = np.float32(1 / 74 / shape[1] ** 0.5)
        if dtype == np.int8:
            return numbers, np.full(shape[0], scale)
        return (numbers * scale).astype(dtype), None

    def normal(*shape):
        return generator.standard_normal(shape, np.float32).astype(floats)

    keys, values = ([normal(SHARED_HEADS, CACHED, FEATURES) for _ in range(LAYERS)] for _ in "kv")
    layers = [list(map(matrix, MATRICES)) for _ in range(LAYERS)]
    return normal(1, WIDTH), keys, values, matrix((WORDS, WIDTH)), layers


def on_cpu(function, arguments):
    """Return the result, and a trial of the function with its arguments in buffers."""
    flat, tree = jax.tree.flatten(arguments)
    jitted = jax.jit(lambda *flat: function(*jax.tree.unflatten(tree, flat)))
    executable = xc.loads(jitted.lower(*flat).as_text()).Compile(backend="cpu")
    buffers = list(map(executable.backend.buffer_from_pyval, flat))
    trial = timed(lambda: executable.Execute(buffers).block_host_until_ready())
    return leaves(executable(*buffers))[0], trial


def run(settings):
    with PeerProcess(settings.peer_python) as child:
        for dtype in map(np.dtype, settings.only or ("float32", "bfloat16", "int8")):
            arguments = arguments_in(dtype)
            size = sum(x.nbytes for x in jax.tree.leaves(arguments[3:]))
            result, trial = on_cpu(step, arguments)
            # The same number of bytes, in one array, by the kernel that has the least else to do.
            words = np.ones(size // 4, np.int32)
            trials = {"xlacore": trial, "memory": on_cpu(lambda x: x.max(), [words])[1]}
            for peer in {"torch", "onnx"}.intersection(settings.peers):
                plain = jax.tree.map(lambda x: x.astype(np.float32), arguments)
                if child.has("torch", "onnx", "onnxruntime"):
                    if made := child.make(f"torch_decoding.with_{peer}", dtype.name, plain):
                        error = abs(made[0][0] - result).max() / abs(result).max()
                        if (peer, dtype.name) == ("onnx", "int8"):  # it rounds activations too
                            print(f"(the result of onnx in int8 differs by {error:.0%})")
                        else:
                            assert error < (1e-4 if dtype == np.float32 else 0.2), error
                        trials[peer] = made[1]
            times = race(trials, settings.seconds)
            own = times.pop("xlacore")
            others = (
                f"{name} {t * 1e3:.1f} ms ({t / own:.2f})" for name, t in sorted(times.items())
            )
            print(
                f"{dtype.name:10}{own * 1e3:6.1f} ms, {size / own / 1e9:.0f} GB/s;",
                "; ".join(others),
            )
            child.forget()
