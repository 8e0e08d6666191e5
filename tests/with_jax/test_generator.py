"""Generated programs give on cpu and interpreter what they give under ``jax.jit``."""

import itertools

import numpy as np
import pytest

from with_jax.generator.judge import References, judge
from with_jax.generator.programs import Program, generate
from with_jax.generator.steps import STEPS
from xlacore import passes
from xlacore.pjrt import PjrtBackend

NAMES = [step.make.__name__ for step in STEPS]
# These depend on the processor or the release, need PyTorch's composites, or are off by default.
OPTIONAL = {
    "avoid_ynnpack",
    "expand_composites_but_attention",
    "multiply_complex_as_real",
    "restore_chlo",
    "restore_gelu",
    "transpose_before_multiplying",
    "use_wide_vectors",
}


def programs_that_begin_with(name):
    return map(generate, range(NAMES.index(name), 50_000, len(STEPS)))


@pytest.mark.parametrize("name", ["bins", "gather", "max_pool", "running_sum", "scatter"])
def test_a_small_sample(name):
    assert judge(next(programs_that_begin_with(name))).differences == []


@pytest.mark.slow
def test_a_larger_sample_reaches_every_speed_pass():
    verdicts = [judge(generate(seed)) for seed in range(5 * len(STEPS))]
    assert [difference for own in verdicts for difference in own.differences] == []
    fired = set().union(*(own.fired for own in verdicts))
    assert {run.__name__ for run in passes.cpu_speedups()} - OPTIONAL - fired == set()


@passes.rewrites(passes.Op("compare", comparison_direction="GE"))
def take_the_last_of_equals(op, emit):
    return emit.again(op, *op.operands, comparison_direction="GT")


@passes.rewrites(passes.Op("divide", passes.Var(kind="float"), ...))
def multiply_by_reciprocals(op, emit):
    x, y = op.operands
    return emit("multiply", x, emit("divide", emit.full(y.type, 1), y))


@passes.rewrites(passes.Op("exponential"))
def lose_digits(op, emit):
    rough = emit("reduce_precision", *op.operands, exponent_bits=8, mantissa_bits=14)
    return emit.again(op, rough)


@pytest.mark.parametrize(
    ("fault", "description"),
    [
        (take_the_last_of_equals, "grad of max_pool on whole"),
        (multiply_by_reciprocals, "jit of bins on whole"),
        pytest.param(lose_digits, "of softmax on normal float32", marks=pytest.mark.slow),
    ],
)
def test_a_planted_fault_is_caught(fault, description):
    programs = programs_that_begin_with(description.split("of ")[1].split()[0])
    matching = (own for own in programs if description in own.description)
    faulty = PjrtBackend.for_cpu(passes=[fault, *passes.xla_fixes()])
    verdicts = (judge(own, [faulty, "interpreter"]) for own in itertools.islice(matching, 3))
    (difference,) = next(filter(None, (own.differences for own in verdicts)), ())
    assert f"differ on {faulty}" in difference


@pytest.mark.slow
def test_only_a_sum_whose_huge_terms_cancel_may_lose_the_others():
    x = np.ones((2, 1022))
    x[0, [0, -1]] = 1e200, -1e200  # which get the same noise
    steps = [(x.shape, lambda x, w, i: x.sum(1), True)]
    references = References(Program("", steps, "", False, True, (x, x, 0)))
    theirs, suspects = references.literal, np.array([True, True])
    assert references.unexplained(theirs + 500, theirs, suspects).tolist() == [False, True]
    assert references.unexplained(theirs + 1e190, theirs, suspects).all()


def test_a_seed_gives_one_program():
    first, second = generate(11), generate(11)
    assert first.description == second.description
    np.testing.assert_equal(first.arguments, second.arguments)
