"""A program with bounded sizes gives what the same program gives with static ones."""

import dataclasses

import numpy as np
import pytest

import xlacore as xc
from support import assert_same
from xlacore import ir
from xlacore.ir import tensor as xp

BOUND = 6
S32 = ir.TensorType(np.dtype("i4"))


def total(x):
    return x.reduce("add", 0)


def scalar(value):
    return xp.asarray(value, dtype=xp.float32)


def window(x, name, initial, **facts):
    regions = [ir.binary_region(name, x.dtype)]
    return x.apply("reduce_window", scalar(initial), regions=regions, **facts)


def convolve(x, filter, **facts):
    numbers = {
        **{f"{side}_batch_dimension": 0 for side in ("input", "output")},
        **{f"{side}_feature_dimension": 1 for side in ("input", "output")},
        **{f"{side}_spatial_dimensions": [2] for side in ("input", "output", "kernel")},
        "kernel_output_feature_dimension": 0,
        "kernel_input_feature_dimension": 1,
        "feature_group_count": 1,
        "batch_group_count": 1,
    }
    return x.apply("convolution", filter, **{**numbers, **facts})


def pool_gradient(x, direction="GE", size=(2, 2)):
    facts = {"window_dimensions": size, "window_strides": (2, 1), "padding": ((1, 1), (0, 0))}
    source = window(x, "add", 0, **facts)
    select = ir.binary_region("compare", x.dtype, comparison_direction=direction)
    regions = [select, ir.binary_region("add", x.dtype)]
    return x.apply("select_and_scatter", source, scalar(0), regions=regions, **facts)


def scatter(x, indices, updates, **facts):
    facts = {"scatter_dims_to_operand_dims": [0], "index_vector_dim": 1, **facts}
    return x.apply("scatter", indices, updates, regions=[ir.binary_region("add", x.dtype)], **facts)


def ints(*values):
    return xp.asarray(values, dtype=xp.int32)


def grid(*shape):
    return xp.asarray(np.arange(np.prod(shape), dtype="f4").reshape(shape) % 5 - 2)


def batch_norm(x, result):
    facts, vector = {"epsilon": 0.5, "feature_index": 1}, grid(4)
    y, mean, variance = x.apply_all("batch_norm_training", vector, -vector, **facts)
    grads = x.apply_all("batch_norm_grad", vector, mean, variance, y * y, **facts)
    return xp.round([y, grads[0], grads[1] + 3 * grads[2]][result] * 10)


def branch(x):
    regions = [xp.trace(f, []) for f in (lambda: x * 2, lambda: xp.flip(x, axis=0))]
    return (total(x) > 0).apply("if", regions=regions)


