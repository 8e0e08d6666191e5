"""Draws: the time and the scratch memory of random programs, over those of plain XLA."""

import itertools
import statistics
import time
from typing import NamedTuple

import drawn_layers  # noqa: F401  these two fill in FAMILIES
import drawn_others  # noqa: F401
import jax
import numpy as np
from drawing import FAMILIES, Draw

import xlacore as xc
from xlacore.ir import leaves
from xlacore.runtime._compile._timing import median_seconds

MAX_TIME_RATIO = 1.2
SPARE_BYTES = 16 * 2**20
SCALE_WITHOUT_RUNNING = 64  # so that a stored array is large beside SPARE_BYTES
EPSILONS = {16: 2, 32: 1000, 64: 100_000}  # by the bits of a float; a sum may have 2**21 terms
SECONDS = 0.05
SECONDS_TO_CONFIRM = 0.5


class Outcome(NamedTuple):
    name: str
    scratch: int
    plain_scratch: int
    time_ratio: float = 0
    is_right: bool = True

    @property
    def memory_ratio(self):
        """At most 1 if the scratch memory is within twice plain XLA's, and `SPARE_BYTES`."""
        return self.scratch / (2 * self.plain_scratch + SPARE_BYTES)

    @property
    def faults(self):
        found = not self.is_right, self.time_ratio > MAX_TIME_RATIO, self.memory_ratio > 1
        return list(itertools.compress(["WRONG", "SLOW", "MEMORY"], found))

    def __str__(self):
        time = f"time {self.time_ratio:5.2f}  " if self.time_ratio else ""
        memory = f"{self.scratch / 2**20:.1f} MB for {self.plain_scratch / 2**20:.1f}"
        return f"{self.name:28}{time}scratch {memory:20}{' '.join(self.faults)}"


def names_of(chosen, count, seed=0):
    """Return the draws in `chosen`, and `count` more of the families whose names hold the others."""
    given = [name for name in chosen if ":" in name]
    words = [word for word in chosen if ":" not in word] if chosen else [""]
    families = [name for name in FAMILIES if any(word in name for word in words)]
    if (words and not families) or any(name.split(":")[0] not in FAMILIES for name in given):
        raise SystemExit(f"the families are: {', '.join(FAMILIES)}")
    drawn = (f"{name}:{number}" for number in itertools.count(seed) for name in families)
    return [*given, *itertools.islice(drawn, count if families else 0)]


def measure(draw, clock=None):
    """Compile a draw both ways. With a `clock`, also run it."""
    function, arguments = draw.program()
    jitted, specs = jax.jit(function, keep_unused=True), [own.spec() for own in arguments]
    lowered = jitted.lower(*specs)
    # Text has the constants of a region inside it, but makes arguments of large ones.
    is_text = draw.sometimes() and "constant" not in draw.notes
    saved = (
        lowered.as_text() if is_text else jax.export.export(jitted)(*specs).mlir_module_serialized
    )
    plain, ours = lowered.compile(), (computation := xc.loads(saved)).Compile(backend="cpu")
    stats = ours.get_compiled_memory_stats(), plain.memory_analysis()
    scratch, plain_scratch = (own.temp_size_in_bytes for own in stats)
    if "stablehlo.sort" in lowered.as_text():
        # XLA does not count the copy that it sorts. The peak of resident memory shows it.
        plain_scratch += stats[1].output_size_in_bytes
    outcome = Outcome(draw.name, scratch, plain_scratch)
    if clock is None:
        return outcome

    arrays = [argument.make() for argument in arguments]
    buffers, on_device = list(map(ours.backend.buffer_from_pyval, arrays)), jax.device_put(arrays)
    results = leaves(ours(*buffers))
    is_right = _is_right(draw, results, jax.tree.leaves(plain(*on_device)))
    if not is_right:  # XLA keeps excess precision between 16-bit ops, and the spec does not
        is_right = _agree(results, leaves(computation.Compile(backend="interpreter")(*arrays)))
    trials = [
        _trial(lambda: ours.Execute(buffers).block_host_until_ready(), clock),
        _trial(lambda: jax.block_until_ready(plain(*on_device)), clock),
    ]
    for seconds in (SECONDS, SECONDS_TO_CONFIRM):
        own, peer = median_seconds(trials, seconds)
        if own < peer * MAX_TIME_RATIO * 0.9:
            break
    return outcome._replace(time_ratio=own / peer, is_right=is_right)


