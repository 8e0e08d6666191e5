"""Loops and runs of small ops must be compiled whole on cpu, and give what they gave."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest

import xlacore as xc
from support import build, reducer
from xlacore import ir, passes
from xlacore.conformance import generate
from xlacore.conformance._oracles import describe_difference, tolerance_after
from xlacore.passes._xla._cpu_tuning import _outlining as outlining
from xlacore.passes._xla._cpu_tuning import _outlining_limits as limits
from xlacore.passes._xla._cpu_tuning._outlining import fuse_small_ops, report_loops
from xlacore.pjrt import jaxlib_has_quirk

ADD = reducer(lambda b, x, y: x + y, "f64")


def normal(*dims, dtype="f8"):
    return np.random.default_rng(dims).standard_normal(dims).astype(dtype)


def loop(b, step, state, *fixed, steps=30):
    """Repeat ``step(b, index, state, *fixed)``."""
    initial = b.Tuple(b.Constant(np.int32(0)), state, *fixed)
    shape, count = str(b.GetShape(initial)), 2 + len(fixed)

    def body(b, packed):
        index, state, *fixed = (b.GetTupleElement(packed, i) for i in range(count))
        return index + 1, step(b, index, state, *fixed), *fixed

    going_on = build(lambda b, packed: b.GetTupleElement(packed, 0) < steps, shape)
    return b.GetTupleElement(b.While(going_on, build(body, shape), initial), 1)


def looped(step, *arguments, steps=30):
    return build(lambda b, *given: loop(b, step, *given, steps=steps), *arguments)


def outcomes(computation):
    return [report.outcome for report in report_loops(passes.use_lapack(computation.computation))]


def optimized(computation, arguments, tmp_path, tolerance=1e-9):
    """Check the portable artifact on cpu against the interpreter, and return its final HLO."""
    computation.save(tmp_path / "program.mlirbc", "portable")
    loaded = xc.load(tmp_path / "program.mlirbc")
    executable = loaded.Compile(backend="cpu")
    expected = loaded.Compile(backend="interpreter")(*arguments)
    for pair in zip(ir.leaves(executable(*arguments)), ir.leaves(expected), strict=True):
        np.testing.assert_allclose(*pair, tolerance, tolerance)
    return executable.get_hlo_modules()[0].text


def assert_compiled_whole(text):
    entry = text[text.index("\nENTRY") :]
    assert any(" call(" in line and "xla_cpu_small_call" in line for line in entry.splitlines())
    assert " while(" not in entry
    assert text.count(" custom-call(") == text.count('target="xlacore.keep_subnormals"')
    assert not [word for word in (" sort(", "kCustom") if word in text]


def solve(b, _, x, a):
    factor = b.Cholesky(a @ b.Transpose(a, (1, 0)) + b.Constant(np.eye(3)))
    return b.Tanh(b.TriangularSolve(factor, x + 1, True, True) @ x)


def nested(b, i, x, a):
    def product(b, x):
        return loop(b, lambda b, _, x: b.Tanh(x @ x), x, steps=3)

    branches = build(product, "f64[3,3]"), build(lambda b, x: b.Sort(x), "f64[3,3]")
    return b.Conditional(b.Eq(i % 2, 0), x + a, branches[0], x * a, branches[1])


def write_rows(b, i, rows, a):
    zero = b.Constant(np.int32(0))
    row = b.Reshape(b.DynamicSlice(rows, [i, zero], (1, 9)), None, (3, 3))
    return b.DynamicUpdateSlice(rows, b.Reshape(b.Sin(row @ a), None, (1, 9)), [i + 1, zero])


def add_to_rows(b, i, rows, a):
    places = b.Reshape(b.Constant(np.int32([7, 7, 4990])) + i, None, (3, 1))
    return b.Scatter(rows, places, b.Sin(a @ a), ADD, xc.ScatterDimensionNumbers([1], [0], [0], 1))


def best_rows(b, _, x, a):
    def better(b, u, i, v, j):
        wins = (u > v) | (b.Eq(u, v) & (i < j))
        return b.Select(wins, u, v), b.Select(wins, i, j)

    operands = [b.Floor(x * a), b.BroadcastedIota(np.int32, (6, 5), 0)]
    starts = [b.Constant(-np.inf), b.Constant(np.int32(0))]
    found = b.Reduce(operands, starts, build(better, *["f64[]", "s32[]"] * 2), [0])
    return b.Sin(x + b.GetTupleElement(found, 0)) + b.ConvertElementType(
        b.GetTupleElement(found, 1), "f64"
    )


def add_outer_products(b, _, x, a):
    row = b.Slice(b.Sin(x), (0, 0), (1, 32))
    outer = b.DotGeneral(row, b.Slice(a, (1, 0), (2, 32)), (([0], [0]), ([], [])))
    return x + b.Transpose(outer, (1, 0))


def factorise(name):
    return lambda b, _, x, a: b.Sin(b.GetTupleElement(getattr(b, name)(x + a), 0))


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("step", "shapes"),
    [
        (solve, [(3, 3), (3, 3)]),
        slow(nested, [(3, 3), (3, 3)]),
        (write_rows, [(5000, 9), (3, 3)]),
        (add_outer_products, [(32, 32), (32, 32)]),
        slow(best_rows, [(6, 5), (6, 5)]),
        slow(add_to_rows, [(5000, 3), (3, 3)]),
        slow(factorise("LU"), [(4, 4), (4, 4)]),
        slow(factorise("QR"), [(2, 3, 3), (2, 3, 3)]),
        slow(lambda b, _, x, a: b.Tanh(a @ x * 0.1), [(20, 20), (20, 20)]),
        slow(lambda b, _, x, a: b.Tanh(a @ x * 0.1) @ a * 0.1, [(128,), (128, 128)]),
        slow(lambda b, _, x, a: a + b.Sin(x @ a * 1e-3), [(limits.MAX_ELEMENTS,)] * 2),
        slow(lambda b, _, x, a: b.Sort(b.Sin(x + a)), [(2, limits.MAX_SORTED)] * 2),
    ],
)
def test_a_loop_is_compiled_whole(step, shapes, tmp_path):
    arguments = [normal(*dims) for dims in shapes]
    computation = looped(step, *arguments, steps=16)
    if step in (write_rows, add_to_rows) and jaxlib_has_quirk("kernels_rewrite_updated_arrays"):
        assert "would write the whole array anew" in outcomes(computation)[0]
        text = optimized(computation, arguments, tmp_path)
        assert " while(" in text[text.index("\nENTRY") :]
        return
    assert outcomes(computation)[0] == "compiled whole"
    assert_compiled_whole(optimized(computation, arguments, tmp_path))


def test_an_outlined_function_may_have_an_argument_that_xla_finds_unused(tmp_path):
    def step(b, _, x, unused):
        return b.Tanh(x @ x) + b.Slice(b.Concatenate([x, unused], 0), (0, 0), (4, 4))

    arguments = normal(4, 4), normal(5, 4)
    assert_compiled_whole(optimized(looped(step, *arguments, steps=16), arguments, tmp_path))


def test_a_long_straight_program_is_compiled_whole(tmp_path):
    def program(b, x, a):
        for rows in [2, 3, 4, 5] * 4:
            x = b.Tanh(b.Slice(a, (0, 0), (rows, b.GetShape(x).dimensions()[0])) @ x)
        return x

    arguments = normal(2, 2), normal(5, 5)
    assert_compiled_whole(optimized(build(program, *arguments), arguments, tmp_path))


@pytest.mark.slow
def test_a_straight_program_that_repeats_itself_only_has_its_products_written_out(tmp_path):
    def program(b, x, a):
        for _ in range(20):
            x = b.Tanh(a @ x)
        return x

    arguments = normal(4, 4), normal(4, 4)
    text = optimized(build(program, *arguments), arguments, tmp_path)
    assert " dot(" not in text
    assert "xla_cpu_small_call" not in text


@pytest.mark.slow
def test_an_outlined_function_may_end_in_an_op_that_xla_would_share_among_threads(tmp_path):
    def program(b, x):
        for _ in range(150):
            x = b.Tanh(x * x * 0.9 + 0.1 * x + 0.2)
        return x

    arguments = [normal(256, dtype="f4")]
    assert_compiled_whole(optimized(build(program, *arguments), arguments, tmp_path, 1e-5))


def test_a_cube_root_in_a_loop_is_as_exact_as_outside_one():
    x = np.geomspace(1e-300, 1e300, 2000)
    computation = looped(lambda b, i, _, x: b.Cbrt(x + b.ConvertElementType(i % 1, "f64")), x, x)
    stays_apart = "less exactly" in outcomes(computation)[0]
    assert stays_apart == jaxlib_has_quirk("inexact_f64_cbrt_in_kernels")
    np.testing.assert_allclose(computation.Compile(backend="cpu")(x, x), np.cbrt(x), 1e-15)


@pytest.mark.parametrize("source", ["constant", "folded", "joined", "carried", "in the body"])
def test_a_loop_may_read_a_large_constant(source, tmp_path):
    table, x = normal(80, 50), normal(1, 50)

    def add_a_row(b, i, x, rows=None):
        rows = b.Constant(table) if rows is None else rows
        return x * 0.5 + b.DynamicSlice(rows, [i, b.Constant(np.int32(0))], (1, 50))

    def nested_rows(b, _, x, rows):
        return loop(b, add_a_row, b.Sort(x), rows, steps=80)

    def program(b, x):
        if source == "in the body":
            return loop(b, add_a_row, x, steps=80)
        rows = b.Constant(table)
        if source == "folded":
            rows = b.ConvertElementType(b.Constant(table.astype("f4")), "f64")
        elif source == "joined":
            ones, zeros = (
                b.Broadcast(b.Constant(np.float64(n)), [m]) for n, m in [(1, 1), (0, 3999)]
            )
            rows = b.Reshape(b.Concatenate([ones, zeros], 0), None, table.shape)
        return loop(b, nested_rows if source == "carried" else add_a_row, x, rows, steps=80)

    optimized(build(program, x), [x], tmp_path)


STACKING = """
import os, jax, numpy as np, xlacore as xc