# Each takes an array of n rows and 4 columns.
FUNCTIONS = {
    "elementwise": lambda x: xp.where(x > 0, x * x, xp.clip(-x, 1, 3)).astype(xp.int8),
    "bitcast": lambda x: x.apply("bitcast_convert", dtype=xp.uint8),
    "size": lambda x: x.apply("get_dimension_size", dimension=0),
    "transpose": lambda x: x.T,
    "sum": lambda x: x.sum(0),
    "sum of rows": lambda x: x.sum(1),
    "sum from 5": lambda x: x.reduce("add", 5, 0),
    "all": lambda x: (x < 50).all(0),
    "minimum": lambda x: x.reduce("minimum", np.inf, 0),
    "broadcast": lambda x: xp.broadcast_to(x, (2, *x.shape)),
    "flatten": lambda x: x.reshape(-1),
    "merge into the minor axis": lambda x: x.T.reshape(-1),
    "split the minor axis": lambda x: x.T.reshape(2, -1),
    "regroup": lambda x: x.T.reshape(-1, 2),
    "add axes": lambda x: x.reshape(1, -1, 2, 2),
    "reshape with two bounds": lambda x: (x @ x.T).reshape(-1, 1, len(x)),
    "reverse": lambda x: xp.flip(x),
    "concatenate": lambda x: xp.concat([x, grid(2, 4), -x, x]),
    "concatenate rows": lambda x: xp.concat([x, -x], axis=1),
    "pad": lambda x: xp.pad(x, [(1, 2), (0, 1)], 7, dilations=[2, 1]),
    "crop": lambda x: xp.pad(x, [(-1, 1), (0, 0)], 7),
    "slice": lambda x: x[1::2, 1:3],
    "dynamic slice": lambda x: x.apply("dynamic_slice", *ints(5, 1), slice_sizes=(2, 2)),
    "update": lambda x: x.apply("dynamic_update_slice", grid(2, 2), *ints(-1, 9)),
    "bounded update": lambda x: grid(7, 4).apply("dynamic_update_slice", x, *ints(3, 0)),
    "gather rows": lambda x: xp.gather(x, ints(0, 5, 99, -1)),
    "gather by u8": lambda x: xp.gather(x, ints(0, 5, 200).astype(xp.uint8)),
    "gather columns": lambda x: xp.gather(x, ints(3, 0), 1),
    "bounded indices": lambda x: xp.gather(grid(9, 2), x.sum(1).astype(xp.int32)),
    "scatter windows": lambda x: scatter(
        x, ints(0, 5, 0), grid(3, 2, 4), update_window_dims=[1, 2]
    ),
    "scatter bounded updates": lambda x: scatter(
        grid(5, 4),
        x[:, 0].astype(xp.int32) % 5,
        x,
        update_window_dims=[1],
        inserted_window_dims=[0],
    ),
    "scatter bounded windows": lambda x: scatter(
        grid(5, 7), ints(0, 1, 1, 3), x.T, update_window_dims=[1], inserted_window_dims=[0]
    ),
    "contract": lambda x: x.T @ x,
    "contract booleans": lambda x: (x > 0).apply(
        "dot_general", x < 5, lhs_contracting_dimensions=[0], rhs_contracting_dimensions=[0]
    ),
    "widening maximum": lambda x: (
        (-abs(x) - 1)
        .astype(xp.int8)
        .apply(
            "reduce", ints(-(2**31))[0], regions=[ir.binary_region("maximum", "i4")], dimensions=[0]
        )
    ),
    "solve": lambda x: (xp.eye(4) + xp.eye(4, k=-1)).apply(
        "triangular_solve",
        x.T,
        left_side=True,
        lower=True,
        unit_diagonal=True,
        transpose_a="NO_TRANSPOSE",
    ),
    "empty": lambda x: xp.flip(x[:, :0]).T.reshape(0),
    "outer": lambda x: x @ x.T,
    "batched product": lambda x: x.reshape(-1, 2, 2) @ x.reshape(-1, 2, 2),
    "convolve": lambda x: convolve(
        x.T.reshape(2, 2, -1), grid(3, 2, 2), padding=[(1, 2)], window_strides=[2], lhs_dilation=[2]
    ),
    "convolve a batch": lambda x: convolve(x.reshape(-1, 1, 4), grid(2, 1, 3)),
    "convolve features": lambda x: convolve(x.reshape(1, -1, 4), x[:, :2].reshape(1, -1, 2)),
    "running sum": lambda x: window(
        x, "add", 0, window_dimensions=(6, 1), padding=((5, 0), (0, 0))
    ),
    "pool": lambda x: window(
        x, "maximum", -99, window_dimensions=(2, 2), window_strides=(2, 1), base_dilations=(2, 1)
    ),
    "pool gradient": pool_gradient,
    "minimum pool gradient": lambda x: pool_gradient(x, "LE"),
    "sort": lambda x: x.apply("sort", regions=[xp.ascending([x.value])], dimension=0),
    "sort rows": lambda x: x.apply("sort", regions=[xp.ascending([x.value])], dimension=-1),
    "top k": lambda x: x.T.apply_all("chlo.top_k", k=2)[1],
    "top k of rows": lambda x: x.apply_all("chlo.top_k", k=2)[0],
    "fft": lambda x: x.apply("fft", fft_type="RFFT", fft_length=[4]),
    "cholesky": lambda x: (x * x)[:, :1, None].apply("cholesky", lower=True) > 1.5,
    "batch norm": lambda x: batch_norm(x, 0),
    "batch norm gradient": lambda x: batch_norm(x, 1),
    "batch norm gradient of the scaling": lambda x: batch_norm(x, 2),
    "barrier": lambda x: x.apply("optimization_barrier"),
    "loop": lambda x: xp.while_loop(lambda _, y: [y + x.sum(0)], [x], 3)[0],
    "branch": branch,
}
REFUSED = {
    "the batch": lambda x: x.T.astype(xp.complex64).apply(
        "fft", fft_type="FFT", fft_length=[len(x)]
    ),
    "its filter": lambda x: convolve(grid(1, 4, 9), x.T.reshape(1, 4, -1)),
    "selects by": lambda x: pool_gradient(x, "GT"),
    "mine .* any axis": lambda x: x.apply(
        "custom_call", call_target_name="mine", result_types=[S32]
    ),
}


