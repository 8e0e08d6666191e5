"""Each kind of kernel on random forms, and at every size around the width of a vector."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from kernel_checks import (
    TARGETS,
    check,
    check_compiles_for_aarch64,
    computation_of,
    drawn,
    kernel_names,
)
from kernel_programs import FAMILIES, Draw, check_drawn
from xlacore_cpu._kernels.llvm import Target
from xlacore_cpu._kernels.rows import _streams

SLOW = pytest.mark.slow


@pytest.mark.parametrize("seeds", [range(2), pytest.param(range(2, 26), marks=SLOW)], ids=str)
@pytest.mark.parametrize("name", FAMILIES)
def test_random_programs_give_the_interpreters_bits(name, seeds):
    with_kernels = [bool(kernel_names(check_drawn(name, seed))) for seed in seeds]
    assert sum(with_kernels) >= 0.75 * len(seeds)


@SLOW
@pytest.mark.parametrize("name", FAMILIES)
def test_random_programs_compile_for_aarch64(name):
    for seed in range(4):
        draw = Draw([seed, *name.encode()])
        check_compiles_for_aarch64(FAMILIES[name](draw), *draw.arrays)


def _convolve(x, w, **options):
    axes = "NWC", "WIO", "NWC"
    return lax.conv_general_dilated(x, w, (1,), "SAME", dimension_numbers=axes, **options)


SIZED = {
    "rows": (lambda x: x - x.max(1, keepdims=True), lambda n: [(3, n + 1)]),
    "columns": (lambda x: (x.sum(0), x.argmin(0)), lambda n: [(3, n)]),
    "few_rows": (lambda x, w: x @ w.T, lambda n: [(2, n + 1), (5, n + 1)]),
    "product": (lambda x, w: x @ w.T, lambda n: [(7, n + 1), (n + 7, n + 1)]),
    "convolution": (_convolve, lambda n: [(1, 6, n), (3, n, n + 7)]),
    "filter": (_convolve, lambda n: [(1, n + 1, 1), (3, 1, 1)]),
    "depthwise": (
        lambda x, w: _convolve(x, w, feature_group_count=x.shape[2]),
        lambda n: [(1, 5, n), (3, 1, n)],
    ),
    "pool": (
        lambda x: lax.reduce_window(x, -np.inf, lax.max, (3, 1), (2, 1), "SAME"),
        lambda n: [(6, n)],
    ),
}


@SLOW
@pytest.mark.parametrize("bits", TARGETS)
@pytest.mark.parametrize("name", SIZED)
def test_sizes_around_the_vector_width(name, bits):
    function, shapes = SIZED[name]
    lanes, generator = bits // 32, np.random.default_rng(0)
    for size in sorted({1, 2, 3, *(n * lanes + d for n in (1, 2) for d in (-1, 0, 1))}):
        dtype = jnp.bfloat16 if size % lanes == 1 else np.float32
        arrays = [drawn(generator, shape, dtype, hard=True) for shape in shapes(size)]
        check(function, *arrays, bits=bits, against_jax=size == lanes - 1)


STREAMED = {
    "product": lambda x, w: x @ w,
    "scaled": lambda x, w: jnp.maximum(x @ w * w[0], 0).reshape(2, -1, 1),
    "extremes": lambda x, w: (w.max(0), w.min(0), (w * x[0, :, None]).sum(0), (w > 3).any(0)),
    "batched": lambda x, w: jnp.stack([w, -w], 0).max(1) + x[:, :1],
}


@pytest.mark.parametrize(
    ("bits", "terms", "columns", "dtype"),
    [
        (256, 101, 67, np.float32),
        pytest.param(128, 32, 33, np.float64, marks=SLOW),
        pytest.param(128, 205, 47, jnp.bfloat16, marks=SLOW),
        pytest.param(512, 41, 145, np.float32, marks=SLOW),
        pytest.param(256, 35, 16_411, np.float32, marks=SLOW),
    ],
)
@pytest.mark.parametrize("name", STREAMED)
def test_arrays_that_are_read_in_several_places_at_once(
    name, bits, terms, columns, dtype, monkeypatch
):
    monkeypatch.setattr(_streams, "MIN_BYTES_IN_A_STREAM", 1)
    monkeypatch.setattr(_streams, "MIN_BYTES_APART", 1)
    generator = np.random.default_rng(0)
    x, w = (drawn(generator, shape, dtype, hard=True) for shape in [(2, terms), (terms, columns)])
    check(STREAMED[name], x, w, bits=bits)
    check(lambda x, w: STREAMED[name](x, w.T), x, w.T.copy(), bits=bits)


@SLOW
@pytest.mark.parametrize("rows", [1543, 16_384])
def test_a_long_sum_down_columns_is_taken_in_blocks(rows, monkeypatch):
    monkeypatch.setitem(TARGETS, 256, Target(256, 16, False, 1))
    row = np.random.default_rng(0).random(131, np.float32)
    computation = computation_of(lambda w: w.sum(0), w := np.tile(row, (rows, 1)))
    total = computation.Compile(backend="cpu:threads=1")(w)
    np.testing.assert_allclose(total, row.astype(np.float64) * rows, rtol=3e-6)
    w = drawn(np.random.default_rng(0), w.shape, hard=True)
    check(lambda w: (w.sum(0), w.max(0)), w, bits=256)


def test_a_softmax_keeps_hard_values():
    x = np.random.default_rng(0).standard_normal((6, 70), np.float32) * 30
    x[0, 3], x[1, 69], x[2], x[3, :69], x[4] = np.nan, np.inf, -np.inf, -np.inf, 3e38
    check(jax.nn.softmax, x, kernels=["rows"], rtol=1e-6, atol=1e-37, against_jax=True)
