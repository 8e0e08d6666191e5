"""A quotient is rounded once, whatever XLA can find out about the divisor."""

import numpy as np
import pytest

import xlacore as xc
from support import assert_same, build, reducer
from xlacore import passes
from xlacore.pjrt import PjrtBackend

DIVISORS = np.arange(3, 67)
SLOW = pytest.mark.slow


def like(b, x, data):
    return b.Constant(np.asarray(data).astype(x.dtype))


def in_a_call(b, x, y):
    return b.Call(build(lambda b, x, y: x / y, str(b.GetShape(x)), str(b.GetShape(y))), [x, y])


def in_a_loop(b, x, y):
    def step(b, state):
        count, _, x, y = (b.GetTupleElement(state, i) for i in range(4))
        return count + 1, x / y, x + 1, y

    state = b.Tuple(b.Constant(np.int32(0)), x, x, y)
    shape = str(b.GetShape(state))
    test = build(lambda b, state: b.GetTupleElement(state, 0) < 3, shape)
    return b.GetTupleElement(b.While(test, build(step, shape), state), 1)


def padding(b, x):
    return b.Pad(x, like(b, x, 41), [(len(x), 0, 0), (0, 0, 0)])[: len(x)]


def in_a_map(b, x, y):
    return b.Map([x, y], reducer(lambda b, x, y: x / y, f"f{x.dtype.itemsize * 8}"), [0, 1])


QUOTIENTS = {
    "a scalar": lambda b, x, y: x / 41,
    "a row": lambda b, x, y: x / like(b, x, DIVISORS),
    "an array": lambda b, x, y: x / like(b, x, np.tile(DIVISORS, (len(x), 1))),
    "a sum of constants": lambda b, x, y: x / (like(b, x, DIVISORS) + 2),
    "an iota": lambda b, x, y: x / (b.Iota("s32", 64) + 3).astype(x.dtype),
    "a converted constant": lambda b, x, y: x / b.Constant(np.int32(41)).astype(x.dtype),
    "a slice of equals": lambda b, x, y: (
        x / b.DynamicSlice(b.Broadcast(like(b, x, 41), [99]), y[:1].astype("i4"), [64])
    ),
    "a choice of equals": lambda b, x, y: (
        x / b.Select(x > y, *[b.Broadcast(like(b, x, 41), x.shape)] * 2)
    ),
    "an integer times zero": lambda b, x, y: x / (y.astype("i4") * 0 + 41).astype(x.dtype),
    "an integer less itself": lambda b, x, y: x / ((n := x.astype("i4")) - n + 41).astype(x.dtype),
    "an array that is overwritten": lambda b, x, y: (
        x / b.DynamicUpdateSlice(x, b.Broadcast(like(b, x, 41), x.shape), np.int32([0, 0]))
    ),
    "padding": lambda b, x, y: x / padding(b, x),
    "the update of an array": lambda b, x, y: (
        x / b.DynamicUpdateSlice(y, like(b, x, [41]), np.int32([3]))[3]
    ),
    "a sum of nothing": lambda b, x, y: x / (x[:0].sum() + 41),
    "a power of zero": lambda b, x, y: x / (x**0.0 + 40),
    "a remainder by one": lambda b, x, y: x / (x.astype("uint32") % 1 + 41).astype(x.dtype),
    "a known choice": lambda b, x, y: x / b.Select(abs(x) < 0, x, b.Broadcast(y[38], x.shape)),
    "a complex part": lambda b, x, y: x / b.Imag(b.Complex(y, like(b, x, DIVISORS))),
    "in a map": lambda b, x, y: in_a_map(b, x, b.Broadcast(like(b, x, 41), x.shape)),
    "of padding": lambda b, x, y: padding(b, x) / 41,
    "of a known choice": lambda b, x, y: b.Select(abs(x) < 0, x, b.Broadcast(y[38], x.shape)) / 41,
    "of an iota": lambda b, x, y: b.Iota("s32", 128).astype(x.dtype) / 41,
    "of a constant": lambda b, x, y: like(b, x, np.arange(128)) / 41,
    "of a broadcast": lambda b, x, y: b.Broadcast(y, [3]) / 41,
    "of a broadcast by another": lambda b, x, y: b.Broadcast(y, [3]) / b.Broadcast(y + 2, [3]),
    "in a call": lambda b, x, y: in_a_call(b, x, like(b, x, 41)),
    "in a loop": lambda b, x, y: in_a_loop(b, x, like(b, x, 41)),
    "two constants": lambda b, x, y: x / 41 / 7,
    "a product first": lambda b, x, y: x * 3 / 41,
    "a product after": lambda b, x, y: x / 41 * 3,
    "a variable row": lambda b, x, y: x / y,
    "a formula of a broadcast": lambda b, x, y: x / b.Max(b.Broadcast(y[38], x.shape), 1),
    "a root": lambda b, x, y: x / b.Sqrt(x * 0 + y * y),
    "a row of roots": lambda b, x, y: x / b.Sqrt(y * y),
    "a quotient": lambda b, x, y: x / (y / (x + 1)),
    "two quotients": lambda b, x, y: (x / y) / (y / (x + 1)),
    "the greatest of each row": lambda b, x, y: (x / 41).max(1),
}


