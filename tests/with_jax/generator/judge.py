"""Running a program on our backends and in JAX, and telling a fault from a rounding."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax._src import config
from jax.extend import core

import xlacore.jax
from xlacore.passes import record_passes

NOISY_RUNS = 4
SUMS = {"conv_general_dilated", "cumsum", "dot_general", "reduce_sum", "reduce_window_sum"}
# Without its simplifier and YNNPACK, XLA has few of the faults that docs/xla-faults.md lists.
LITERAL = {
    "xla_disable_hlo_passes": "algsimp",
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_backend_optimization_level": 0,
}


class Verdict(NamedTuple):
    differences: list[str]
    fired: set[str]
    """The passes that changed the program."""


def judge(program, backends=("cpu", "interpreter")):
    function, dtype = program.function(), program.arguments[0].dtype
    embedding = config.embedded_constants_max_bytes(2**30)  # or JAX passes constants as arguments
    with jax.enable_x64(dtype == np.float64), embedding, record_passes() as records:
        theirs = as_vector(jax.jit(function)(*program.arguments))
        ours = [as_vector(xlacore.jax.jit(function, own)(*program.arguments)) for own in backends]
    references, differences = References(program), []
    with np.errstate(all="ignore"):
        agreed = np.all([is_near(own, theirs, references.slack(theirs)) for own in ours], 0)
        for backend, own in zip(backends, ours, strict=True):
            wrong = references.unexplained(own, theirs, ~agreed)
            if backend != "interpreter":  # XLA loses some signs of zeros, and we may lose no more
                lost = has_other_zeros(own, theirs) & has_other_zeros(own, ours[-1])
                if lost.any():  # its x + 0 = x may show elsewhere once an earlier sum is right
                    lost &= has_other_zeros(references.unsimplified(backend), ours[-1])
                wrong |= lost
            if wrong.any():
                at = np.flatnonzero(wrong)[:3]
                differences.append(
                    f"{program.description}: {wrong.sum()} of {wrong.size} differ on {backend}. "
                    f"At {at} it gives {own[at]}, jax.jit {theirs[at]}, "
                    f"and f64 {references.wide[0][at]}"
                )
    return Verdict(differences, {record.name for record in records if record.outcome == "changed"})


def as_vector(results):
    """Join all results as f64, with the parts of complex numbers apart."""
    arrays = [np.asarray(result).ravel() for result in jax.tree.leaves(results)]
    parts = [complex_parts(x) if x.dtype.kind == "c" else x for x in arrays]
    with np.errstate(invalid="ignore"):
        return np.concatenate([part.astype(np.float64) for part in parts])


def complex_parts(z):
    """Which part of a product with an infinity is NaN is left open: see docs/open-results.md."""
    return np.where(np.isfinite(z), z, complex(np.nan, np.nan)).view(z.real.dtype)


def has_other_zeros(x, y):
    return (x == 0) & (y == 0) & (np.signbit(x) != np.signbit(y))


def is_near(x, y, slack):
    return (x == y) | (np.isnan(x) & np.isnan(y)) | ((abs(x - y) <= slack) & np.isfinite(x - y))


def with_rough_sums(traced, epsilon, signs, *arguments):
    """Run a jaxpr, and move each sum by `epsilon` times the sum of the magnitudes of its terms.

    Only a sum that is too large to hold whole numbers is moved, so that no tie is broken.
    """
    jaxpr = traced.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, *arguments], strict=True))

    def read(variable):
        return variable.val if isinstance(variable, core.Literal) else values[variable]

    for step in jaxpr.eqns:
        primitive, operands = step.primitive, list(map(read, step.invars))
        apply = functools.partial(primitive.bind, **primitive.get_bind_params(step.params))
        results = apply(*operands) if primitive.multiple_results else [apply(*operands)]
        if primitive.name in SUMS and results[0].dtype.kind in "fc":
            sizes = apply(*(abs(x).astype(x.dtype) for x in operands))
            error = sizes.real * epsilon
            error = jnp.where((error >= 1) & jnp.isfinite(error), error, 0)
            results = [results[0] + error * jnp.resize(signs, error.shape)]
        values.update(zip(step.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


class References:
    """What else a result may equal. Each is computed only once it is needed."""

    def __init__(self, program):
        self.program, self.dtype = program, program.arguments[0].dtype
        self.is_integer = self.dtype.kind in "iu"
        self.is_derivative = program.transform.endswith(("grad", "jvp"))
        self.epsilon = 0 if self.is_integer else float(jnp.finfo(self.dtype).eps)
        self.roundings = 4 if self.dtype.itemsize == 2 else 16

    def unexplained(self, own, theirs, suspects):
        """Return the `suspects` among the elements of `own` that no reference accounts for."""
        if not suspects.any():
            return suspects
        wide, spread = self.wide
        spread = spread * self.roundings
        suspects = suspects & ~is_near(own, wide, self.slack(wide) + spread)
        if not self.is_integer:  # an infinity is right if the result is too large for the dtype
            is_too_large = abs(wide) > float(jnp.finfo(self.dtype).max)
            suspects &= ~(is_too_large & (own == np.copysign(np.inf, wide)))
        if self.program.has_extremes:  # XLA may hide an overflow or a NaN, as the docs say
            suspects &= ~is_near(own, theirs, self.slack(theirs) + spread)
        if suspects.any():
            suspects &= ~is_near(own, self.literal, self.slack(self.literal) + spread)
            if self.is_derivative and not self.program.has_extremes:
                # Terms cancel inside a step, where no noise reaches. JAX's own errors show how far.
                errors = np.nan_to_num(abs(self.literal - wide), posinf=0)
                suspects &= ~is_near(own, wide, 4 * np.quantile(errors, 0.999))
        if suspects.any() and self.program.has_extremes:
            suspects &= ~is_near(own, wide, self.slack(wide) + spread + self.lost_to_huge_terms)
        return suspects

    def slack(self, values):
        """Return a few roundings of each element, or of a typical one if that is more."""
        if self.is_integer:
            return 0
        sizes = abs(values[np.isfinite(values) & (values != 0)])
        typical = np.median(sizes) if sizes.size else 0
        if self.is_derivative:  # terms near 1 cancel within a step
            typical = max(typical, 1)
        flushed = float(jnp.finfo(self.dtype).tiny)
        return self.roundings * (self.epsilon * np.fmax(abs(values), typical) + flushed)

    def unsimplified(self, backend):
        """Return the results with all of our passes, and without XLA's simplifier."""
        options = {"xla_disable_hlo_passes": "algsimp"}
        with jax.enable_x64(self.dtype == np.float64):
            function = xlacore.jax.jit(self.program.function(), backend, compiler_options=options)
            return as_vector(function(*self.program.arguments))

    @functools.cached_property
    def literal(self):
        """The results in the program's own dtype, which overflow where it says."""
        with jax.enable_x64(self.dtype == np.float64):
            literally = jax.jit(self.program.function(), compiler_options=LITERAL)
            return as_vector(literally(*self.program.arguments))

    @functools.cached_property
    def lost_to_huge_terms(self):
        """How far each result moves when each sum of huge terms is off by one rounding of them.

        Where two cancel, the order of the sum decides what is left. The noise of `wide` can miss
        that, since in f64 it often rounds to the same value for both.
        """
        x, w, i = self.program.arguments
        dtype = np.complex128 if self.dtype.kind == "c" else np.float64
        arguments = x.astype(dtype), w.astype(dtype), i
        epsilon = min(self.epsilon, 2.0**-23)  # narrower types are summed in f32
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (NOISY_RUNS, 1021))
        with jax.enable_x64(True):
            traced = jax.make_jaxpr(self.program.function())(*arguments)
            rough = functools.partial(with_rough_sums, traced, epsilon)
            run = jax.jit(rough, compiler_options=LITERAL)
            exact, *moved = (as_vector(run(own, *arguments)) for own in (signs[0] * 0, *signs))
        return np.nan_to_num(np.max(abs(moved - exact), 0), posinf=0)

    @functools.cached_property
    def wide(self):
        """The results in f64, and how far each moves when noise stands in for the roundings."""
        if self.is_integer:
            return self.literal, 0
        x, w, i = self.program.arguments
        dtype = np.complex128 if self.dtype.kind == "c" else np.float64

        @functools.partial(jax.jit, compiler_options=LITERAL)
        def run(x, w, i, errors):
            return self.program.function(lambda x: x * (1 + jnp.resize(errors, x.shape)))(x, w, i)

        errors = np.random.default_rng(0).standard_normal((1 + NOISY_RUNS, 1021)) * self.epsilon
        errors[0] = 0
        with jax.enable_x64(True):
            exact, *noisy = (as_vector(run(x.astype(dtype), w.astype(dtype), i, e)) for e in errors)
        return exact, np.nan_to_num(np.max(abs(noisy - exact), 0), posinf=0)
