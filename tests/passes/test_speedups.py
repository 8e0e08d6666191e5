"""Each pass must fire on the programs that it is for, and leave their results as they were."""

import jax
import numpy as np
import pytest

import xlacore as xc
from support import assert_same, build, reducer
from xlacore import passes
from xlacore.passes._analysis._loops import trip_count
from xlacore.passes._xla._cpu_tuning import _flags as flags
from xlacore.passes._xla._cpu_tuning import _loops as loops
from xlacore.passes._xla._cpu_tuning import _products as products


def integers(*dims, dtype="f4"):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(sum(dims)).integers(-4, 5, dims).astype(dtype)


def assert_rewritten_faithfully(rewrite, program, *arguments):
    computation = build(program, *arguments)
    rewritten = rewrite(computation.computation)
    assert rewritten != computation.computation
    expected = computation.Compile(backend="interpreter")(*arguments)
    actual = xc.Computation(rewritten).Compile(backend="cpu")(*arguments)
    assert_same(actual, expected)
    assert_same(*(np.signbit(x) & ~np.isnan(x) for x in (actual, expected)))


def counted(b, step, state, *fixed, start=0, limit=6, stride=1, dtype=np.int32):
    initial = b.Tuple(b.Constant(dtype(start)), state, *fixed)
    shape = str(b.GetShape(initial))

    def body(b, parts):
        index, state, *fixed = (b.GetTupleElement(parts, i) for i in range(2 + count))
        return index + stride, step(b, state, *fixed), *fixed

    count = len(fixed)
    going_on = build(lambda b, parts: b.GetTupleElement(parts, 0) < limit, shape)
    return b.GetTupleElement(b.While(going_on, build(body, shape), initial), 1)


def shifted(b, grid):
    return grid - b.Pad(b.SliceInDim(grid, 1, 64, 1, 0), 1, [(0, 1, 0), (0, 0, 0)])


def test_small_programs_are_left_alone():
    def program(b, x):
        total = b.Reduce(b.Sort(x @ x), 0, reducer(lambda b, x, y: x + y), [0])
        return counted(b, lambda b, row, x: x @ row, total, x)

    module = build(program, "f32[8,8]").computation
    for speedup in passes.cpu_speedups():
        assert speedup(module) is module, speedup.__name__


@pytest.mark.parametrize(("features", "width"), [(("avx2",), None), (("avx512f",), 512)])
def test_vectors_are_as_wide_as_the_processors(features, width, monkeypatch):
    monkeypatch.setattr(flags, "processor_features", lambda: features)
    module = flags.use_wide_vectors(build(lambda b, x: -x, "f32[4096]").computation)
    assert passes.cpu_flags(module).get("xla_cpu_prefer_vector_width") == width


@pytest.mark.parametrize(("start", "limit", "stride"), [(0, 6, 1), (0, 7, 1), (-3, 11, 3)])
def test_a_stencil_takes_as_many_steps_as_before(start, limit, stride):
    assert_rewritten_faithfully(
        loops.unroll_loops,
        lambda b, grid: counted(b, shifted, grid, start=start, limit=limit, stride=stride),
        integers(64, 64),
    )


@pytest.mark.parametrize(
    ("loop", "count"),
    [
        ({"start": 9}, 0),
        ({"limit": 126, "stride": 2, "dtype": np.int8}, 63),
        ({"limit": 127, "stride": 2, "dtype": np.int8}, None),  # it wraps round, for ever
        ({"stride": 0}, None),
        ({"stride": -1}, None),
        ({"dtype": np.float32}, None),
    ],
)
def test_counting_the_steps_of_a_loop(loop, count):
    module = build(lambda b, x: counted(b, lambda b, x: -x, x, **loop), "f32[]").computation
    producers = {result: op for op in module.walk() for result in op.results}
    assert trip_count(module.main.body.operations[-1], producers.get) == count


@pytest.mark.parametrize(
    ("step", "dims"),
    [
        (lambda b, state, matrix: matrix @ state, (12,)),
        (lambda b, state, matrix: state @ matrix, (12,)),
        (lambda b, state, matrix: state @ matrix, (1, 12)),
        (lambda b, state, matrix: matrix @ state - matrix @ -state, (12, 1)),
    ],
)
def test_small_products_in_a_loop(step, dims):
    assert_rewritten_faithfully(
        loops.expand_small_dots,
        lambda b, state, matrix: counted(b, step, state, matrix, limit=3),
        integers(*dims, dtype="f8"),
        integers(12, 12, dtype="f8"),
    )


@pytest.mark.parametrize(
    ("step", "shapes"),
    [
        (lambda b, matrix, vector: matrix + matrix @ vector, ["f32[16,16]", "f32[16]"]),
        (lambda b, vector, matrix: matrix @ b.Tanh(matrix @ vector), ["f32[16]", "f32[16,16]"]),
        (
            lambda b, rows, matrix: rows + b.Slice(rows, [0, 0], [1, 16]) @ matrix,
            ["f32[99,16]", "f32[16,16]"],
        ),
    ],
    ids=["the matrix changes", "it feeds another", "it is broadcast"],
)
def test_a_product_that_is_left_as_it_is(step, shapes):
    module = build(lambda b, x, y: counted(b, step, x, y), *shapes).computation
    assert loops.expand_small_dots(module) is module


def test_a_loop_loses_the_state_that_nothing_reads():
    def program(x):
        def step(i, state):
            wanted, feeding, unread = state
            return wanted + feeding, feeding * 2, unread + wanted

        return jax.lax.fori_loop(0, 3, step, (x, x, x))[0]

    x = np.arange(4, dtype=np.float32)
    module = passes.canonicalize(
        passes.inline_calls(xc.loads(jax.jit(program).lower(x).as_text()).computation)
    )
    (loop,) = (op for op in module.walk() if op.name == "stablehlo.while")
    assert [value.type.dims for value in loop.results if value.type.rank] == [(4,), (4,)]
    assert_same(xc.Computation(module).Compile(backend="interpreter")(x), 8 * x)


def test_transposing_before_multiplying():
    assert_rewritten_faithfully(
        products.transpose_before_multiplying,
        lambda b, x, y: b.DotGeneral(x, y, (([0], [1]), ([], []))),
        integers(20, 30),
        integers(10, 20),
    )


def test_inlining_stops_short_of_a_program_that_would_explode():
    def calling_twice(depth):
        callee = build(lambda b, x: b.Reduce(x, 1, reducer(lambda b, x, y: x + y), []), "f32[4]")
        for _ in range(depth):
            callee = build(lambda b, x, f=callee: b.Call(f, [b.Call(f, [x])]), "f32[4]")
        return callee.computation

    assert "func.call" not in passes.inline_small_programs(calling_twice(3)).op_names
    deep = calling_twice(40)
    assert passes.inline_small_programs(deep) is deep
