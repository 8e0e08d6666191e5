"""Faults that take more than one op, or constants. The conformance cases cover the others."""

import numpy as np
import pytest

import xlacore as xc
from support import assert_same, build, reducer, run, run_python
from xlacore import passes
from xlacore.conformance._cases import GoldenCheck, all_cases
from xlacore.conformance._oracles import EXACT
from xlacore.conformance._programs import Generator, ops
from xlacore.passes._xla._fixes import _indices as indices
from xlacore.passes._xla._fixes import _softmax as softmax
from xlacore.passes._xla._fixes._ynnpack import keep_zeros_after_reductions

ADD = reducer(lambda b, x, y: x + y, "s32")


def test_a_program_without_a_fault_comes_back_untouched():
    def program(b, x, i):
        rows = b.Gather(x, i, xc.GatherDimensionNumbers([1], [0], [0], 1), (1, 4))
        summed = b.Scatter(x, i, rows, ADD, xc.ScatterDimensionNumbers([1], [0], [0], 1))
        pooled = b.ReduceWindow(b.Pad(summed, 0, [(1, 1, 0)] * 2), 0, ADD, (2, 2), (1, 1), "SAME")
        return b.Sort(b.Clamp(0, b.Div(pooled @ pooled, 3) ** 2, 9))

    module = build(program, "s32[4,4]", "s32[2]").computation
    for fix in passes.xla_fixes():
        assert fix(module) is module, fix.__name__


@pytest.mark.parametrize(
    "case",
    [
        "add/pred/limits",
        "clamp/pred/limits",
        "compare/f32/limits",
        "compare/f8e5m2fnuz/limits",
        "count_leading_zeros/s8/limits",
        "power/s4/limits",
        "sort/f32/long_axis",
    ],
)
def test_constant_folding_is_right(case):
    trial, draft = all_cases()[case].make(), Generator(0)
    results = draft.inline(
        trial.program.module.main.body, [draft.constant(x) for x in trial.program.inputs]
    )
    tolerance = getattr(trial, "tolerance", EXACT)  # special forms have none, and a sort is exact
    check = GoldenCheck(draft.program(results), trial.expected_values(), tolerance)
    check(xc.get_local_backend("cpu"))


def test_a_crop_before_a_window(backend):
    def program(b, x):
        cropped = b.Pad(x, 0, [(0, 0, 1), (-2, 0, 0)])
        return b.ReduceWindowWithGeneralPadding(
            cropped, 0, ADD, (1, 2), (1, 1), (), (), [(0, 0), (1, 0)]
        )

    assert_same(run(backend, program, np.int32([[1, 20, 300, 4000]])), np.int32([[300, 4300]]))


def test_a_convolution_that_crops(backend):
    x, kernel = np.arange(384, dtype="f4").reshape(1, 8, 6, 8), np.eye(8, dtype="f4")[None, None]

    def program(b, x, kernel):
        return b.ConvGeneralDilated(
            x, kernel, (1, 1), [(0, 0), (-5, 1)], (), (), ("NHWC", "HWIO", "NHWC")
        )

    assert_same(
        run(backend, program, x, kernel), np.pad(x[:, :, 5:], [(0, 0), (0, 0), (0, 1), (0, 0)])
    )


def test_a_scatter_drops_the_whole_of_a_window_that_sticks_out(backend):
    def program(b, x, i, updates):
        return b.Scatter(x, i, updates, ADD, xc.ScatterDimensionNumbers([1], [], [0], 1))

    updates = np.int32([[1, 2, 3], [10, 20, 30], [100, 200, 300]])
    result = run(backend, program, np.zeros(4, "i4"), np.int8([-2, 1, 2]), updates)
    assert_same(result, np.int32([0, 10, 20, 30]))


def test_a_maximum_after_a_clamp_with_crossed_bounds(backend):
    assert (
        run(backend, lambda b, low, x: b.Max(low, b.Clamp(low, x, 1)), np.int32(5), np.int32(3))
        == 5
    )


