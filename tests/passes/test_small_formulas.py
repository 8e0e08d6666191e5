"""The formulas for small ops must keep each op's contract, on hard values too."""

import itertools

import numpy as np
import pytest

import xlacore as xc
from xlacore import ir, passes
from xlacore.conformance._forms import Form, Scope
from xlacore.conformance._programs import Generator
from xlacore.passes import _decompose as decompose
from xlacore.passes._xla._cpu_tuning._powers import expand_powers
from xlacore.passes._xla._lapack_calls import call_lapack

BATCH = 40  # enough for cpu to expand it


def run(module, inputs, backend="interpreter"):
    return list(ir.leaves(xc.Computation(module).Compile(backend=backend)(*inputs)))


def before_and_after(d, results, formula, backend="interpreter"):
    """Run the draft on the interpreter, and on `backend` with its last op written by `formula`."""
    (module, inputs), last = d.program(results), d.operations[-1]
    expand = passes.formula(passes.Op(last.name, where=lambda op: op.results == last.results))
    expanded = expand(formula)(module)
    ir.verify(expanded)
    assert expanded is not module
    return run(module, inputs), run(expanded, inputs, backend)


def matrices(m, n, dtype, seed=0):
    parts = np.random.default_rng([m, n, seed]).standard_normal((2, BATCH, m, n))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def hilbert(n):
    return 1 / (np.arange(n)[:, None] + np.arange(n) + 1)


