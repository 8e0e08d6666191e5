"""Which ops go into one kernel, and what a program with kernels stores."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import xlacore as xc
from kernel_checks import TARGETS, check, computation_of, drawn, kernel_calls, with_kernels
from support import run_python
from xlacore import passes
from xlacore.pjrt._cpu import machine_kernel_of
from xlacore_cpu._kernels import _generation, _maps


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def centred_norm(x, scale):
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * scale


def norm_by_two_means(x, scale):
    mean, squares = x.mean(-1, keepdims=True), (x * x).mean(-1, keepdims=True)
    return (x - mean) / jnp.sqrt(squares - mean * mean + 1e-5) * scale


def group_norm(x, scale):
    return centred_norm(x.reshape(3, 2, -1), 1).reshape(x.shape) * scale


def norm_gradient(x, scale):
    return jax.grad(lambda x: jnp.tanh(centred_norm(x, scale)).sum())(x)


def forces(x, scale):
    offsets = x[:, None, :] - x[:, :, None]
    return (offsets / ((offsets * offsets).sum(0) + 1)).sum(-1)


@pytest.mark.parametrize(
    "function", [centred_norm, norm_by_two_means, group_norm, norm_gradient, forces]
)
def test_a_chain_of_maps_and_reductions_is_one_kernel(function, rng):
    arrays = rng.standard_normal((3, 64), np.float32), rng.standard_normal(64, np.float32)
    module = check(function, *arrays, bits=256, kernels=["rows"], rtol=1e-4, atol=1e-5)
    assert [x.type.dims for x in kernel_calls(module)[0].operands] in ([(3, 64), (64,)], [(3, 64)])


@pytest.mark.parametrize(
    ("function", "kernels"),
    [
        (lambda x, y: jnp.log(abs(x) + 1) * jnp.exp(y) - x, ["rows"]),
        (lambda x, y: (abs(x) ** y).sum(0), ["rows"]),
        (lambda x, y: jnp.exp(x)[::7] + y[::7], []),
        (lambda x, y: (abs(x) ** y)[::7], []),
        (lambda x, y: jnp.exp(jnp.concatenate([x, y])), []),
    ],
)
def test_a_function_gets_a_kernel_that_stores_no_more_than_xla(function, kernels, rng):
    arrays = rng.standard_normal((2, 21, 33), np.float32)
    module = check(function, *arrays, bits=256, kernels=kernels, rtol=1e-5, atol=1e-6)
    assert not kernels or module.op_names.isdisjoint({"stablehlo.power", "stablehlo.subtract"})


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (lambda x: jnp.exp(x) + x**x, 1),
        (lambda x: jnp.exp(x[:, :1] - x[0]), 1),
        (lambda x: jnp.exp(x.T), 0),
        (lambda x: lax.dynamic_update_slice(jnp.ones((3000, 3000), "f4"), jnp.exp(x), (1, 1)), 0),
        (lambda x: lax.fori_loop(0, 3, lambda i, state: jnp.exp(-state), x), 0),
        (lambda x: jnp.concatenate([x**x, x]), 0),
    ],
)
def test_no_kernel_adds_a_large_temporary_array(function, count):
    computation = computation_of(function, jax.ShapeDtypeStruct((2048, 2048), "f4"))
    module = with_kernels(computation, TARGETS[256])
    large = [op for op in kernel_calls(module) if op.results[0].type.size >= 2048**2]
    assert len(large) == count
    assert not large or "stablehlo.transpose" not in passes.canonicalize(module).op_names


def test_a_long_chain_of_functions_is_not_weighed_for_each_link(monkeypatch):
    def function(x):
        for _ in range(30):
            x = jnp.exp(-x)
        return jnp.sin(x)

    weighed, weigh = [], _maps.replaces_fusions
    monkeypatch.setattr(_maps, "replaces_fusions", lambda own: weighed.append(own) or weigh(own))
    with_kernels(computation_of(function, np.ones(64, "f4")), TARGETS[256])
    assert len(weighed) == 1


def test_a_large_product_takes_in_the_places_of_its_elements(rng):
    def function(x, y):
        return x @ y + jnp.arange(2**15, dtype="f4").reshape(128, 256)

    check(function, drawn(rng, (128, 8)), drawn(rng, (8, 256)), bits=256, kernels=["product"])


def test_only_a_maximum_of_the_same_values_shortens_an_exponential():
    def function(x):
        rounded = x.max(-1, keepdims=True).astype(jnp.bfloat16).astype(x.dtype)
        return jnp.exp(x - rounded).sum(-1), jnp.exp(x - (x - 80).max(-1, keepdims=True)).sum(-1)

    check(function, np.full((3, 20), 2**15 + 85, np.float32), bits=256, rtol=1e-6)


def test_a_softmax_of_tiny_terms_does_not_overflow():
    def function(x):
        terms = jnp.exp(x - x.max(-1, keepdims=True, initial=0))
        return terms / terms.sum(-1, keepdims=True)

    x = np.full((2**10, 16), -100, np.float32)
    assert (computation_of(function, x).Compile(backend="cpu")(x) == 1 / 16).all()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_an_extreme_keeps_the_sign_of_a_zero_and_any_nan(dtype):
    odd = [-0.0, 0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-30, -1e-30]
    x = np.array([[usual] * 10 + [own] + [usual] * 6 for usual in odd for own in odd], dtype)
    check(lambda x: (x.max(1), x.min(1)), x, bits=256)


@pytest.mark.parametrize("sides", [(2, 2, 2), (3, 3, 3), (6, 3, 7), (16, 4, 11)])
def test_a_batch_of_tiny_products(sides, rng):
    x, y = (drawn(rng, (33, *sides[i : i + 2]), hard=True) for i in range(2))
    check(jnp.matmul, x, y, bits=256, kernels=["tiny_products"], against_jax=True)


@pytest.mark.parametrize("shape", [(2**12, 64, 64), (2**18, 8, 8)])
def test_a_large_product_that_is_only_summed_is_left_to_xla(shape):
    x = jax.ShapeDtypeStruct(shape, np.float32)
    computation = computation_of(lambda x, y: (x @ y).sum(0), x, x)
    assert not kernel_calls(_generation.with_kernels(computation.computation, TARGETS[256]))


def test_a_sum_of_sines_is_left_to_xla():
    computation = computation_of(lambda x: jnp.sin(x).sum(0), np.ones((9, 9000), "f4"))
    assert not kernel_calls(_generation.with_kernels(computation.computation, TARGETS[256]))


def test_a_softmax_of_one_long_row_is_one_kernel():
    computation = computation_of(jax.nn.softmax, np.ones((1, 2**18), "f4"))
    module = _generation.with_kernels(passes.inline_calls(computation.computation), TARGETS[256])
    assert len(kernel_calls(module)) == 1


def test_threads_share_a_softmax_of_a_still_longer_row():
    x = np.random.default_rng(0).standard_normal((1, 2**19 + 3), np.float32)
    computation = computation_of(jax.nn.softmax, x)
    module = _generation.with_kernels(passes.inline_calls(computation.computation), TARGETS[256])
    assert len(kernel_calls(module)) > 1
    own, expected = (computation.Compile(backend=name)(x) for name in ("cpu", "interpreter"))
    np.testing.assert_allclose(own, expected, rtol=1e-5)


def test_a_batch_of_outer_products_is_left_to_xla():
    computation = computation_of(jnp.matmul, np.ones((9000, 3, 1)), np.ones((9000, 1, 3)))
    assert not kernel_calls(_generation.with_kernels(computation.computation, TARGETS[256]))


@pytest.mark.parametrize(("layers", "count"), [(2, 2), (40, 79)])
def test_small_ops_between_kernels_get_one_if_they_repeat(layers, count):
    def function(x, w):
        for _ in range(layers):
            x = centred_norm(x, 1) @ w.T
        return x

    computation = computation_of(function, np.ones((1, 320), "f4"), np.ones((320, 320), "f4"))
    module = passes.canonicalize(passes.inline_calls(computation.computation))
    assert len(kernel_calls(_generation.with_kernels(module, TARGETS[256]))) == count


def test_a_softmax_of_a_broadcast_keeps_its_rows_apart(rng):
    def function(x, y):
        return jax.nn.softmax(jnp.broadcast_to(x[:, :, None], y.shape), 1) * y

    arrays = (rng.standard_normal(shape, np.float32) for shape in [(16, 40), (16, 40, 8)])
    check(function, *arrays, bits=256, kernels=["rows"], rtol=1e-5)


@pytest.mark.parametrize("groups", [1, 8])
@pytest.mark.parametrize(("stride", "dilation"), [(1, 400_000), (100_000, 1)])
def test_the_room_between_distant_taps_or_windows_is_not_copied(stride, dilation, groups, rng):
    def function(x, w):
        padding, steps = [(400_000, 400_000)] * 2, (stride, stride)
        return lax.conv_general_dilated(
            x, w, steps, padding, rhs_dilation=(dilation, dilation), feature_group_count=groups
        )

    computation = computation_of(
        function, drawn(rng, (1, 8, 9, 9)), drawn(rng, (8, 8 // groups, 3, 3))
    )
    calls = kernel_calls(with_kernels(computation, TARGETS[256]))
    assert calls or groups > 1
    assert all(machine_kernel_of(op).scratch_bytes < 2**23 for op in calls)


def test_a_dilated_window_stores_no_copies_of_its_result():
    def function(x):
        return lax.reduce_window(x, 0.0, lax.add, (3, 3, 1), (1, 1, 1), "SAME", None, (36, 36, 1))

    x = jax.ShapeDtypeStruct((65, 65, 1024), np.float32)
    (call,) = kernel_calls(with_kernels(computation_of(function, x), TARGETS[256]))
    assert call.results[0].type.size == x.size


@pytest.mark.parametrize("layout", ["NWC", pytest.param("NCW", marks=pytest.mark.slow)])
def test_a_convolution_with_distant_taps(layout, rng):
    def function(x, w):
        x = x if layout == "NWC" else x.mT
        return lax.conv_general_dilated(
            x, w, (1,), [(900, 7)], None, (600,), (layout, "WIO", "NWC")
        )

    arrays = drawn(rng, (1, 1000, 20)), drawn(rng, (3, 20, 9))
    check(function, *arrays, bits=256, kernels=["convolution"])


def test_a_network_keeps_one_layout(rng):
    def convolve(x, w, groups=1):
        return lax.conv_general_dilated(x, w, (1, 1), "SAME", feature_group_count=groups)

    def network(x, first, bias, depthwise, last):
        x = jnp.maximum(convolve(x, first) + bias[:, None, None], 0)
        x = lax.reduce_window(x, -np.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), "SAME")
        return (x + convolve(jnp.clip(convolve(x, depthwise, 16), 0, 6), last)).sum((2, 3))

    shapes = (2, 3, 10, 10), (16, 3, 3, 3), (16,), (16, 1, 3, 3), (16, 16, 1, 1)
    names = ["convolution", "pool", "depthwise", "convolution", "rows"]
    module = check(network, *(drawn(rng, shape) for shape in shapes), kernels=names)
    moved = [op for op in module.walk() if op.name == "stablehlo.transpose"]
    assert [op.operands[0].type.dims for op in moved] == [(16, 1, 3, 3)]


def test_quantized_weights_are_converted_and_scaled_inside(rng):
    def linear(x, numbers, scales):
        return x @ (numbers.astype(np.float32) * scales[:, None]).T

    for rows, name in ((1, "few_rows"), (9, "product")):
        arrays = drawn(rng, (rows, 40)), drawn(rng, (600, 40), np.int8), drawn(rng, (600,))
        (call,) = kernel_calls(check(linear, *arrays, kernels=[name]))
        assert [x.type.dtype for x in call.operands] == [x.dtype for x in arrays]


def test_tied_weights_are_packed_once(rng):
    weights = drawn(rng, (80, 80))
    module = check(lambda x: abs(x @ weights) @ weights, drawn(rng, (8, 80)))
    (first, second), constants = kernel_calls(module), set()
    for op in module.walk():
        if op.name == "stablehlo.constant" and op.results[0].type.size >= weights.size:
            constants.update(op.results)
    assert len(constants) == 1
    assert constants <= set(first.operands) & set(second.operands)


@pytest.mark.parametrize("taps", [3, 4])
def test_a_transposed_convolution_gives_nan_where_a_skipped_zero_meets_infinity(taps, rng):
    x, w = drawn(rng, (1, 5, 6, 4)), drawn(rng, (taps, taps, 4, 9))
    w[1, 2, 3, 4], x[0, 2, 2, 1] = np.inf, np.inf
    check(lambda x, w: lax.conv_transpose(x, w, (2, 2), "SAME"), x, w)


def test_kernels_go_inside_loops_and_branches(rng):
    def function(x, w):
        def step(x, _):
            y = lax.cond(x[0, 0] > 0, lambda: x @ w, lambda: x - x.max(1, keepdims=True))
            return jnp.clip(y, -3, 3), x.sum(0)

        return lax.scan(step, x, length=4)

    assert len(kernel_calls(check(function, drawn(rng, (8, 16)), drawn(rng, (16, 16))))) == 3


def test_an_extreme_is_among_the_values_that_xla_compares_it_with(rng):
    def function(x, y):
        scores = jnp.exp(x[:, None] * y + 0.1)
        return (scores == scores.max(1, keepdims=True)).any(1), jnp.sin(scores).sum(0)

    arrays = [rng.standard_normal(300, np.float32) for _ in range(2)]
    assert computation_of(function, *arrays).Compile(backend="cpu")(*arrays)[0].all()


@pytest.mark.parametrize(("shape", "axis"), [((2**22,), 0), ((2, 2**21), 1), ((2**18, 16), 0)])
def test_a_long_sum_stays_accurate(shape, axis):
    x = np.full(shape, 0.1, np.float32)
    total = computation_of(lambda x: x.sum(axis), x).Compile(backend="cpu")(x)
    np.testing.assert_allclose(total, x.sum(axis, float), rtol=1e-5)


def nearest(a, b):
    return abs(a[:, None] - b).argmin(1)


def both_ways(a, b):
    costs = a[:, None] - b
    return (costs - costs.max(1, keepdims=True)).min(0)


def not_in_a_kernel(a, b):
    return jnp.sin(a[:, None] - b).argmax(1)


@pytest.mark.parametrize("function", [nearest, both_ways, not_in_a_kernel])
def test_an_array_of_all_pairs_is_never_an_operand_or_a_result(function):
    a = np.ones(3000, np.float32)
    module = with_kernels(computation_of(function, a, a), TARGETS[256])
    calls = kernel_calls(module)
    assert bool(calls) == (function is not not_in_a_kernel)
    assert all(x.type.size < 10**6 for op in calls for x in op.operands + op.results)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_kernel_keeps_to_the_backends_threads(threads):
    module = computation_of(jax.nn.softmax, np.ones((512, 512), np.float32)).computation
    backend = xc.get_local_backend("cpu", threads=threads)
    (call,) = kernel_calls(backend.run_passes(module, backend.passes))
    assert machine_kernel_of(call).threads == threads


@pytest.mark.slow
def test_code_from_another_processor_is_compiled_again(tmp_path, cache_folder):
    x = np.ones((256, 256), np.float32)
    computation = computation_of(jax.nn.softmax, x)
    computation.save(tmp_path / "softmax.mlir")
    xc.load(tmp_path / "softmax.mlir").Compile(backend="cpu").save(tmp_path / "softmax.xlae")
    run_python(f"""
        import os, warnings
        from xlacore._jaxlib import _client

        _client.processor_identity = lambda: "another"
        _client.Client.load = lambda *_: os._exit(1)
        x = np.ones((256, 256), np.float32)
        assert (xc.load({str(tmp_path / "softmax.mlir")!r}).Compile(backend="cpu")(x) == 1 / 256).all()
        os.environ["XLACORE_CACHE"] = "off"
        with warnings.catch_warnings(record=True) as warned:
            assert (xc.load_executable({str(tmp_path / "softmax.xlae")!r})(x) == 1 / 256).all()
        assert "processor" in str(warned[0].message)
    """)


@pytest.mark.parametrize("side", [128, 512])
def test_the_cost_of_a_program_counts_its_kernels(side):
    x = np.ones((side, side), np.float32)
    executable = computation_of(jnp.matmul, x, x).Compile(backend="cpu")
    assert executable.cost_analysis()["flops"] == 2 * side**3
    hlo = executable.get_hlo_modules()[0].to_string()
    assert "machine_code.product" in hlo
    assert ("run_in_background" in hlo) == (side == 512)


def test_a_profile_names_the_kernel_and_its_source_line(xlacore_command):
    b = xc.ComputationBuilder("squared")
    x = b.ParameterWithShape(xc.Shape("f32[512,512]"))
    b.Build(x @ x).save("squared.mlir")
    output = xlacore_command("profile", "squared.mlir", "--backend", "cpu", "--runs", 1)
    assert re.search(r"product_kernel\S* .*test_kernel_fusion", output)
    assert " dot" not in output
