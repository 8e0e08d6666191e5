import concurrent.futures
import datetime
import os

import ml_dtypes
import numpy as np
import pytest

import xlacore as xc
from interop import scale_handler
from support import assert_same, build, compile_with, run, run_python

GRID = np.arange(6, dtype=np.float32).reshape(2, 3)
SHAPE = xc.shape_from_pyval(GRID)


def calling(function, shape=SHAPE, **more):
    """Register a function, and return what adds a call to it."""
    xc.register_custom_call_target(b"under_test", function)
    return lambda b, *operands: b.CustomCall("under_test", operands, shape, **more)


def test_a_python_function_runs_between_other_ops(backend):
    call = calling(lambda x, y: np.cumsum(x, axis=1) + y)
    result = run(backend, lambda b, x: -call(b, x * 2.0, b.Constant(np.float32(1))), GRID)
    assert_same(result, -(np.cumsum(GRID * 2, axis=1) + 1))


@pytest.mark.parametrize("dtype", [bool, "i8", "c16", xc.bfloat16, ml_dtypes.float8_e5m2])
def test_tuples_scalars_and_empty_arrays(backend, dtype):
    data = GRID.astype(dtype)
    expected = data.T, (data[0, 1, ...], data[:0])
    call = calling(lambda x, empty: (x.T, (x[0, 1], empty)), xc.shape_from_pyval(expected))
    assert_same(run(backend, call, data, data[:0]), expected)


def test_layouts_do_not_show_in_python(backend):
    columns = xc.Shape("f32[2,3]{0,1}")
    call = calling(lambda x: x + GRID, columns, operand_shapes_with_layout=[columns])
    assert_same(run(backend, call, GRID), GRID * 2)


def test_attributes_arrive_as_keywords_even_from_a_file(backend):
    seen = []
    attributes = {"n": 3, "rate": 0.5, "small": np.float32(2), "on": True, "mode": "up"}
    call = calling(lambda x, **k: seen.append(k) or x, opaque=b"abc", attributes=attributes)
    built = build(call, GRID)
    for computation in built, xc.loads(built.GetStableHloText()):
        computation.Compile(backend=backend)(GRID)
    assert seen == [{**attributes, "opaque": b"abc"}] * 2


def test_a_call_for_its_effect_runs_and_may_keep_its_operand(backend):
    kept = []
    call = calling(kept.append, xc.Shape("()"), has_side_effect=True)
    executable = build(lambda b, x: (call(b, x + 1.0), -x)[1], GRID).Compile(backend=backend)
    executable(GRID)
    executable(GRID * 0)
    assert_same(tuple(kept), (GRID + 1, GRID * 0 + 1))


def test_writing_to_an_operand_harms_nothing(backend):
    call = calling(lambda x: np.negative(x, out=x))
    assert_same(run(backend, lambda b, x: (call(b, x), x), GRID.copy()), (-GRID, GRID))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x.T, r"must be an array of float32\[2, 3\], but is float32\[3, 2\]"),
        (lambda x: x.astype("f8"), r"but is float64\[2, 3\]"),
        (lambda x: 1.0, "but is a float"),
        (lambda x: None, "must return 1 arrays, but gave 0"),
        (lambda x: (x, x), "but gave 2"),
        (lambda: 0, "raised TypeError"),
        (lambda x: exit(3), "raised SystemExit"),
    ],
)
def test_a_wrong_result_is_an_error(backend, function, cause):
    with pytest.raises(xc.ExecutionError, match=cause) as caught:
        run(backend, calling(function), GRID)
    assert "'under_test' (at " in str(caught.value)


def test_each_thread_gets_its_own_exception(backend):
    def picky(x):
        if x[0, 0] % 2:
            raise KeyError(int(x[0, 0]))
        return x

    executable = build(calling(picky), GRID).Compile(backend=backend)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(executable, GRID + n) for n in range(40)]
    for n, outcome in enumerate(runs):
        if n % 2:
            assert outcome.exception().__cause__.args == (n,)
        else:
            assert_same(outcome.result(), GRID + n)


def test_a_function_may_run_another_executable(backend):
    inner = build(lambda b, x: x * x, GRID).Compile(backend=backend)
    assert_same(run(backend, calling(inner), GRID), GRID * GRID)


@pytest.mark.parametrize("name", ["cpu", "interpreter"])
def test_one_replica_failing_in_a_loop_does_not_hang_the_others(name):
    run_python(
        f"""
        def step(x):
            if x == 13:
                raise ValueError("unlucky")
            return x + 1

        xc.register_custom_call_target("step", step)
        scalar = xc.Shape("f32[]")
        def body(b, x):
            x = b.CustomCall("step", [x], scalar)
            return x + b.CrossReplicaSum(x) * 0.0
        go_on = build(lambda b, x: b.Lt(b.CrossReplicaSum(x), b.Constant(np.float32(40))), "f32[]")
        loop = build(lambda b, x: b.While(go_on, build(body, "f32[]"), x), "f32[]")
        executable = compile_with(loop, "{name}:device_count=2", num_replicas=2)
        try:
            xc.execute_with_python_values_replicated(executable, [[10.0], [0.0]])
        except xc.ExecutionError as error:
            assert "raised ValueError: unlucky" in str(error)
        else:
            sys.exit("no error")
        assert xc.execute_with_python_values_replicated(executable, [[14.0], [20.0]]) == [17, 23]
        """,
        timeout=30,
    )