def assert_close(actual, expected, units=200):
    """Each matrix is judged by its own largest element."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    for got, wanted in zip(actual, expected, strict=True):
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(got, wanted, 0, units * np.finfo(actual.dtype).eps * scale)


def both_ways(routine, arrays, types, backend, **flags):
    d = Generator(0)
    results = call_lapack(d, routine, list(map(d.given, arrays)), types, **flags)
    return before_and_after(d, results, decompose.expand_linalg, backend)


def type_of(dtype, *dims):
    return ir.TensorType(np.dtype(dtype), (BATCH, *dims))


def on_both(*cases):
    """Run every case on the interpreter, and as slow tests on cpu."""
    quick = [pytest.param("interpreter", *case) for case in cases]
    return quick + [pytest.param("cpu", *case, marks=pytest.mark.slow) for case in cases[:2]]


@pytest.mark.parametrize(
    ("backend", "m", "n", "dtype"),
    on_both((5, 5, "f8"), (3, 3, "c8"), (1, 1, "f4"), (6, 3, "f4"), (2, 7, "c16")),
)
def test_lu_pivots_and_reports_as_lapack_does(backend, m, n, dtype):
    a = matrices(m, n, dtype)
    a[0], a[1], a[2, :, min(m, n) // 2], a[3, :, 0] = 0, 1, 0, -1  # singular, and tied pivots
    a[4] *= 1e18
    a[5] *= 1e-18
    types = [type_of(dtype, m, n), type_of("i4", min(m, n)), type_of("i4")]
    expected, (packed, pivots, info) = both_ways("getrf", [a], types, backend)
    assert_close(packed, expected[0])
    np.testing.assert_array_equal(pivots, expected[1], strict=True)
    np.testing.assert_array_equal(info, expected[2], strict=True)
    assert (info[0], info[2], info[6]) == (1, min(m, n) // 2 + 1, 0)


def test_lu_of_an_ill_conditioned_matrix_has_a_small_residual():
    a = np.broadcast_to(hilbert(12), (BATCH, 12, 12)).copy()
    a[1, 3, 4] = np.nan
    types = [type_of("f8", 12, 12), type_of("i4", 12), type_of("i4")]
    _, (packed, pivots, _) = both_ways("getrf", [a], types, "interpreter")
    rows, lower = hilbert(12), np.tril(packed[0], -1)
    for k, p in enumerate(pivots[0] - 1):
        rows[[k, p]] = rows[[p, k]]
    np.testing.assert_allclose((lower + np.eye(12)) @ np.triu(packed[0]), rows, 0, 1e-15)
    assert np.abs(lower).max() <= 1
    assert np.isnan(packed[1, -1, -1])
    assert set(pivots[1]) <= set(range(1, 13))


def positive_definite(n, dtype):
    """All but the first three."""
    a = matrices(n, n, dtype)
    a = a @ a.mT.conj() + np.eye(n, dtype=dtype)
    a[0], a[1, -1, -1], a[2, n // 2, n // 2] = 0, -1, -9
    return a


@pytest.mark.parametrize(
    ("backend", "n", "dtype", "uplo"),
    on_both((4, "f8", "L"), (3, "c8", "U"), (1, "f4", "L"), (7, "f4", "U"), (2, "c16", "L")),
)
def test_potrf_keeps_the_other_triangle_and_reports_the_failing_column(backend, n, dtype, uplo):
    a = positive_definite(n, dtype)
    a[3][np.triu_indices(n, 1) if uplo == "L" else np.tril_indices(n, -1)] = np.nan
    types = [type_of(dtype, n, n), type_of("i4")]
    expected, (factor, info) = both_ways("potrf", [a], types, backend, uplo=uplo)
    assert_close(factor[3:], expected[0][3:])
    np.testing.assert_array_equal(info, expected[1], strict=True)
    assert list(info[:4]) == [1, n, n // 2 + 1, 0]


@pytest.mark.parametrize(("backend", "dtype", "lower"), on_both(("f4", True), ("c16", False)))
def test_cholesky_is_nan_for_a_matrix_that_is_not_positive_definite(backend, dtype, lower):
    d = Generator(0)
    result = d("cholesky", d.given(positive_definite(4, dtype).reshape(5, 8, 4, 4)), lower=lower)
    (expected,), (actual,) = before_and_after(d, [result], decompose.expand_linalg, backend)
    assert_close(actual.reshape(-1, 4, 4), expected.reshape(-1, 4, 4))
    assert np.isnan(actual[0, :3]).all()


@pytest.mark.parametrize(
    ("backend", "side", "uplo", "trans_x", "diag"),
    on_both(*itertools.product("LR", "LU", "CNT", "NU")),
)
def test_trsm_reads_one_triangle_and_passes_on_a_zero_pivot(backend, side, uplo, trans_x, diag):
    dtype = "c16" if trans_x == "C" else "f8"
    a = matrices(4, 4, dtype) + 3 * np.eye(4)
    a[0, 2, 2] = 0 if dtype == "f8" else 1
    a[1][np.triu_indices(4, diag == "N") if uplo == "L" else np.tril_indices(4, -(diag == "N"))] = (
        np.nan
    )
    b = matrices(*((4, 3) if side == "L" else (3, 4)), dtype)
    flags = {"side": side, "uplo": uplo, "trans_x": trans_x, "diag": diag}
    (expected,), (x,) = both_ways("trsm", [a, b], [type_of(dtype, *b.shape[1:])], backend, **flags)
    assert_close(x, expected)
    assert np.isfinite(x[1]).all()


@pytest.mark.parametrize(
    ("backend", "m", "n", "dtype"), on_both((4, 4, "f8"), (6, 3, "f4"), (2, 5, "f8"), (1, 1, "f4"))
)
def test_qr_has_lapacks_reflectors(backend, m, n, dtype):
    a, k = matrices(m, n, dtype), min(m, n)
    a[0], a[1], a[2, :, 0], a[3, 0, 0] = 0, np.triu(a[1]), 0, -0.0
    a[4] *= 1e30  # whose squares overflow in f32
    a[5] *= 1e-25
    expected, actual = both_ways("geqrf", [a], [type_of(dtype, m, n), type_of(dtype, k)], backend)
    assert_close(np.triu(actual[0]), np.triu(expected[0]))
    assert_close(np.tril(actual[0], -1), np.tril(expected[0], -1))
    assert_close(actual[1], expected[1])
    reflectors = np.pad(expected[0][..., :k], [(0, 0), (0, 0), (0, m - k)])
    qs = both_ways("orgqr", [reflectors, expected[1]], [type_of(dtype, m, m)], backend)
    assert_close(qs[1][0], qs[0][0])


def test_a_lapack_call_of_the_wrong_types_is_not_expanded():
    d = Generator(0)
    call_lapack(d, "getrf", [d.given(matrices(3, 3, "f4"))], [type_of("f4", 3, 3), type_of("i4")])
    assert not decompose.can_expand_linalg(d.operations[-1])


@pytest.mark.parametrize(
    ("name", "formula", "applies"),
    [
        ("stablehlo.dot_general", decompose.dot_as_reduction, decompose.can_expand_dot),
        ("stablehlo.dot_general", decompose.dot_as_outer_products, decompose.can_expand_dot),
        ("stablehlo.scatter", decompose.scatter_as_loop, decompose.can_expand_scatter),
        (
            "stablehlo.scatter",
            decompose.scatter_as_selects,
            lambda op: decompose.can_expand_scatter(op) and decompose.scatter_selects(op) < 20,
        ),
        ("stablehlo.sort", decompose.sort_by_ranking, lambda op: op.attributes["is_stable"]),
        ("chlo.top_k", decompose.top_k_by_ranking, lambda op: op.attributes["k"]),
    ],
)
def test_random_ops_give_the_same_when_written_out(name, formula, applies):
    tried = 0
    for seed in itertools.count():
        d, style = Generator(seed), ["ordinary", "out_of_range", "limits"][seed % 3]
        dtype = np.dtype(d.rng.choice(["f4", "f8", "i4", "u1"]))
        # The terms of a scatter's sum and of a product are whole numbers in each of these styles.
        scope = Scope({"operands": "argument"}, d.sizes(d.rng.randint(1, 3), 5), 0, 16, 0.3, style)
        op = Form(d, name, dtype, scope).op
        if applies(op):
            results = op.results
            for expected, actual in zip(*before_and_after(d, results, formula), strict=True):
                np.testing.assert_array_equal(actual, expected, f"seed {seed}", strict=True)
            if (tried := tried + 1) == 25:
                break


def test_a_comparator_that_is_no_order_loses_no_element():
    d, x = Generator(0), np.float32([3, np.nan, 1, 2, np.nan, 0])
    less = ir.binary_region("compare", x.dtype, comparison_direction="LT")
    result = d("sort", d.given(x), dimension=0, regions=[less])
    _, (actual,) = before_and_after(d, [result], decompose.sort_by_ranking)
    np.testing.assert_array_equal(np.sort(actual), np.sort(x))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_powers_keep_their_accuracy_and_special_values(dtype):
    info, d = np.finfo(dtype), Generator(0)
    sizes = np.exp2(np.random.default_rng(0).uniform(info.minexp, info.maxexp - 0.01, 4000))
    x = np.concatenate([sizes, -sizes[:99], [0, -0.0, np.inf, -np.inf, np.nan, 1, -1]]).astype(
        dtype
    )
    exponents, base = [e / 2 for e in range(-8, 9) if e not in (-2, 0, 2, 4)], d.given(x)
    module, _ = d.program([d("power", base, d.full(base.type, e)) for e in exponents])
    assert "stablehlo.power" not in expand_powers(module).op_names
    for exponent, actual in zip(exponents, run(module, [x], "cpu"), strict=True):
        with np.errstate(all="ignore"):
            expected = np.power(x.astype(np.longdouble), np.full(x.shape, exponent)).astype(dtype)
        np.testing.assert_allclose(actual, expected, (abs(exponent) + 1) * info.eps, info.tiny)
        is_number = ~np.isnan(expected)
        assert (np.signbit(actual) == np.signbit(expected))[is_number].all(), exponent