def operands(dtype):
    return (np.arange(1, 71)[:, None] * DIVISORS).astype(dtype), DIVISORS.astype(dtype)


@pytest.fixture(scope="module", params=["cpu", pytest.param("with gpu's fixes", marks=SLOW)])
def xla(request):
    if request.param == "cpu":
        return xc.get_local_backend("cpu")
    return PjrtBackend.for_cpu(passes=passes.xla_fixes(on_cpu=False))


@pytest.mark.parametrize("dtype", ["f4", pytest.param("f8", marks=SLOW)])
@pytest.mark.parametrize("name", QUOTIENTS)
def test_a_quotient_has_the_interpreters_bits(name, dtype, xla):
    x, y = operands(dtype)
    program = build(QUOTIENTS[name], x, y)
    assert_same(*(program.Compile(backend=own)(x, y) for own in (xla, "interpreter")))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "complex64", "complex128"])
def test_other_dtypes_divide_exactly(dtype, xla):
    divisors = np.arange(3, 128).astype(dtype)
    program = build(lambda b, x: (x / like(b, x, divisors), x[38] / 41, x[52] / 11 / 5), divisors)
    assert all((own == 1).all() for own in program.Compile(backend=xla)(divisors))


def test_a_division_inside_a_reducer_is_exact(xla):
    x = np.float32([[41], [82]])
    program = build(lambda b, x: b.Map([x, x], reducer(lambda b, x, y: x / 41 + y), [0, 1]), x)
    assert_same(program.Compile(backend=xla)(x), x / 41 + x)


def test_a_lone_term_is_all_of_its_sum(xla):
    """Only a softmax that takes the maximum off may multiply by the reciprocal of its sum."""
    x = np.stack([np.linspace(0, 9, 64), np.full(64, -np.inf)], 1).astype("f4")
    program = build(lambda b, x: (e := b.Exp(x - 1)) / e.sum(1, keepdims=True), x)
    assert (program.Compile(backend=xla)(x) == [1, 0]).all()


def test_a_softmax_and_a_quotient_of_arguments_are_left_alone():
    def softmax(b, x):
        powers = b.Exp((y := b.Select(x > 0, x, -x)) - y.max(1, keepdims=True))
        return powers / powers.sum(1, keepdims=True), x / (x * x + 1)

    module = build(softmax, "f32[4,5]").computation
    assert all(fix(module) is module for fix in passes.xla_fixes())


def test_a_power_of_two_is_left_to_become_a_product():
    module = build(lambda b, x: x / 8 / np.float32([0.25, -2]), "f32[2]").computation
    assert all(fix(module) is module for fix in passes.xla_fixes())


def test_a_quotient_of_a_short_iota_is_exact_and_is_folded():
    def program(b):
        return b.Floor((b.Iota(np.float32, 90) + 1) / 41)

    executable = build(program).Compile(backend="cpu")
    assert_same(executable(), (np.arange(1, 91) // 41).astype(np.float32))
    assert " divide(" not in executable.get_hlo_modules()[0].to_string()


def test_a_constant_over_a_broadcast():
    x, y = np.linspace(-3, 3, 65, dtype=np.float32), np.float32([0.7])
    program = build(lambda b, y: b.Constant(x) / b.BroadcastInDim(y * -1, (65,), (0,)), "f32[1]")
    assert_same(program.Compile(backend="cpu")(y), x / -y)
