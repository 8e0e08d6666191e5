"""Building: the time per op to build and print a chain, against JAX's tracing and lowering."""

import jax
import numpy as np
from measuring import check, race, timed

import xlacore as xc

DATA = np.linspace(0, 1, 8, dtype=np.float32)


def chain(tanh, x, y, count):
    for _ in range(count // 3):
        x = tanh(x * y + y)
    return x


def built(count):
    b = xc.ComputationBuilder("chain")
    return b.Build(chain(b.Tanh, b.ParameterFromNumpy(DATA), b.ParameterFromNumpy(DATA), count))


def jitted(count):
    return jax.jit(lambda x, y: chain(jax.lax.tanh, x, y, count))


def run(settings):
    results = built(30).Compile(backend="cpu")(DATA, DATA), np.asarray(jitted(30)(DATA, DATA))
    check("the chain", *results)
    count, many = 3000, 201_000
    trials = {
        "jax": timed(lambda: jitted(count).lower(DATA, DATA).as_text()),
        count: timed(lambda: built(count).GetStableHloText()),
    }
    peer, own = (seconds / count * 1e6 for seconds in race(trials, settings.seconds).values())
    print(f"{count} ops: {own:.1f} us against {peer:.1f} us: {peer / own:.1f} times as fast")
    trials = {n: timed(lambda n=n: built(n).GetStableHloText()) for n in (count, many)}
    short, long = (seconds / n * 1e6 for n, seconds in race(trials, settings.seconds).items())
    print(f"{many} ops: {long:.1f} us, which is {long / short:.2f} times that for {count}")