def test_a_tie_in_a_padded_window_goes_to_the_first(backend):
    def gradient(b, x):
        pick = reducer(lambda b, x, y: x >= y, "s32")
        return b.SelectAndScatter(
            x, pick, (2, 2), (1, 1), "SAME", np.diag(np.int32([1, 0, 0])), 0, ADD
        )

    result = run(backend, gradient, np.int32([[0, 1, 0], [1, 0, 0], [0, 0, 0]]))
    assert np.argwhere(result).tolist() == [[0, 1]]


def test_what_kills_plain_xla():
    run_python("""
        x = np.arange(6144, dtype="f4").reshape(3, 1, 2, 2, 8, 8, 8) % 5
        add = reducer(lambda b, x, y: x + y)
        assert_same(run("cpu", lambda b, x, y: b.Reduce(x * y, 0, add, [3]), x, x), (x * x).sum(3))
        reshaped = run("cpu", lambda b, x, y: b.Reduce(b.Reshape(x * y, None, (6, 2, 512)), 0, add, [1]), x, x)
        assert_same(reshaped, (x * x).reshape(6, 2, 512).sum(1))

        n, zeros = np.int32([7, -7]), np.int32([0, 0])
        assert_same(run("cpu", lambda b: (b.Div(n, zeros), b.Rem(n, zeros))), (zeros - 1, n))

        assert run("cpu", lambda b: b.ConvertElementType(b.BroadcastedIota("c64", (5, 1), 1), "u32")).max() == 0

        z = np.complex128([1 + 2j])
        assert_same(run("cpu", lambda b, z: b.BitcastConvertType(z, "c64"), z), z.view("c8")[None])

        halve = build(lambda b, x: x / 2, "f32[]")
        shrink = reducer(lambda b, x, y: b.Max(x, b.While(build(lambda b, x: x > 1, "f32[]"), halve, y)))
        assert run("cpu", lambda b, x: b.Reduce(x, 0, shrink, [0]), np.float32([3, 7, 5])) == 0.875
    """)


def test_a_gather_from_a_dynamic_slice_that_is_out_of_range(backend):
    def program(b, x, starts, index):
        window = b.DynamicSlice(x, starts, (4, 3))
        return b.Gather(window, index, xc.GatherDimensionNumbers([0], [0], [0], 0), (1, 1))

    x = np.arange(25, dtype="i4").reshape(5, 5)
    assert_same(run(backend, program, x, np.int32([1, 4]), np.int32([3])), x[4, 2:3])


@pytest.mark.parametrize("nested", [False, True])
def test_only_the_starts_of_nested_slices_are_clamped(nested):
    inner = build(lambda b, x, i: b.DynamicSlice(x, i, [2]), "s32[5]", "s32[1]")

    def program(b, x, y, i):
        outer = b.DynamicSlice(x, i, [5])
        return outer, b.Call(inner, [outer if nested else y, i]), b.DynamicSlice(y, i, [3])

    computation = build(program, "s32[9]", "s32[5]", "s32[1]")
    clamped = indices.clamp_starts_of_nested_slices(computation.computation)
    assert [op.name for op in clamped.walk()].count("stablehlo.clamp") == 2 * nested
    arguments = np.arange(9, dtype="i4"), np.arange(5, dtype="i4"), np.int32([7])
    assert_same(*(computation.Compile(backend=name)(*arguments) for name in ("cpu", "interpreter")))


def test_a_scatter_reads_a_slice_whose_start_is_out_of_range():
    def program(b, x, starts, row):
        numbers = xc.ScatterDimensionNumbers([], [0, 1], [0], 0)
        return b.Scatter(
            b.DynamicSlice(x, starts, [4, 3]), row, b.Constant(np.int32(1)), ADD, numbers
        )

    arguments = np.arange(72, dtype="i4").reshape(8, 9), np.int32([7, 8]), np.int32([0])
    assert_same(*(run(name, program, *arguments) for name in ("cpu", "interpreter")))


