"""A program for each seed: a few steps, a transformation, a dtype and values to run it on."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from with_jax.generator.steps import STEPS, Draw, fit

DTYPES = {
    "f": ["float32", "float32", "float64"],
    "h": ["bfloat16", "float16"],
    "i": ["int32", "int8", "uint16"],
    "c": ["complex64"],
}
BATCH = 2


@dataclasses.dataclass
class Program:
    description: str
    steps: list
    """The shape and the function of each, and whether it rounds."""
    transform: str
    returns_all: bool
    has_extremes: bool
    arguments: tuple

    def function(self, noise=None):
        """Return the program. Each step that rounds passes its input and result through `noise`."""

        def chain(x, w, i):
            results = []
            for shape, apply, rounds in self.steps:
                blur = noise if noise and rounds else lambda x: x
                x = blur(apply(blur(fit(x, shape)), w, i))
                results.append(x)
            return results if self.returns_all else results[-1:]

        def gradient(x, w, i):
            results, pull_back = jax.vjp(lambda x, w: chain(x, w, i), x, w)
            return pull_back([ramp(result) for result in results])

        def tangent(x, w, i):
            """That of a NaN is open: in the spec a pool's padding displaces it, in XLA not."""
            results, tangents = jax.jvp(lambda x: chain(x, w, i), [x], [ramp(x)])
            pairs = zip(results, tangents, strict=True)
            return results, [jnp.where(jnp.isnan(y), y, dy) for y, dy in pairs]

        inner = {"grad": gradient, "jvp": tangent}.get(self.transform.removeprefix("vmap "), chain)
        return jax.vmap(inner, (0, None, 0)) if self.transform.startswith("vmap") else inner


def ramp(like):
    """Return small whole numbers that differ between neighbours, so that a wrong tie shows."""
    return (jnp.arange(like.size) % 7 - 3).reshape(like.shape).astype(like.dtype)


def generate(seed):
    draw = Draw(seed)
    chosen = [STEPS[seed % len(STEPS)]]  # so that any run of seeds begins with each step in turn
    kind = draw(*chosen[0].dtypes, "f")
    dtype = jnp.dtype(draw(*DTYPES[kind]))
    values = "whole" if kind == "i" else draw("whole", "whole", "normal", "extreme", "special")
    is_whole, is_exact, steps = values in ("whole", "special") and kind != "h", True, []
    for count in range(draw(1, 2, 2, 3)):
        if count:
            chosen.append(
                draw(*(s for s in STEPS if kind in s.dtypes and (is_exact or not s.jumps)))
            )
        rounding = chosen[-1].rounds
        rounds = kind != "i" and (rounding == "always" or (rounding != "never" and not is_whole))
        is_exact, is_whole = is_exact and not rounds, is_whole and not rounds
        steps.append((*chosen[-1].make(draw), rounds))

    transform = draw("", "vmap", *(["", "grad", "grad", "jvp", "vmap grad"] * (kind != "i")))
    batch = (BATCH,) * transform.startswith("vmap")
    x = draw_values(draw.rng, values, (*batch, *(steps[0][0] or (300, 250))), dtype)
    w = draw.rng.integers(-1, 2, 509).astype(dtype)
    i = draw.rng.integers(0, 2**30, (*batch, 401), np.int32)
    names = ", ".join(step.make.__name__ for step in chosen)
    description = f"seed {seed}: {transform or 'jit'} of {names} on {values} {dtype}"
    has_extremes = values in ("extreme", "special")
    return Program(description, steps, transform, draw(False, True), has_extremes, (x, w, i))


def draw_values(rng, values, shape, dtype):
    if dtype.kind == "c":
        parts = draw_values(rng, values, (*shape, 2), np.finfo(dtype).dtype)
        return parts.view(dtype)[..., 0]
    if dtype.kind in "iu":
        return rng.integers(-3, 4, shape).astype(dtype)
    if values in ("whole", "special"):
        x = rng.choice([-3, -2, -1, -0.0, -0.0, 0, 1, 2, 3], shape)
    else:
        x = rng.standard_normal(shape)
    # A product of two of these is out of range, and a sum of many is not.
    huge = float(jnp.finfo(dtype).max) ** 0.7
    rare = {"special": [np.nan, np.inf, -np.inf], "extreme": [huge, -huge, 1 / huge, 0]}
    if values in rare:
        is_rare = rng.random(shape) < rng.choice(
            [0.0003, 0.01, 0.2 if values == "extreme" else 0.02]
        )
        # Huge numbers differ, since where two cancel the order of a sum decides what is left.
        x = np.where(is_rare, rng.choice(rare[values], shape) * rng.uniform(0.5, 1, shape), x)
    return x.astype(dtype)