def _trial(function, clock):
    def trial():
        start = clock()
        function()
        return clock() - start

    return trial


def _agree(ours, others):
    return all(_error(a, b) <= _tolerance(b) for a, b in zip(ours, others, strict=True))


def _is_right(draw, ours, plain):
    """Whether the results are plain XLA's, or else about as near as they to those in f64."""
    if _agree(ours, plain):
        return True
    function, arguments = Draw(draw.name, draw.scale, exact=True).program()
    exact = jax.tree.leaves(jax.jit(function)(*(argument.make() for argument in arguments)))
    return all(
        _error(own, truth) <= 4 * _error(peer, truth) + _tolerance(peer)
        for own, peer, truth in zip(ours, plain, exact, strict=True)
    )


def _error(actual, expected):
    """Return the largest difference, relative to the largest number that is expected."""
    if not jax.numpy.issubdtype(actual.dtype, np.inexact):
        return float(not np.array_equal(actual, expected))
    wide = np.complex128 if actual.dtype.kind == "c" else np.float64
    actual, expected = np.asarray(actual).astype(wide), np.asarray(expected).astype(wide)
    with np.errstate(invalid="ignore"):
        is_same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        errors = np.where(is_same, 0, np.nan_to_num(abs(actual - expected), nan=np.inf))
    return errors.max(initial=0) / abs(expected[np.isfinite(expected)]).max(initial=1e-30)


def _tolerance(array):
    if not jax.numpy.issubdtype(array.dtype, np.inexact):
        return 0
    info = jax.numpy.finfo(array.dtype)
    return float(info.eps) * EPSILONS[info.bits]


def run(settings):
    clock = (
        None if settings.memory else time.process_time if settings.cpu_time else time.perf_counter
    )
    outcomes = []
    for name in names_of(settings.only or [], settings.draws, settings.seed):
        draw = Draw(name, SCALE_WITHOUT_RUNNING if settings.memory else 1)
        try:
            outcomes.append(outcome := measure(draw, clock))
        except Exception as error:
            error.add_note(f"in the draw {name}: {' '.join(draw.notes)}")
            raise
        if settings.verbose or outcome.faults:
            print(f"{outcome}\n    {' '.join(draw.notes)}", flush=True)
        jax.clear_caches()
    _summarise(outcomes, is_timed=clock is not None)
    if failed := [outcome.name for outcome in outcomes if outcome.faults]:
        raise SystemExit(f"{len(failed)} of {len(outcomes)} failed: --only {' '.join(failed)}")


def _summarise(outcomes, is_timed):
    print(f"\n{'family':28}draws{'   time: mean  worst' * is_timed}   of the memory allowed")
    for name in FAMILIES:
        if own := [outcome for outcome in outcomes if outcome.name.startswith(f"{name}:")]:
            ratios = [outcome.time_ratio for outcome in own]
            times = (
                f"{statistics.geometric_mean(ratios):13.2f}{max(ratios):7.2f}" if is_timed else ""
            )
            print(f"{name:28}{len(own):5}{times}{max(o.memory_ratio for o in own):10.2f}")
    for ratio in ["time_ratio"] * is_timed + ["memory_ratio"]:
        print(f"\nThe worst by {ratio.removesuffix('_ratio')}; --only NAME repeats one")
        for outcome in sorted(outcomes, key=lambda own: -getattr(own, ratio))[:5]:
            print(outcome)