def test_regions_that_xla_aborts_on_run_or_are_refused():
    run_python("""
        import pytest
        x, add = np.float32([2, 1]), reducer(lambda b, x, y: x + y)
        sorting = build(lambda b, x: b.Reduce(b.Sort(b.Iota("f32", 3) * x), 0, add, [0]), "f32[]")
        assert_same(run("cpu", lambda b, x: b.Map([x], sorting, [0]), x), 3 * x)
        looping = reducer(lambda b, x, y: b.Call(sorting, [x]) < y)
        for refused in (lambda b, x: b.Sort(x, 0, looping), lambda b, x: b.Rem(b.Complex(x, x), 2)):
            with pytest.raises(xc.UnsupportedError):
                run("cpu", refused, x)
    """)


def test_integers_of_under_8_bits_wrap_and_compare(backend):
    def program(b, x, y):
        return b.ConvertElementType(x * x, "s8"), b.ConvertElementType(b.Max(y, -1), "s8")

    x, y = (np.int8([1, -2, n]).astype(dtype) for n, dtype in ((7, "int4"), (0, "int2")))
    assert_same(run(backend, program, x, y), (np.int8([1, 4, 1]), np.int8([1, -1, 0])))


SUM, MAX, MIN = (reducer(lambda b, x, y, f=f: getattr(b, f)(x, y)) for f in ("Add", "Max", "Min"))
EXTREMES = {
    "of rows": lambda b, x: b.Reduce(x, -np.inf, MAX, [1]),
    "of everything": lambda b, x: b.Reduce(x, 0, MIN, [0, 1]),
    "of windows": lambda b, x: b.ReduceWindow(x, -np.inf, MAX, (4, 4), (4, 4), "VALID"),
    "before a sum": lambda b, x: b.Reduce(b.Max(x, 0), 0, SUM, [1]),
    "between sums": lambda b, x: b.Reduce(
        b.Min(b.Reduce(x, 0, SUM, [0]), 1) + b.Iota("f32", 64), 0, SUM, [0]
    ),
    "after a sum": lambda b, x: b.Max(b.Sub(x, b.Reduce(x, 0, SUM, [1]), [0]), 0),
    "before a product": lambda b, x: b.DotGeneral(
        b.Max(x, 0), np.ones((64, 64), "f4"), (([1], [1]), ([0], [0]))
    ),
    "in disguise": lambda b, x: b.Reduce(x, -np.inf, reducer(lambda b, x, y: b.Max(x, y) * 1), [1]),
    "of two arrays": lambda b, x: b.Reduce(b.Min(x, b.Trans(x)), 0, SUM, [1]),
    "of both bounds": lambda b, x: b.Reduce(b.Min(2, b.Max(x + x, -2)), 0, SUM, [1]),
    "of an activation": lambda b, x: b.Reduce(b.Max(x + 1, 0), 0, SUM, [1]),
    "with its identity": lambda b, x: b.Reduce(b.Max(-np.inf, x), 0, SUM, [0]),
}


@pytest.mark.parametrize("extreme", EXTREMES)
def test_a_large_extreme_keeps_nan_and_makes_none(extreme):
    program = build(EXTREMES[extreme], "f32[64,64]")
    cpu, interpreter = (program.Compile(backend=name) for name in ("cpu", "interpreter"))
    for special in np.nan, np.inf, -np.inf, 2.0**100:
        x = np.ones((64, 64), "f4")
        x[7, 33] = special
        assert_same(cpu(x), interpreter(x))


@pytest.mark.parametrize("dtype", ["bf16", "f16", "f64", "f8e4m3fn"])
def test_a_large_maximum_keeps_nan_in_any_float(dtype):
    x = np.full((2, 4096), 400, xc.Shape(f"{dtype}[]").numpy_dtype())
    x[1, 33] = np.nan
    greatest = reducer(lambda b, x, y: b.Max(x, y), dtype)
    result = run("cpu", lambda b, x: b.Reduce(b.Min(x, 256), 0, greatest, [1]), x)
    assert_same(result.astype("f4"), np.float32([256, np.nan]))


@pytest.mark.parametrize(
    ("compute", "expected"),
    [
        (lambda b, x: x - 9, 254),
        (lambda b, x: x * 40, 24),
        (lambda b, x: b.Div(x, 4), 1),
        (lambda b, x: b.ConvertElementType(b.ConvertElementType(x, "f32") / 4, "u8"), 1),
    ],
)
def test_bytes_wrap_and_truncate_next_to_a_large_reduction(compute, expected):
    greatest = reducer(lambda b, x, y: b.Max(x, y), "u8")
    x = np.full(4096, 7, "u1")
    assert run("cpu", lambda b, x: b.Reduce(compute(b, x), 0, greatest, [0]), x) == expected


