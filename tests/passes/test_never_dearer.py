"""A speed pass stores no large array that plain XLA would not, and computes nothing again."""

import numpy as np
import pytest

import xlacore as xc
from passes.test_outlining import looped, normal, outcomes
from support import build
from xlacore import passes
from xlacore.passes._xla._cpu_tuning import _products
from xlacore.passes._xla._cpu_tuning._batches import expand_batched_linalg
from xlacore.passes._xla._cpu_tuning._elementary import vectorize_math
from xlacore.passes._xla._cpu_tuning._outlining import fuse_small_ops
from xlacore.passes._xla._cpu_tuning._random import unroll_random_rounds

LARGE = "f32[4096,4096]"


def changes(speedup, function, *shapes):
    module = build(function, *shapes).computation
    return speedup(module) is not module


@pytest.mark.parametrize(
    ("use", "shape", "fires"),
    [
        (lambda y: y + 1, LARGE, True),
        (lambda y: y.sum(axis=1), "f32[256,256]", True),
        (lambda y: y.sum(axis=1), LARGE, False),
        (lambda y: y[::16], "f32[256,256]", False),
    ],
)
def test_a_function_is_written_out_only_if_all_of_it_may_be_stored(use, shape, fires):
    assert changes(vectorize_math, lambda b, x: use(b.Cbrt(x)), shape) == fires


def test_a_function_of_a_broadcast_is_left_to_xla():
    def spread(b, x):
        return b.BroadcastInDim(x, [256, 256], [0])

    assert not changes(vectorize_math, lambda b, x: b.Cbrt(spread(b, x)), "f32[256]")


@pytest.mark.parametrize(("side", "fires"), [(300, True), (2000, False)])
def test_a_product_copies_its_operands_only_if_they_are_small(side, fires, monkeypatch):
    monkeypatch.setattr(_products, "processor_features", lambda: ("avx512f",))

    def gram(b, x):
        return b.DotGeneral(x, x, (([0], [0]), ([], [])))

    assert changes(_products.multiply_complex_as_real, gram, f"c64[{side},{side}]") == fires
    assert changes(_products.transpose_before_multiplying, gram, f"f32[{side},{side}]") == fires


@pytest.mark.parametrize(
    ("order", "columns", "fires"), [(4, 4, True), (4, 8, False), (8, 8, False)]
)
def test_a_batch_of_solves_with_many_right_hand_sides_is_left_to_lapack(order, columns, fires):
    def solve(b, a, x):
        return b.TriangularSolve(a, x, True, True)

    shapes = f"f32[500,{order},{order}]", f"f32[500,{order},{columns}]"
    assert changes(expand_batched_linalg, solve, *shapes) == fires


def test_random_bits_are_stored_before_they_are_broadcast():
    rounds = looped(lambda b, n, x: x ^ (x * x), np.zeros(5000, "u4"), steps=5)
    program = build(lambda b, x: b.Broadcast(b.Call(rounds, [x]) + 1, [64]), "u32[5000]")
    *_, stored, spread = unroll_random_rounds(
        passes.inline_calls(program.computation)
    ).main.body.operations
    assert stored.name == "stablehlo.optimization_barrier"
    assert spread.operands == stored.results


@pytest.mark.parametrize(("length", "is_whole"), [(8, True), (32, False)])
def test_a_short_list_from_a_longer_row_is_left_to_xla(length, is_whole):
    def step(b, n, x):
        return x + b.GetTupleElement(b.TopK(x, 2), 0).sum()

    (outcome,) = outcomes(looped(step, normal(length, dtype="f4")))
    assert (outcome == "compiled whole") == is_whole
    assert is_whole or "finds 2 of 32" in outcome


def test_one_cell_of_a_table_is_updated_without_a_pass_over_all_of_it():
    def step(b, n, table):
        numbers = xc.ScatterDimensionNumbers([], [0, 1], [0, 1], 0)
        add = build(lambda b, x, y: x + y, "f64[]", "f64[]")
        return b.Scatter(table, b.Broadcast(n % 4, [2]), table[0, 0], add, numbers)

    fused = fuse_small_ops(looped(step, normal(14, 4)).computation)
    assert "func.call" in fused.op_names
    selects = (op for op in fused.walk() if op.name == "stablehlo.select")
    assert all(op.results[0].type.size < 56 for op in selects)
