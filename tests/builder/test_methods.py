"""Every method of the builder against NumPy, SciPy or a value worked out from the spec."""

import numpy as np
import pytest
import scipy.linalg
import scipy.signal
import scipy.special as sp

import xlacore as xc
from support import ROOT, build, reducer, run

rng = np.random.default_rng(0)
X, Y = rng.uniform(-2, 2, (2, 3, 4))
POSITIVE, UNIT = abs(Y) + 0.2, X / 2.1
Z = X + 1j * Y
N, M = np.int32([[7, -7, 0, 12], [-1, 5, 64, -128]]), np.int32([[2, 2, 3, 5], [1, 3, 4, 7]])
HALVES = np.float32([-2.5, -0.5, 0.5, 1.5, 2.4])
SQUARE = rng.standard_normal((3, 3)) + 3 * np.eye(3)
IMAGE, KERNEL = rng.standard_normal((1, 1, 5, 6)), rng.standard_normal((1, 1, 2, 3))
ADD = reducer(lambda b, x, y: x + y, "f64")
MAX = reducer(lambda b, x, y: b.Max(x, y), "f64")
DOUBLE, NEGATE = build(lambda b, x: x * 2, X), build(lambda b, x: -x, X)
HIGHEST = xc.PrecisionConfig([xc.PrecisionConfig.Precision.HIGHEST] * 2)

# name: (the reference, its operands)
DIRECT = {
    "Abs": (abs, Z),
    "Acos": (np.arccos, UNIT),
    "Acosh": (np.arccosh, POSITIVE + 1),
    "Asin": (np.arcsin, UNIT),
    "Asinh": (np.arcsinh, X),
    "Atan": (np.arctan, X),
    "Atanh": (np.arctanh, UNIT),
    "BesselI0e": (sp.i0e, np.array([0, -1e-3, 1, -8, 19.99, 20, 300, np.inf, np.nan])),
    "BesselI1e": (sp.i1e, X * 10),
    "Cbrt": (np.cbrt, X),
    "Ceil": (np.ceil, X),
    "Clz": (lambda n: np.int32([[29, 0, 32, 28], [0, 29, 25, 0]]), N),
    "Conj": (np.conj, Z),
    "Cos": (np.cos, X),
    "Cosh": (np.cosh, X),
    "Digamma": (sp.digamma, X),
    "Erf": (sp.erf, X),
    "Erfc": (sp.erfc, X),
    "ErfInv": (sp.erfinv, UNIT),
    "Exp": (np.exp, X),
    "Expm1": (np.expm1, X),
    "Floor": (np.floor, X),
    "Imag": (np.imag, Z),
    "IsFinite": (np.isfinite, np.array([1, np.inf, np.nan])),
    "Lgamma": (sp.gammaln, X),
    "Log": (np.log, POSITIVE),
    "Log1p": (np.log1p, POSITIVE),
    "Logistic": (sp.expit, X),
    "Neg": (np.negative, X),
    "Not": (np.invert, N),
    "PopulationCount": (lambda n: np.bitwise_count(n.view("u4")).astype("i4"), N),
    "Real": (np.real, Z),
    "Reciprocal": (np.reciprocal, X),
    "Round": (lambda x: np.float32([-3, -1, 1, 2, 2]), HALVES),
    "RoundNearestEven": (np.rint, HALVES),
    "Rsqrt": (lambda x: x**-0.5, POSITIVE),
    "Sign": (np.sign, X),
    "Sin": (np.sin, X),
    "Sinh": (np.sinh, X),
    "Sqrt": (np.sqrt, POSITIVE),
    "Square": (np.square, X),
    "Tan": (np.tan, X),
    "Tanh": (np.tanh, X),
    "Trans": (np.transpose, X),
    "Add": (np.add, X, Y),
    "And": (np.bitwise_and, N, M),
    "Atan2": (np.arctan2, X, Y),
    "Complex": (lambda x, y: x + 1j * y, X, Y),
    "Div": (lambda n, m: np.trunc(n / m).astype("i4"), N, M),
    "Dot": (np.dot, X, Y[0]),
    "Eq": (np.equal, N, abs(N)),
    "Ge": (np.greater_equal, N, abs(N)),
    "Gt": (np.greater, abs(N), N),
    "Le": (np.less_equal, abs(N), N),
    "Lt": (np.less, N, abs(N)),
    "Ne": (np.not_equal, N, abs(N)),
    "Max": (np.maximum, X, Y),
    "Min": (np.minimum, X, Y),
    "Mul": (np.multiply, X, Y),
    "NextAfter": (np.nextafter, HALVES, -HALVES),
    "Or": (np.bitwise_or, N, M),
    "Polygamma": (sp.polygamma, np.array([0.0, 1, 2, 3]), POSITIVE[0]),
    "Pow": (np.power, POSITIVE, X),
    "Rem": (np.fmod, N, M),
    "ShiftLeft": (np.left_shift, N, M),
    "ShiftRightArithmetic": (np.right_shift, N, M),
    "ShiftRightLogical": (lambda n, m: (n.view("u4") >> m.view("u4")).view("i4"), N, M),
    "Sub": (np.subtract, X, Y),
    "Xor": (np.bitwise_xor, N, M),
    "Zeta": (sp.zeta, POSITIVE + 1, POSITIVE),
    "Clamp": (lambda low, x, high: np.clip(x, low, high), np.float64(-1), X, POSITIVE),
    "Select": (np.where, X > 0, X, np.float64(7)),
    "Cholesky": (np.linalg.cholesky, SQUARE @ SQUARE.T),
    "TriangularSolve": (lambda a, x: x @ np.linalg.inv(np.triu(a)), SQUARE, X.T),
    "OptimizationBarrier": (lambda pair: pair, (X, N)),
    "SortKeyVal": (lambda k, v: (np.sort(k), np.take_along_axis(v, k.argsort(), -1)), X, Y),
}