def test_bytes_wrap_before_a_product_of_vectors():
    x, ones = np.full(4096, 100, "i1"), np.ones(4096, "f4")
    assert run("cpu", lambda b, x, y: b.ConvertElementType(x + x, "f32") @ y, x, ones) == -56 * 4096


@pytest.mark.parametrize(
    ("axis", "also", "is_softmax"),
    [
        (0, "", True),
        (1, "", False),
        (0, "greatest", False),
        (0, "powers", False),
        (0, "total", False),
    ],
)
def test_only_the_maximum_of_a_whole_softmax_needs_no_mending(axis, also, is_softmax):
    def program(b, x):
        greatest = b.Reduce(x, -np.inf, MAX, [1])
        powers = b.Exp(b.Sub(x, greatest, [axis]))
        total = b.Reduce(powers, 0, SUM, [1])
        return b.Div(powers, total, [0]), {
            "greatest": greatest,
            "powers": powers,
            "total": total,
        }.get(also, x)

    x, computation = np.ones((64, 64), "f4"), build(program, "f32[64,64]")
    x[7, 33] = np.nan
    assert bool(softmax.softmax_maxima(computation.computation)) == is_softmax
    assert_same(*(computation.Compile(backend=name)(x) for name in ("cpu", "interpreter")))


@pytest.mark.parametrize("dtype", ["f32", "f64", "s32", "pred"])
def test_a_complex_constant_converts_to_its_real_part(dtype, backend):
    z = np.complex64([2 + 3j, 3j])
    program = build(lambda b: b.ConvertElementType(b.Constant(z), dtype))
    result = program.Compile(backend=backend)()
    assert_same(result, z.real.astype(result.dtype))


@pytest.mark.parametrize("name", ["e4m3fnuz", "e5m2fnuz", "e4m3b11fnuz", "e8m0fnu"])
def test_next_after_without_a_negative_zero(name, backend):
    x, y = (own.view(f"float8_{name}") for own in np.indices((256, 256), np.uint8))
    with np.errstate(all="ignore"):
        values = np.unique(x[~np.isnan(x)].astype("f8"))
        start, goal = x.astype("f8"), y.astype("f8")
        places = np.searchsorted(values, start) + (goal > start) - (goal < start).astype(int)
        expected = np.where(np.isnan(start + goal), np.nan, values.take(places, mode="clip"))
        assert_same(run(backend, lambda b, x, y: b.NextAfter(x, y), x, y).astype("f8"), expected)


@pytest.mark.parametrize("name", "sqrt log log1p asin acos atan asinh acosh atanh".split())
def test_the_sign_of_a_zero_chooses_the_side_of_a_branch_cut(name):
    pairs = [(x, y) for x in (-2, -0.5, 0.5, 2) for y in (0.0, -0.0, 0.3, -0.3)]
    z = np.complex64([complex(*order) for pair in pairs for order in (pair, pair[::-1])])
    program = build(lambda b, x: getattr(xc.ir.tensor, name)(x), "c64[32]")
    np.testing.assert_allclose(program.Compile(backend="cpu")(z), getattr(np, name)(z), rtol=1e-5)


@pytest.mark.parametrize("extreme", ["Max", "Min"])
def test_zeros_keep_their_order_before_and_after_a_reduction(extreme):
    def program(b, x, y):
        choose = getattr(b, extreme)
        return (1 / choose(x, y)).sum(1), choose(x.sum(1) * 0, y[:, 0])

    x, y = np.random.default_rng(0).choice(np.float32([0.0, -0.0, -1, 1]), (2, 4096, 2))
    own, expected = (run(name, program, x, y) for name in ("cpu", "interpreter"))
    assert_same(own, expected)
    assert_same(np.signbit(own[1]), np.signbit(expected[1]))