def traced(function, rows):
    return xp.trace(function, [ir.TensorType(np.dtype("f4"), (rows, 4))])


def with_bounds(region, smaller, values):
    """Copy `region`, and mark as bounded each size that is another in `smaller`."""

    def define(old, other):
        pairs = list(zip(old.type.dims, other.type.dims, strict=True))
        dims = tuple(n if n == m else ir.DYNAMIC for n, m in pairs)
        bounds = tuple(ir.DYNAMIC if n == m else n for n, m in pairs)
        bounded = ir.TensorType(old.type.dtype, dims, bounds)
        values[old] = ir.Value(old.type if bounded.is_static else bounded)
        return values[old]

    arguments, operations = tuple(map(define, region.arguments, smaller.arguments)), []
    for op, other in zip(region.operations, smaller.operations, strict=True):
        pairs = zip(op.regions, other.regions, strict=True)
        changes = {
            "regions": tuple(with_bounds(*pair, values) for pair in pairs),
            "operands": tuple(values[value] for value in op.operands),
            "results": tuple(map(define, op.results, other.results)),
        }
        operations.append(dataclasses.replace(op, **changes))
    return ir.Region(arguments, tuple(operations), tuple(values[v] for v in region.results))


def bounded_program(function):
    """Takes an array and its real number of rows. Gives the padded result and its sizes."""
    static = traced(function, BOUND)
    body, emit = with_bounds(static, traced(function, 3), {}), ir.Emitter()
    x, n = ir.Value(static.argument_types[0]), ir.Value(S32)
    resize = ir.Operation("stablehlo.set_dimension_size", (x, n), body.arguments, {"dimension": 0})
    emit.operations += [resize, *body.operations]
    types = [*static.result_types, *[S32] * static.result_types[0].rank]
    facts = {"call_target_name": "PadToStatic", "result_types": types}
    results = emit.emit("stablehlo.custom_call", *body.results, **facts)
    return xc.Computation(ir.Module.from_region("bounded", emit.region((x, n), results)))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_op_ignores_the_padding(name, backend):
    program = bounded_program(FUNCTIONS[name]).Compile(backend=backend)
    for rows in (2, 5, BOUND):
        x = np.random.default_rng(rows).integers(-9, 9, (BOUND, 4)).astype("f4")
        x[rows:] = [np.nan, np.inf, 99, -99]
        static = xc.Computation(ir.Module.from_region("static", traced(FUNCTIONS[name], rows)))
        expected = static.Compile(backend="interpreter")(x[:rows])
        results = program(x, rows)
        padded, *sizes = results if isinstance(results, tuple) else [results]
        assert_same(np.asarray(padded[tuple(map(slice, sizes))]), expected)


@pytest.mark.parametrize("cause", REFUSED)
def test_an_axis_that_cannot_be_bounded_is_named(cause, backend):
    with pytest.raises(xc.UnsupportedError, match=cause):
        bounded_program(REFUSED[cause]).Compile(backend=backend)


@pytest.mark.parametrize(("size", "rows"), [(0, 0), (-3, 0), (2**31 - 1, BOUND)])
def test_a_size_is_kept_within_its_bound(size, rows, backend):
    program = bounded_program(lambda x: total(xp.flip(x.T.reshape(-1)))).Compile(backend=backend)
    assert program(np.ones((BOUND, 4), "f4"), size) == 4 * rows


def hlo(body, computations=""):
    return xc.loads(f"""HloModule bounded
    add {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }}
    {computations}
    ENTRY main {{
      x = f32[6] parameter(0)
      n = s32[] parameter(1)
      zero = f32[] constant(0)
      two = s32[] constant(2)
      few = f32[<=6] set-dimension-size(x, n), dimensions={{0}}
      {body}
    }}""")