A, AT = np.meshgrid([0, 1e-3, 0.5, 1, 7.5, 100, 3000], [0, 1e-4, 0.7, 8, 99, 3010, np.inf, -1])
P, Q, T = np.meshgrid([0.1, 1, 4.5, 200], [0.3, 2, 150], [0, 1e-3, 0.4, 0.57, 0.999, 1, 1.5])
INSIDE = (A > 0.1) & (AT > 0) & (np.inf > AT)


def gamma_slope(a, x):
    def difference(h):
        return (sp.gammainc(a + h, x) - sp.gammainc(a - h, x)) / (2 * h)

    return (4 * difference(5e-4 * a**0.5) - difference(1e-3 * a**0.5)) / 3


DIRECT |= {
    "Igamma": (sp.gammainc, A, AT),
    "Igammac": (sp.gammaincc, A, AT),
    "IgammaGradA": (gamma_slope, A[INSIDE], AT[INSIDE]),
    "RegularizedIncompleteBeta": (sp.betainc, P, Q, T),
}


def correlate(image, kernel=KERNEL[0, 0]):
    return scipy.signal.correlate2d(image, kernel, "valid")


def argmax_reducer(b, value, index, rival, rival_index):
    return b.Max(value, rival), b.Select(rival > value, rival_index, index)


def counted_loop(b, x):
    state = (np.int32(0), X)
    condition = build(lambda b, s: b.GetTupleElement(s, 0) < 3, state)
    body = build(lambda b, s: (b.GetTupleElement(s, 0) + 1, b.GetTupleElement(s, 1) * 2), state)
    return b.While(condition, body, b.Tuple(b.ConstantS32Scalar(0), x))


MEAN, VARIANCE = X.mean(0), X.var(0)
NORMALIZED = (X - MEAN) / np.sqrt(VARIANCE + 0.5)
LU, PIVOTS = scipy.linalg.lu_factor(X.T)
DILATED = np.insert(IMAGE[0, 0], range(1, 5), 0, axis=0)