def test_odd_functions_of_a_reduction_keep_the_sign_of_a_zero():
    g, labels = (
        Generator(0),
        ("sign", "sine", "tan", "tanh", "exponential_minus_one", "log_plus_one"),
    )
    zeros = {label: g.argument(np.full((4096, 2), -0.0), np.float32) for label in labels}
    zeros["negate"] = g.argument(np.zeros((4096, 2)), np.float32)
    module, inputs = g.program([x.max(1).apply(label).value for label, x in zeros.items()])
    assert np.signbit(xc.get_local_backend("cpu").compile(module)(*inputs)).all()


@pytest.mark.parametrize("start", [0.0, -0.0])
def test_a_sum_of_odd_functions_is_fenced_only_if_it_may_be_a_negative_zero(start):
    def program(b, x):
        total = build(lambda b, x, y: x + y, "f32[]", "f32[]")
        return b.Reduce(b.Sin(x.max(1)), np.float32(start), total, [0])

    computation = build(program, "f32[4096,2]")
    module = computation.computation
    assert (keep_zeros_after_reductions(module) is not module) == np.signbit(start)
    total = computation.Compile(backend="cpu")(np.full((4096, 2), -0.0, np.float32))
    assert total == 0
    assert not np.signbit(total) or np.signbit(start)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("image", "weights", "groups"),
    [
        ((1, 1, 2, 65568), (1, 2, 1, 131136), {"feature_group_count": 65568}),
        ((15, 6, 15, 1), (7, 2, 1, 24), {"batch_group_count": 3}),
    ],
)
def test_groups_of_integers_neither_exhaust_the_memory_nor_abort(image, weights, groups):
    g, int16 = Generator(0), np.dtype(np.int16)
    x, filters = g.varied(int16, *image), g.varied(int16, *weights)
    result = ops.convolve(x, filters, lhs_dilation=(2, 2), dtype=np.dtype(np.int32), **groups)
    module, inputs = g.program([result.value])
    own, expected = (xc.get_local_backend(name).compile(module) for name in ("cpu", "interpreter"))
    assert_same(own(*inputs), expected(*inputs))


@pytest.mark.parametrize("dtype", [np.int8, np.uint32])
def test_a_convolution_of_constants_wraps_around(dtype):
    g = Generator(0)
    x, weights = (g.varied_array(np.dtype(dtype), *dims) for dims in ((1, 3, 3, 2), (1, 1, 2, 4)))
    module, _ = g.program([ops.convolve(g.literal(x), g.literal(weights)).value])
    assert_same(xc.get_local_backend("cpu").compile(module)()[0], x @ weights[0, 0])


def test_complex_powers_at_the_edges(backend):
    vanishing = [(0, 1 + 2j), (-0.0, 0.5), (2, -np.inf), (0.5, np.inf), (np.inf, -1 + 2j)]
    known = dict.fromkeys([*vanishing, (np.inf, -1)], 0) | {(0, 0): 1, (1, np.inf): 1}
    for z, w in (-2, 200 + 40j), (1e-40, 1j), (3e38 + 3e38j, 0.5), (complex(-4, -0.0), 0.5):
        known[z, w] = complex(np.complex64(z)) ** w
    z, w = np.complex64(list(known)).T
    result = run(backend, lambda b, z, w: b.Pow(z, w), z, w)
    np.testing.assert_allclose(result, list(known.values()), rtol=5e-5)


def test_a_product_of_integers_may_name_an_algorithm(backend):
    program = xc.loads("""func.func @main(%x: tensor<2x2x2xi64>) -> tensor<2x2x2xi64> {
      %y = stablehlo.dot_general %x, %x, batching_dims = [0] x [0], contracting_dims = [2] x [1], algorithm = <lhs_precision_type = tf32, rhs_precision_type = tf32, accumulation_type = f32, lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = 1, allow_imprecise_accumulation = false> : (tensor<2x2x2xi64>, tensor<2x2x2xi64>) -> tensor<2x2x2xi64>
      return %y : tensor<2x2x2xi64> }""")
    x = np.arange(8).reshape(2, 2, 2) + 2**20
    assert_same(program.Compile(backend=backend)(x), x @ x)