X = np.arange(1, 7, dtype="f4")
SUM = "ROOT sum = f32[] reduce(y, zero), dimensions={0}, to_apply=add"
GROW = """grow {
  v = f32[<=6] parameter(0)
  n = s32[] get-dimension-size(v), dimensions={0}
  two = s32[] constant(2)
  m = s32[] add(n, two)
  ROOT longer = f32[<=6] set-dimension-size(v, m), dimensions={0}
}
short {
  v = f32[<=6] parameter(0)
  n = s32[] get-dimension-size(v), dimensions={0}
  four = s32[] constant(4)
  ROOT is_short = pred[] compare(n, four), direction=LT
}
same { v = f32[<=6] parameter(0)  ROOT w = f32[<=6] copy(v) }"""


@pytest.mark.parametrize(
    ("body", "sums"),
    [
        ("y = f32[<=6] while(few), condition=short, body=grow", [15, 10]),
        ("y = f32[<=6] call(few), to_apply=grow", [6, 21]),
        ("y = f32[<=6] conditional(n, few, few, few), branch_computations={same,grow,same}", [6, 10]),
        ("t = (f32[<=6], s32[]) tuple(few, n)  y = f32[<=6] get-tuple-element(t), index=0", [1, 10]),
        ('y = f32[<=6] custom-call(x, n), custom_call_target="SliceToDynamic"', [1, 10]),
        ("m = f32[<=3,2] dynamic-reshape(few, two, two)  y = f32[<=6] reshape(m)", [None, 10]),
        ("y = f32[<=6] map(few, few), dimensions={0}, to_apply=add", [2, 20]),
        ("t = (f32[1], s32[1]) topk(few), k=1  y = f32[1] get-tuple-element(t), index=0", [1, 4]),
        ("d = f32[] dot(few, few), lhs_contracting_dims={0}, rhs_contracting_dims={0}"
         "  y = f32[1] reshape(d)", [1, 30]),
        ("u = f32[6] set-dimension-size(x, n), dimensions={0}  y = f32[6] negate(u)", [-1, -10]),
    ],
)  # fmt: skip
def test_sizes_pass_through_hlo(body, sums, backend):
    program = hlo(f"{body}\n{SUM}", GROW).Compile(backend=backend)
    for size, expected in zip((1, 4), sums, strict=True):
        assert expected is None or program(X, size) == expected


@pytest.mark.parametrize(
    "write",
    [
        "dynamic-update-slice(few, pair, n)",
        "dynamic-update-slice(few, some, n)",
        "scatter(few, n, pair), update_window_dims={0}, inserted_window_dims={},"
        " scatter_dims_to_operand_dims={0}, index_vector_dim=0, to_apply=second",
    ],
)
def test_a_program_may_append_and_then_set_the_size(write, backend):
    body = f"""pair = f32[2] constant({{100, 1000}})
      three = f32[3] constant({{100, 1000, nan}})
      some = f32[<=3] set-dimension-size(three, two), dimensions={{0}}
      written = f32[<=6] {write}
      y = f32[<=6] call(written), to_apply=grow
      {SUM}"""
    second = "second { a = f32[] parameter(0)  ROOT b = f32[] parameter(1) }"
    program = hlo(body, f"{GROW}\n{second}").Compile(backend=backend)
    assert [program(X, size) for size in (0, 2, 4)] == [1100, 1103, 1110]


def test_compile_refuses_a_result_whose_size_depends_on_data(backend):
    program = hlo("y = f32[<=6] negate(few)  ROOT t = (s32[], f32[<=6]) tuple(n, y)")
    with pytest.raises(xc.UnsupportedError, match=r"f32\[<=6\] depends on data.*with load_model"):
        program.Compile(backend=backend)


def test_a_model_returns_results_of_their_real_size(backend):
    program = hlo("""m = f32[<=6,2] broadcast(few), dimensions={0}
      inner = (f32[<=6,2], s32[]) tuple(m, n)
      ROOT t = (f32[<=6], (f32[<=6,2], s32[])) tuple(few, inner)""")
    model = xc.load_model(program, backend)
    for size in (2, 0, 6):
        few, (matrix, count) = model(X, np.array(size, "i4"))
        assert_same(few, X[:size])
        assert_same(matrix, np.stack([X[:size]] * 2, axis=1))
        assert count == size


def test_a_model_with_a_bounded_parameter_and_result(backend):
    text = b"HloModule m ENTRY e { x = f32[<=6] parameter(0) ROOT y = f32[<=6] negate(x) }"
    assert_same(xc.load_model(text, backend)(X[:2]), -X[:2])


