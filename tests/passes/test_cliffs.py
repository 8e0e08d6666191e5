"""Short sums, elementary functions and complex products, at the sizes where they fire.

Each program is loaded from a portable artifact, and must give on cpu what the interpreter gives.
"""

import ml_dtypes
import numpy as np
import pytest

import xlacore as xc
from passes.windows import (
    BF16,
    SLOW,
    assert_identical,
    binary,
    portable,
    whole_numbers,
    widened,
)
from support import assert_same, build
from xlacore import passes
from xlacore.passes._xla._cpu_tuning import _products


@pytest.fixture
def rng(request):
    return np.random.default_rng(list(request.node.name.encode()))


@pytest.fixture
def both(tmp_path):
    """Run a program on cpu and on the interpreter, and check whether a pass changes it."""

    def run(name, program, *arguments, fires=True):
        computation = portable(build(program, *arguments), tmp_path)
        module, fired = computation.computation, []
        for speedup in passes.cpu_speedups():
            before, module = module, speedup(module)
            fired += [speedup.__name__] * (module is not before)
        xc.ir.verify(module)
        assert (name in fired) == fires
        executables = (computation.Compile(backend=own) for own in ("cpu", "interpreter"))
        return [widened(executable(*arguments)) for executable in executables]

    return run


def test_the_maximum_of_a_short_row_is_one_of_its_elements(rng):
    def program(b, x, y, z):
        scores = x * y + z * x
        return b.Eq(
            scores,
            b.BroadcastInDim(b.Reduce(scores, -np.inf, binary("Max", "f4"), [1]), (20_000, 5), [0]),
        )

    arguments = list(rng.standard_normal((3, 20_000, 5), "f4"))
    assert build(program, *arguments).Compile(backend="cpu")(*arguments).any(1).all()


@pytest.mark.parametrize(
    ("dtype", "left", "right", "numbers"),
    [
        ("c8", (260, 270), (270, 250), (([1], [0]), ([], []))),
        pytest.param(
            "c16", (16, 210, 2, 13), (13, 2, 3, 16, 70), (([0, 3], [3, 0]), ([2], [1])), marks=SLOW
        ),
    ],
)
def test_a_complex_product(dtype, left, right, numbers, rng, both, monkeypatch):
    monkeypatch.setattr(_products, "processor_features", lambda: ("avx512f",))
    x, y = (
        (whole_numbers(rng, d) + 1j * whole_numbers(rng, d)).astype(dtype) for d in (left, right)
    )
    x.flat[5] = np.nan
    assert_same(
        *both("multiply_complex_as_real", lambda b, x, y: b.DotGeneral(x, y, numbers), x, y)
    )


def test_a_short_loop_that_mixes_bits(rng, both):
    def program(b, x):
        state = b.Tuple(b.Constant(np.int32(0)), x, b.Constant(np.uint32([13, 7])))
        shape = str(b.GetShape(state))

        def step(b, parts):
            index, x, shifts = (b.GetTupleElement(parts, i) for i in range(3))
            shift = b.Broadcast(b.Reshape(b.Slice(shifts, [0], [1]), None, []), [5000])
            return index + 1, x + (x ^ b.ShiftLeft(x, shift)), b.Rev(shifts, [0])

        going_on = build(lambda b, parts: b.GetTupleElement(parts, 0) < 5, shape)
        return b.GetTupleElement(b.While(going_on, build(step, shape), state), 1)

    assert_same(*both("unroll_random_rounds", program, rng.integers(0, 2**32, 5000, "u4")))


HARD = [
    0,
    1,
    2,
    3,
    0.5,
    2.5,
    1 + 2**-23,
    1 - 2**-24,
    2**24,
    2**24 - 1,
    2**23 + 1,
    3e38,
    2e-38,
    1e-40,
    np.inf,
    np.nan,
]


@pytest.mark.parametrize(
    "dtype", ["f4", pytest.param("f2", marks=SLOW), pytest.param(BF16, marks=SLOW)]
)
@pytest.mark.parametrize(
    ("name", "exact"), [("Pow", np.power), ("Atan2", np.arctan2), ("Cbrt", np.cbrt)]
)
@np.errstate(all="ignore")
def test_a_function_is_good_to_its_last_place(name, exact, dtype, rng, both):
    hard, count = np.concatenate([HARD, np.negative(HARD)]), 20_000
    x = np.exp(rng.uniform(-80, 80, count) * rng.choice([1, 0.1, 1e-5], count))
    y = rng.uniform(-80, 80, count) / np.log(x)
    x[::7], y[::14] = -x[::7], y[::14].round()
    pairs = zip((x, y), np.meshgrid(hard, hard), strict=True)
    arguments = [np.append(own, grid).astype(dtype) for own, grid in pairs][: exact.nin]
    actual, expected = both("vectorize_math", lambda b, *x: getattr(b, name)(*x), *arguments)
    wanted = exact(*(own.astype("f8") for own in arguments))
    is_number = np.isfinite(expected) & (np.abs(wanted) > 2 * ml_dtypes.finfo(dtype).tiny)
    is_special = ~np.isfinite(expected) | (wanted == 0)
    assert_identical(actual[is_special], expected[is_special])
    places = 2 ** np.floor(np.log2(np.abs(wanted))) * float(ml_dtypes.finfo(dtype).eps)
    assert (np.abs(actual.astype("f8") - wanted) / places)[is_number].max() < 0.51


def test_a_power_that_xla_simplifies_is_left_alone(both):
    x = np.arange(20_000, dtype="f4") % 9
    assert_same(
        *both(
            "vectorize_math", lambda b, x: b.Pow(x, b.Constant(np.float32(3)) - 1), x, fires=False
        )
    )