# name: (a function of the builder and of X as a parameter, its value)
WITH_ATTRIBUTES = {
    "ParameterWithShape": (lambda b, x: x, X),
    "Constant": (lambda b, x: b.Constant((1.5, (N,))), (np.float64(1.5), (N,))),
    "ConstantF32Scalar": (lambda b, x: b.ConstantF32Scalar(0.1), np.float32(0.1)),
    "ConstantF64Scalar": (lambda b, x: b.ConstantF64Scalar(1), np.float64(1)),
    "ConstantS32Scalar": (lambda b, x: b.ConstantS32Scalar(-3), np.int32(-3)),
    "ConstantS64Scalar": (lambda b, x: b.ConstantS64Scalar(2**40), np.int64(2**40)),
    "ConstantPredScalar": (lambda b, x: b.ConstantPredScalar(True), np.True_),
    "Iota": (lambda b, x: b.Iota(np.float32, 3), np.float32([0, 1, 2])),
    "BroadcastedIota": (lambda b, x: b.BroadcastedIota(np.int64, (2, 3), 0), np.indices((2, 3))[0]),
    "ConvertElementType": (
        lambda b, x: b.ConvertElementType(x, xc.PrimitiveType.S8),
        X.astype("i1"),
    ),
    "BitcastConvertType": (
        lambda b, x: b.BitcastConvertType(x, "u32"),
        X.view("u4").reshape(3, 4, 2),
    ),
    "ReducePrecision": (lambda b, x: b.ReducePrecision(x, 5, 10), X.astype("f2").astype("f8")),
    "Reshape": (lambda b, x: b.Reshape(x, (1, 0), (2, 6)), X.T.reshape(2, 6)),
    "Collapse": (lambda b, x: b.Collapse(b.Broadcast(x, [2]), (1, 2)), np.tile(X.ravel(), (2, 1))),
    "Broadcast": (lambda b, x: b.Broadcast(x, (2, 1)), np.broadcast_to(X, (2, 1, 3, 4))),
    "BroadcastInDim": (lambda b, x: b.BroadcastInDim(x, (4, 2, 3), (2, 0)), np.stack([X.T] * 2, 1)),
    "Transpose": (lambda b, x: b.Transpose(x, (1, 0)), X.T),
    "Rev": (lambda b, x: b.Rev(x, [1]), X[:, ::-1]),
    "Concatenate": (lambda b, x: b.Concatenate([x, Y], 1), np.hstack([X, Y])),
    "Pad": (
        lambda b, x: b.Pad(x, 9, xc.GetPaddingConfigFromTriples([(0, 0, 1), (-1, 1, 0)])),
        np.pad(np.insert(X, [1, 2], 9, axis=0)[:, 1:], [(0, 0), (0, 1)], constant_values=9),
    ),
    "Slice": (lambda b, x: b.Slice(x, (1, 0), (3, 4), (1, 2)), X[1:, ::2]),
    "SliceInDim": (lambda b, x: b.SliceInDim(x, 1, 4, 2, 1), X[:, 1::2]),
    "GetDimensionSize": (lambda b, x: b.GetDimensionSize(x, 1), np.int32(4)),
    "DynamicSlice": (lambda b, x: b.DynamicSlice(x, b.Constant([1, 9]), (2, 2)), X[1:, 2:]),
    "DynamicUpdateSlice": (
        lambda b, x: b.DynamicUpdateSlice(x, Y[:1], [b.Constant(2), b.Constant(-5)]),
        np.vstack([X[:2], Y[:1]]),
    ),
    "Gather": (
        lambda b, x: b.Gather(
            x, [3, 0, 9], xc.GatherDimensionNumbers([], [1], [1], 1, [0], [0]), (1, 1)
        ),
        X[[0, 1, 2], [3, 0, 3]],
    ),
    "Scatter": (
        lambda b, x: b.Scatter(
            x, np.int8([2, 5, 2]), Y, ADD, xc.ScatterDimensionNumbers([1], [0], [0], 1)
        ),
        X + np.outer([0, 0, 1], Y[0] + Y[2]),
    ),
    "Tuple": (lambda b, x: b.Tuple(b.Tuple(), b.Tuple(x)), ((), (X,))),
    "GetTupleElement": (lambda b, x: b.GetTupleElement(b.Tuple(x, -x), 1), -X),
    "Call": (lambda b, x: b.Call(DOUBLE, [b.Call(NEGATE, [b.Call(DOUBLE, [x])])]), -4 * X),
    "Composite": (
        lambda b, x: b.Composite("my.double", [x], DOUBLE, {"a": [1, 0.5, "x"]}, 2),
        2 * X,
    ),
    "While": (counted_loop, (np.int32(3), 8 * X)),
    "Conditional": (
        lambda b, x: b.Conditional(b.Constant(False), x, DOUBLE, x + 1, NEGATE),
        -X - 1,
    ),
    "IndexedConditional": (
        lambda b, x: b.IndexedConditional(1, [NEGATE, DOUBLE, NEGATE], [x] * 3),
        2 * X,
    ),
    "Map": (lambda b, x: b.Map([x, Y], reducer(lambda b, x, y: x < y, "f64"), (0, 1)), X < Y),
    "Reduce": (
        lambda b, x: b.Reduce(
            [x, b.BroadcastedIota("s64", X.shape, 1)],
            [-np.inf, 0],
            build(argmax_reducer, *["f64[]", "s64[]"] * 2),
            [1],
        ),
        (X.max(1), X.argmax(1)),
    ),
    "ReduceWindow": (
        lambda b, x: b.ReduceWindow(x, -np.inf, MAX, (2, 2), (2, 2), xc.PaddingType.SAME),
        np.vstack([X, X[-1]]).reshape(2, 2, 2, 2).max((1, 3)),
    ),
    "ReduceWindowWithGeneralPadding": (
        lambda b, x: b.ReduceWindowWithGeneralPadding(
            x, 0, ADD, (1, 4), (1, 1), (), (), [(0, 0), (3, 0)]
        ),
        X.cumsum(1),
    ),
    "SelectAndScatter": (
        lambda b, x: b.SelectAndScatter(
            x, reducer(lambda b, x, y: x >= y, "f64"), (1, 4), (1, 1), "valid", Y[:, :1], 0, ADD
        ),
        np.where(X.max(1, keepdims=True) == X, Y[:, :1], 0),
    ),
    "Sort": (
        lambda b, x: (b.Sort(x, 0), b.Sort([x], comparator=reducer(lambda b, x, y: x > y, "f64"))),
        (np.sort(X, 0), -np.sort(-X)),
    ),
    "TopK": (lambda b, x: b.TopK(x, 2), (-np.sort(-X)[:, :2], np.argsort(-X)[:, :2].astype("i4"))),
    "DotGeneral": (
        lambda b, x: (
            b.DotGeneral(x, Y, (([1], [1]), ([0], [0])), HIGHEST),
            b.DotGeneral(np.int8([100]), np.int8([100]), (([0], [0]), ((), ())), None, np.int32),
        ),
        ((X * Y).sum(1), np.int32(10_000)),
    ),
    "Conv": (
        lambda b, x: b.Conv(IMAGE, KERNEL, (1, 2), "SAME"),
        correlate(np.pad(IMAGE[0, 0], [(0, 1), (0, 1)]))[None, None, :, ::2],
    ),
    "ConvWithGeneralPadding": (
        lambda b, x: b.ConvWithGeneralPadding(IMAGE, KERNEL, (1, 1), [(1, 0), (0, -1)], (2, 1), ()),
        correlate(np.pad(DILATED, [(1, 0), (0, 0)])[:, :-1])[None, None],
    ),
    "ConvGeneralDilated": (
        lambda b, x: b.ConvGeneralDilated(
            IMAGE.transpose(0, 2, 3, 1),
            KERNEL.T,
            (2, 1),
            [(0, 0)] * 2,
            (),
            (),
            ("NHWC", "WHIO", "CHWN"),
        ),
        correlate(IMAGE[0, 0])[None, :, ::2, None],
    ),
    "BatchNormInference": (
        lambda b, x: b.BatchNormInference(x, Y[0], Y[1], MEAN, VARIANCE, 0.5, 1),
        NORMALIZED * Y[0] + Y[1],
    ),
    "BatchNormTraining": (
        lambda b, x: b.BatchNormTraining(x, Y[0], Y[1], 0.5, 1),
        (NORMALIZED * Y[0] + Y[1], MEAN, VARIANCE),
    ),
    "BatchNormGrad": (
        lambda b, x: b.GetTupleElement(b.BatchNormGrad(x, Y[0], MEAN, VARIANCE, Y, 0.5, 1), 1),
        (NORMALIZED * Y).sum(0),
    ),
    "QR": (lambda b, x: b.QR(b.Trans(x), False), tuple(np.linalg.qr(X.T))),
    "Eigh": (
        lambda b, x: b.GetTupleElement(b.Eigh(SQUARE, False), 1),
        np.linalg.eigvalsh(SQUARE, "U"),
    ),
    "SVD": (lambda b, x: b.GetTupleElement(b.SVD(x), 1), np.linalg.svdvals(X)),
    "LU": (
        lambda b, x: b.LU(b.Trans(x)),
        (LU, PIVOTS, scipy.linalg.lu(X.T, p_indices=True)[0].argsort().astype("i4")),
    ),
    "Fft": (
        lambda b, x: (
            b.Fft(x, xc.FftType.RFFT, X.shape),
            b.Fft(Z, "irfft", [7]),
            b.Fft(Z, "IFFT", [4]),
        ),
        (np.fft.rfft2(X), np.fft.irfft(Z, 7), np.fft.ifft(Z)),
    ),
    "RngBitGenerator": (
        lambda b, x: b.RngBitGenerator(xc.RandomAlgorithm.THREE_FRY, [0, 0], xc.Shape("u32[2]")),
        (np.uint64([0, 1]), np.uint32([0x6B200159, 0x99BA4EFE])),
    ),
}