def test_the_commands_take_a_result_whose_size_depends_on_data(xlacore_command):
    hlo("ROOT y = f32[<=6] negate(few)").save("few.mlir")
    words = "few.mlir", X.tolist(), 2
    output = xlacore_command("run", *words, "--backend", "interpreter", "--check-nan")
    assert "result 0: f32[2] [-1., -2.]" in output
    assert "agree" in xlacore_command("bench", *words, "--seconds", 0)
    assert "negate" in xlacore_command("profile", *words, "--backend", "interpreter")


def test_a_result_of_constant_size_has_that_size(backend):
    program = hlo("ROOT y = f32[<=6] set-dimension-size(few, two), dimensions={0}")
    assert_same(program.Compile(backend=backend)(X, 1), X[:2])


def test_a_bounded_parameter_takes_the_size_of_its_argument(backend):
    program = xc.loads(
        "HloModule m ENTRY e { x = f32[<=6] parameter(0) ROOT y = f32[<=6] negate(x) }"
    )
    compiled = program.Compile([xc.Shape("f32[2]")], backend=backend)
    assert_same(compiled(X[:2]), -X[:2])


@pytest.mark.parametrize(
    "target",
    ["DynamicConvolutionForward", "DynamicConvolutionKernelGrad", "DynamicReduceWindowSamePadding"],
)
def test_a_window_of_tensorflow_over_a_bounded_size_is_refused(target, backend):
    program = hlo(f'y = f32[<=6] custom-call(few, x), custom_call_target="{target}"\n{SUM}')
    with pytest.raises(xc.UnsupportedError, match=f"{target} .* export the program with static"):
        program.Compile(backend=backend)


FEW, SOME = "tensor<?xf32, #stablehlo.bounds<6>>", "tensor<?xf32>"
SIZES, TABLE = "tensor<1xi32>", "tensor<6xf32>"


@pytest.mark.parametrize(
    ("op", "type", "total"),
    [
        (f"dynamic_iota %shape, dim = 0 : ({SIZES})", FEW, 6),
        (f"dynamic_broadcast_in_dim %half, %shape, dims = [] : (tensor<f32>, {SIZES})", FEW, 2),
        (f"dynamic_broadcast_in_dim %first, %shape, dims = [0] : ({FEW}, {SIZES})", FEW, 4),
        (f"real_dynamic_slice %x, %one, %shape, %two : ({TABLE}, {SIZES}, {SIZES}, {SIZES})", FEW, 6),
        (f"add %few, %few : ({FEW}, {FEW})", SOME, 20),
        (f"dot %table, %few : (tensor<1x6xf32>, {FEW})", "tensor<1xf32>", 30),
    ],
)  # fmt: skip
@pytest.mark.parametrize("parameter", [TABLE, SOME, FEW])
def test_sizes_pass_through_stablehlo(op, type, total, parameter, backend):
    program = xc.loads(f"""func.func @main(%given: {parameter}, %n: tensor<i32>) -> tensor<f32> {{
      %x = stablehlo.convert %given : ({parameter}) -> {TABLE}
      %zero = stablehlo.constant dense<0.0> : tensor<f32>
      %half = stablehlo.constant dense<0.5> : tensor<f32>
      %c1 = stablehlo.constant dense<1> : tensor<i32>
      %one = stablehlo.constant dense<1> : {SIZES}
      %two = stablehlo.constant dense<2> : {SIZES}
      %shape = stablehlo.reshape %n : (tensor<i32>) -> {SIZES}
      %table = stablehlo.reshape %x : ({TABLE}) -> tensor<1x6xf32>
      %few = stablehlo.set_dimension_size %x, %n, dim = 0 : ({TABLE}, tensor<i32>) -> {FEW}
      %first = stablehlo.set_dimension_size %x, %c1, dim = 0 : ({TABLE}, tensor<i32>) -> {FEW}
      %y = stablehlo.{op} -> {type}
      %sum = stablehlo.reduce(%y init: %zero) applies stablehlo.add across dimensions = [0]
        : ({type}, tensor<f32>) -> tensor<f32>
      return %sum : tensor<f32> }}""")
    assert program.Compile([xc.Shape("f32[6]"), xc.Shape("s32[]")], backend=backend)(X, 4) == total