def test_a_failure_among_independent_replicas(four_devices):
    computation = build(calling(lambda x: GRID[: int(x)]), "f32[]")
    executable = compile_with(computation, four_devices, num_replicas=2)
    with pytest.raises(xc.ExecutionError, match=r"but is float32\[1, 3\]"):
        xc.execute_with_python_values_replicated(executable, [[2.0], [1.0]])


@pytest.mark.parametrize(("layout", "order"), [("{1,0}", "C"), ("{0,1}", "F")])
def test_an_ffi_handler_runs_on_cpu_with_the_layouts_asked_for(layout, order):
    xc.register_custom_call_target("scale", scale_handler())
    shape, factor = xc.Shape(f"f32[2,3]{layout}"), {"factor": np.float32(10)}
    computation = build(
        lambda b, x: b.CustomCallWithLayout("scale", [x], shape, [shape], attributes=factor), GRID
    )
    positions = np.arange(6, dtype=np.float32).reshape(2, 3, order=order)
    for name in "cpu", "cpu:device_count=4":
        assert_same(computation.Compile(backend=name)(GRID), GRID * 10 + positions)
    with pytest.raises(xc.UnsupportedError, match="give it a Python function"):
        computation.Compile(backend="interpreter")
    with pytest.raises(xc.ArgumentError, match="cannot replace the FFI handler"):
        xc.register_custom_call_target("scale", np.negative)


def test_only_the_interpreter_calls_for_each_element():
    negate = build(calling(np.negative, xc.Shape("f32[]")), "f32[]")
    subtract = build(lambda b, x, y: x - b.Call(negate, [b.Abs(y)]), "f32[]", "f32[]")
    total = build(lambda b, x: b.Reduce(x, b.Constant(np.float32(0)), subtract, [0, 1]), GRID)
    assert total.Compile(backend="interpreter")(GRID) == 15
    with pytest.raises(xc.UnsupportedError, match="for each element, inside stablehlo.reduce"):
        total.Compile(backend="cpu")


def test_xla_does_not_call_python_in_a_sharded_program():
    def sharded(b):
        b.SetSharding(xc.OpSharding(xc.OpSharding.Type.OTHER, [2, 1], [0, 1]))
        return calling(np.negative)(b, b.ParameterWithShape(SHAPE))

    with pytest.raises(xc.UnsupportedError, match="cannot be combined with shardings"):
        compile_with(build(sharded), "cpu:device_count=4", num_partitions=2)


def test_a_function_works_on_what_is_fed(backend):
    call = calling(np.negative)
    executable = build(lambda b: call(b, b.GetTupleElement(b.Infeed(SHAPE), 0)))
    result = executable.Compile(backend=backend).Execute([])
    backend.devices()[0].TransferToInfeed(GRID)
    assert_same(np.from_dlpack(result), -GRID)


def test_a_target_serves_its_own_platform(backend):
    xc.register_custom_call_target("elsewhere", np.negative, platform="gpu")
    with pytest.raises(xc.XlaError, match="elsewhere"):
        run(backend, lambda b, x: b.CustomCall("elsewhere", [x], SHAPE), GRID)


@pytest.mark.parametrize("shape", ["s4[2]", "token[]"])
def test_types_that_python_cannot_get(backend, shape):
    with pytest.raises(xc.UnsupportedError, match="whole bytes"):
        build(calling(np.negative), shape).Compile(backend=backend)


@pytest.mark.parametrize(
    ("name", "target", "cause"),
    [
        ("", np.negative, "cannot be empty"),
        (3, np.negative, "must be a str"),
        ("f", 3, "a function or a capsule"),
        ("f", datetime.datetime_CAPI, "has no name"),
    ],
)
def test_bad_registrations(name, target, cause):
    with pytest.raises(xc.XlaError, match=cause):
        xc.register_custom_call_target(name, target)


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"operand_shapes_with_layout": [xc.Shape("f32[6]")]}, r"says \(f32\[6\]\)"),
        ({"shape": "f32[2]"}, "must be a Shape"),
        ({"opaque": 3}, "bytes or text"),
        ({"attributes": {"a": [1]}}, "a number or text"),
        ({"attributes": {"a b": 1}}, "an identifier"),
        ({"attributes": {"a": 2**63}}, "64 bits"),
    ],
)
def test_bad_calls(more, cause):
    with pytest.raises(xc.XlaError, match=cause):
        build(calling(np.negative, **more), GRID)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_on_one_core_a_call_may_run_another_program_while_its_operand_is_computed():
    code = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        x, cpu = np.eye(1024, dtype="f4"), xc.get_local_backend("cpu")
        square = build(lambda b, x: x @ x, x).Compile(backend=cpu)
        xc.register_custom_call_target("nested", square)
        outer = build(lambda b, x: b.CustomCall("nested", [x], b.GetShape(x)), x).Compile(backend=cpu)
        assert_same(outer.Execute([square.Execute([cpu.buffer_from_pyval(x)])]).to_py(), x)
    """
    run_python(code, timeout=30)