def assert_close(actual, expected):
    if isinstance(expected, tuple):
        assert isinstance(actual, tuple)
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair)
    else:
        np.testing.assert_allclose(actual, np.asarray(expected), rtol=1e-9, atol=1e-12, strict=True)


@pytest.mark.parametrize("name", DIRECT)
def test_a_method_of_operands_alone(backend, name):
    reference, *operands = DIRECT[name]
    assert_close(
        run(backend, lambda b, *xs: getattr(b, name)(*xs), *operands), reference(*operands)
    )


@pytest.mark.parametrize("name", WITH_ATTRIBUTES)
def test_a_method_with_attributes(backend, name):
    function, expected = WITH_ATTRIBUTES[name]
    assert_close(run(backend, function, X), expected)


def test_random_numbers_have_their_distribution_and_differ_between_runs(backend):
    def draw(b):
        low, high = b.ConstantF32Scalar(2), b.ConstantF32Scalar(5)
        return (
            b.RngNormal(low, high, (100, 100)),
            b.RngUniform(low, high, [10_000]),
            b.RngUniform(-1, 2, [99]),
        )

    executable = build(draw).Compile(backend=backend)
    normal, uniform, integers = executable()
    assert abs(normal.mean() - 2) < 0.4
    assert abs(normal.std() - 5) < 0.4
    assert 2 <= uniform.min() < 2.1 < 4.9 < uniform.max() < 5
    assert set(integers) == {-1, 0, 1}
    assert (executable()[0] != normal).any()


def test_no_method_goes_untested():
    elsewhere = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    methods = {name for name in dir(xc.ComputationBuilder) if name[0].isupper()}
    untested = {
        name
        for name in methods - DIRECT.keys() - WITH_ATTRIBUTES.keys()
        if f".{name}(" not in elsewhere
    }
    assert not untested