def step(state, x):
    for _ in range(4):
        state = jax.numpy.tanh(state / 2 + x - state.min() / 4)
    return state, (state * 2, state.sum() - x, x * x, jax.numpy.exp(state) / state.max())

xs = np.linspace(0, 1, 2**17, dtype="f4").reshape(-1, 8)
program = xc.loads(jax.jit(lambda xs: jax.lax.scan(step, xs[0], xs)[1]).lower(xs).as_text())
results = program.Compile(backend="cpu")(xs)
os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
np.testing.assert_allclose(results, jax.lax.scan(step, xs[0], xs)[1], 1e-5, 1e-5)
"""


@pytest.mark.slow
def test_a_loop_that_stacks_several_large_results_is_compiled_whole():
    """XLA may still decline, which only its log shows."""
    logging = {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "thunk_emitter=2"}
    ended = subprocess.run(
        [sys.executable, "-c", STACKING],
        env={**os.environ, **logging, "XLACORE_CACHE": "off"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert "independent kernels" not in ended.stderr


def test_short_programs_are_left_alone():
    straight = build(lambda b, x: b.Sort(b.Cholesky(x @ x)), "f32[4,4]")
    short_loop = looped(lambda b, _, x: x @ x, "f32[4,4]", steps=3)
    for computation in straight, short_loop:
        assert fuse_small_ops(computation.computation) is computation.computation
    assert outcomes(short_loop) == ["too short to gain"]


def test_the_small_ops_around_an_obstacle_are_still_compiled_whole(tmp_path):
    def step(b, _, x, a):
        x = b.Real(b.Fft(b.Complex(x, x), xc.FftType.FFT, [3]))
        return b.Tanh(b.Tanh(a @ x @ a) @ a @ x * 0.1)

    arguments = normal(3, 3), normal(3, 3)
    computation = looped(step, *arguments, steps=3)
    assert outcomes(computation)[0].startswith("stopped by stablehlo.fft at ")
    text = optimized(computation, arguments, tmp_path)
    assert "xla_cpu_small_call" in text
    assert " dot(" not in text


@pytest.mark.parametrize(
    ("step", "shape", "reason"),
    [
        (lambda b, _, x: x @ x, "f32[64,64]", "its 262144 multiplies are faster in a library"),
        (lambda b, _, x: -x, "f32[5000]", "it works on 5000 elements"),
        (lambda b, _, x: b.Sort(x), "f32[100]", "it sorts 100 elements"),
        (lambda b, _, x: b.Cholesky(x), "f32[30,30]", "its matrix has 30 rows or columns"),
        (lambda b, _, x: b.GetTupleElement(b.Eigh(x), 0), "f32[3,3]", "lapack_ssyevd_ffi"),
        (lambda b, _, x: x + x, "s4[3]", "s4[3] cannot be compiled whole"),
    ],
)
def test_what_stops_a_loop(step, shape, reason):
    assert reason in outcomes(looped(step, shape))[0]


def test_a_program_grows_by_a_bounded_factor(monkeypatch):
    def size(n):
        computation = looped(factorise("LU"), f"f32[{n},{n}]", f"f32[{n},{n}]")
        return sum(1 for _ in fuse_small_ops(passes.use_lapack(computation.computation)).walk())

    assert size(3) < size(limits.MAX_ORDER) < 400

    def calling_twice(depth):
        callee = build(lambda b, x: x @ x, "f32[2,2]")
        for _ in range(depth):
            callee = build(lambda b, x, f=callee: b.Call(f, [b.Call(f, [x])]), "f32[2,2]")
        return callee

    for module in limits, outlining:
        monkeypatch.setattr(module, "MAX_OPS", 100)
    deep = looped(lambda b, _, x: b.Call(calling_twice(30), [x]), "f32[2,2]")
    assert f"it holds over {limits.MAX_OPS} ops" in outcomes(deep)[0]
    assert sum(1 for _ in fuse_small_ops(deep.computation).walk()) < 1000


def test_rounds_of_integer_mixing_are_unrolled(tmp_path):
    def mix(b, packed):
        count, x, y = (b.GetTupleElement(packed, i) for i in range(3))
        return count + 1, x + y, (y << 13 | y >> 19) ^ (x + y)

    def step(b, _, x, y):
        shape = "(s32[], u32[3], u32[3])"
        going_on = build(lambda b, packed: b.GetTupleElement(packed, 0) < 5, shape)
        mixed = b.While(going_on, build(mix, shape), b.Tuple(b.Constant(np.int32(0)), x, y))
        return b.GetTupleElement(mixed, 1) - b.GetTupleElement(mixed, 2)

    arguments = np.uint32([1, 2**31, 2**32 - 1]), np.uint32([7, 2**32 - 5, 0])
    assert optimized(looped(step, *arguments), arguments, tmp_path, 0).count(" while(") == 1


def test_show_names_the_op_that_stops_a_loop_and_its_line(xlacore_command, tmp_path):
    def step(b, _, x):
        inner = loop(b, lambda b, _, row: b.Tanh(row), b.Slice(x, [0], [4]))
        return b.Sort(x + b.Reduce(inner, 0.0, ADD, [0]))

    text = looped(step, "f64[100]").GetStableHloText()
    (tmp_path / "loop.mlir").write_text(text)
    lines = dict(enumerate(text.splitlines(), 1))
    outer, inner, sort = (n for n, line in lines.items() if "lo.while" in line or "lo.sort" in line)
    said = xlacore_command("show", "loop.mlir", "--passes", "cpu")
    assert said.splitlines()[-2:] == [
        f"loop at loop.mlir:{outer}: stopped by stablehlo.sort at loop.mlir:{sort}: "
        f"it sorts 100 elements, and not 1 to {limits.MAX_SORTED}",
        f"  loop at loop.mlir:{inner}: compiled whole",
    ]


@pytest.mark.parametrize(
    ("program", "shapes", "gone"),
    [
        (lambda b, x, y: x @ y, [(5, 80, 3, 4), (5, 80, 4, 4)], " dot("),
        slow(lambda b, x: b.LU(x), [(100, 4, 4)], "lapack_"),
    ],
)
def test_a_batch_of_small_matrices_calls_no_library(program, shapes, gone, tmp_path):
    arguments = [normal(*dims) for dims in shapes]
    text = optimized(build(program, *arguments), arguments, tmp_path)
    assert gone not in text
    assert "kCustom" not in text


def test_all_users_of_a_batched_product_see_the_same_bits():
    def program(b, x, y):
        products = x @ y
        greatest = b.Reduce(products, -np.inf, reducer(lambda b, x, y: b.Max(x, y)), [2])
        return b.Eq(products, greatest, [0, 1])

    arguments = normal(500, 3, 5, dtype="f4"), normal(500, 5, 4, dtype="f4")
    assert build(program, *arguments).Compile(backend="cpu")(*arguments).any(2).all()


@pytest.mark.parametrize("count", [2, slow(12)])
def test_the_fuzzer_draws_loops_that_are_compiled_whole(count):
    programs = (generate(f"loops/{count}/{index}", max_elements=256) for index in itertools.count())
    outlined = (p for p in programs if fuse_small_ops(p.module) is not p.module)
    for module, inputs in itertools.islice(outlined, count):
        both = (xc.Computation(module).Compile(backend=n)(*inputs) for n in ("cpu", "interpreter"))
        body = module.main.body
        for actual, expected, type in zip(*map(ir.leaves, both), body.result_types, strict=True):
            assert not describe_difference(actual, expected, tolerance_after(body.operations, type))
