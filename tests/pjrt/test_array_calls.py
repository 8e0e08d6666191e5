"""Calls on arrays reuse memory between runs, which no caller may be able to tell."""

import concurrent.futures
import gc

import numpy as np
import pytest

import xlacore as xc
from support import assert_same, build

SIZES = pytest.mark.parametrize("size", [8, 100_000], ids=["small", "large"])


@SIZES
def test_each_result_is_the_callers_own(size):
    x = np.arange(size, dtype="f4")
    executable = build(lambda b, x: (x, x, -x, b.Constant(np.arange(size, dtype="f4"))), x).Compile(
        backend="cpu"
    )
    first, second = executable(x), executable(2 * x)
    for result in second:
        result += 1
    assert_same(second, (2 * x + 1, 2 * x + 1, 1 - 2 * x, x + 1))
    third = executable(x)
    executable.Delete()
    del executable
    gc.collect()
    for results in first, third:
        assert_same(results, (x, x, -x, np.arange(size, dtype="f4")))
    assert not any(np.shares_memory(result, x) for result in first)


@SIZES
def test_threads_do_not_see_each_others_arguments(size):
    executable = build(lambda b, x: x + x, f"s32[{size}]").Compile(backend="cpu")

    def is_right(number):
        return (executable(np.full(size, number, "i4")) == 2 * number).all()

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert all(pool.map(is_right, range(400)))


@pytest.mark.parametrize("dtype", ["?", "u8", "f2", "c16", "bfloat16", "int4"])
@pytest.mark.parametrize("dims", [(), (2, 3), (300, 200)])
def test_any_dtype_and_order(dtype, dims):
    x = (np.arange(np.prod(dims, dtype=int)) % 3).astype(dtype).reshape(dims[::-1]).T
    assert_same(build(lambda b, x: x, x).Compile(backend="cpu")(x), x)


def test_a_deleted_executable_refuses():
    executable = build(lambda b, x: -x, "f32[]").Compile(backend="cpu")
    assert executable(1) == -1
    executable.Delete()
    with pytest.raises(xc.ArgumentError, match="was deleted"):
        executable(1)
