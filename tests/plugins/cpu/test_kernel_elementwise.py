"""The elementwise ops that a kernel takes in."""

import ctypes

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from jax import lax

from kernel_checks import TARGETS, check
from xlacore import ir
from xlacore._native import compile_object, load_object
from xlacore_cpu._kernels.fusion import Group
from xlacore_cpu._kernels.llvm import Code
from xlacore_cpu._kernels.loops import apply

SLOW = pytest.mark.slow


@pytest.fixture(autouse=True)
def take_every_op(monkeypatch):
    """A kernel would leave to XLA the ops that only add to its results."""
    monkeypatch.setattr(Group, "_best_of", lambda self, steps: steps[-1])


def in_a_kernel(function):
    """Let the first operand come from a reduction that leaves it as it is."""
    return lambda twice, y: function(twice.max(0), y)


def check_all_pairs(function, values):
    x, y = (own.ravel() for own in np.meshgrid(values, values))
    module = check(in_a_kernel(function), np.stack([x, x]), y, kernels=["rows"])
    assert module.op_names.isdisjoint(ir.ELEMENTWISE_OP_NAMES)


def slow(*dtypes):
    return [pytest.param(dtype, marks=SLOW) for dtype in dtypes]


@pytest.mark.parametrize("dtype", [jnp.bfloat16, *slow(np.float32, np.float64, np.float16)])
def test_exact_ops_on_floats(dtype):
    values = [0, -0.0, 0.5, -1.5, 2.5, 3, 1 / 3, -300, 6e4, np.inf, -np.inf, np.nan]

    def function(x, y):
        binary = (
            lax.add,
            lax.sub,
            lax.mul,
            lax.div,
            lax.max,
            lax.min,
            lax.eq,
            lax.ne,
            lax.lt,
            lax.ge,
        )
        unary = lax.abs, lax.neg, lax.floor, lax.ceil, lax.sign, lax.sqrt, lax.is_finite, jnp.rint
        limits = (f(x, dtype(c)) for f in (lax.max, lax.min) for c in (0, -0.0, 3, np.nan))
        converted = (x.astype(t) for t in (np.int8, np.uint32, np.int64, bool, np.float32))
        return [f(x, y) for f in binary] + [f(x) for f in unary] + [*limits, *converted]

    check_all_pairs(function, np.array(values).astype(dtype))


@pytest.mark.parametrize("dtype", [np.int8, *slow(np.uint8, np.int32, np.uint64)])
def test_ops_on_integers(dtype):
    info = np.iinfo(dtype)
    values = [0, 1, 2, 7, info.bits - 1, info.bits, 100, info.max, info.min, info.min + 1]

    def function(x, y):
        shifts = lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic
        binary = lax.add, lax.sub, lax.mul, lax.max, lax.min, lax.lt, lax.bitwise_xor, *shifts
        converted = (x.astype(t) for t in (np.int16, np.uint32, np.float32, np.float64, bool))
        others = -x, ~x, abs(x), jnp.where((x > y) | ~(x > 7), x & y, x | y), lax.clamp(y, x, y + 5)
        return [f(x, y) for f in binary] + [*converted, *others]

    check_all_pairs(function, np.array(values, dtype))


def _logistic(x):
    return np.where(x < 0, np.exp(x), 1) / (1 + np.exp(-abs(x)))


FUNCTIONS = {  # what gives the exact value in a wider type, and the units in the last place allowed
    "exponential": (np.exp, 1.2),
    "exponential_minus_one": (np.expm1, 2),
    "log": (np.log, 1),
    "log_plus_one": (np.log1p, 2),
    "logistic": (_logistic, 3),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 2),
    "tanh": (np.tanh, 3),
    "erf": (scipy.special.erf, 3),
    "erfc": (scipy.special.erfc, 6),
    "power": (np.power, 0.6),
}
SPECIAL = [0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 1e-40, 1e30, -1e30, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("bits", [512, *slow(256, 128)])
@pytest.mark.parametrize(
    ("name", "dtype"), [*((n, "f4") for n in FUNCTIONS), *((n, "f8") for n in list(FUNCTIONS)[:-3])]
)
def test_a_function_is_accurate_over_its_whole_range(name, dtype, bits):
    exact, most = FUNCTIONS[name]
    dtype, generator = np.dtype(dtype), np.random.default_rng(0)
    reach = 1.1 * np.log(np.finfo(dtype).max)
    x, y = (
        np.concatenate(
            [
                generator.integers(0, 256, 4096 * dtype.itemsize, np.uint8).view(dtype),
                generator.standard_normal(4096) * 3,
                generator.uniform(-reach, reach, 4096),
                special.ravel(),
            ],
            dtype=dtype,
        )
        for special in np.meshgrid(SPECIAL, SPECIAL)
    )
    operands = [x, y] if name == "power" else [x]
    actual = _computed(name, operands, TARGETS[bits])
    with np.errstate(all="ignore"):
        wide = exact(
            *(own.astype(np.longdouble if dtype == np.float64 else float) for own in operands)
        )
        rounded = wide.astype(dtype)
        errors = abs(actual - wide) / np.spacing(abs(rounded))
    is_special = ~np.isfinite(rounded) | (wide == 0)
    assert errors[~is_special].max() <= most
    np.testing.assert_array_equal(actual[is_special], rounded[is_special])
    np.testing.assert_array_equal(np.signbit(actual[wide == 0]), np.signbit(wide[wide == 0]))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_shorter_exponential_gives_the_same_bits(dtype):
    least = np.log(np.finfo(dtype).smallest_subnormal)
    x = np.concatenate(
        [np.linspace(least - 2, 0, 8188), [-0.0, -1e30, -np.inf, np.nan]], dtype=dtype
    )
    names = "exponential", "exponential_of_nonpositive"
    np.testing.assert_array_equal(*(_computed(name, [x], TARGETS[256]) for name in names))


def _computed(name, operands, target):
    """Call the function outside XLA, whose threads may treat subnormal numbers as zero."""
    code, result = Code(target), np.empty_like(operands[0])
    *inputs, output = (code.array(i, result.dtype) for i in range(len(operands) + 1))
    lanes = target.lanes(result.itemsize)
    for i in code.range(0, len(result), lanes):
        (output + i).store(apply(name, result.dtype, *((x + i).load(lanes) for x in inputs)))
    library = load_object(compile_object(code.kernel(name, 1, 1).assembly), ["kernel"])
    addresses = np.array([x.ctypes.data for x in (*operands, result)], np.uintp)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.address("kernel"))(addresses.ctypes.data)
    library.close()
    return result
