"""QR, Eigh, SVD and LU, through LAPACK and as the plain ops that other backends get."""

import numpy as np
import pytest

import xlacore as xc
from support import build
from xlacore import passes

SHAPES = [(2, 5, 3), (3, 4), (1, 1), (0, 2, 2), (2, 0)]


@pytest.fixture(params=["cpu", "interpreter", "portable"])
def factor(request):
    def factor(function, a):
        module = build(function, a).computation
        if request.param == "portable":
            return xc.get_local_backend("interpreter").compile(passes.expand_composites(module))(a)
        return xc.get_local_backend(request.param).compile(module)(a)

    return factor


def matrices(dims, dtype):
    parts = np.random.default_rng(1).standard_normal((2, *dims))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def close(actual, expected, like):
    tolerance = 100 * np.finfo(like.dtype).eps
    np.testing.assert_allclose(actual, np.broadcast_to(expected, actual.shape), 0, tolerance)


def orthonormal(q):
    close(q.mT.conj() @ q, np.eye(q.shape[-1]), q)


@pytest.fixture(
    params=[(dims, "c16") for dims in SHAPES[:2]] + [(dims, "f4") for dims in SHAPES], ids=str
)
def a(request):
    return matrices(*request.param)


@pytest.mark.parametrize("full", [True, False])
def test_qr(factor, a, full):
    q, r = factor(lambda b, a: b.QR(a, full), a)
    assert q.shape[-1] == (a.shape[-2] if full else min(a.shape[-2:]))
    orthonormal(q)
    close(q @ np.triu(r), a, a)
    assert not np.tril(r, -1).any()


def test_svd(factor, a):
    u, d, v = factor(lambda b, a: b.SVD(a), a)
    orthonormal(u)
    orthonormal(v)
    k = d.shape[-1]
    close(d, np.linalg.svdvals(a), a)
    close(u[..., :k] * d[..., None, :] @ v[..., :k].mT.conj(), a, a)


def test_lu(factor, a):
    packed, _, permutation = factor(lambda b, a: b.LU(a), a)
    m, k = a.shape[-2], min(a.shape[-2:])
    lower = np.tril(packed[..., :k], -1) + np.eye(m, k)
    close(lower @ np.triu(packed[..., :k, :]), np.take_along_axis(a, permutation[..., None], -2), a)


@pytest.mark.parametrize("lower", [True, False])
def test_eigh_reads_one_triangle(factor, a, lower):
    whole = a @ a.mT.conj() / 4
    vectors, values = factor(
        lambda b, a: b.Eigh(a, lower), np.tril(whole) if lower else np.triu(whole)
    )
    orthonormal(vectors)
    close(values, np.linalg.eigvalsh(whole), a)
    close(vectors * values[..., None, :] @ vectors.mT.conj(), whole, a)


@pytest.mark.parametrize("scale", [0, 1e-25, 1e25])
def test_a_singular_matrix_at_any_scale(factor, scale):
    a = np.full((3, 3), scale, np.float32)
    (u, d, _), (_, values) = factor(lambda b, a: (b.SVD(a), b.Eigh(a)), a)
    orthonormal(u)
    np.testing.assert_allclose([d, values[::-1]], [[3 * scale, 0, 0]] * 2, atol=scale * 1e-5)


def test_nan_gives_nan(factor):
    (_, d, _), (_, values) = factor(lambda b, a: (b.SVD(a), b.Eigh(a)), np.full((3, 3), np.nan))
    assert np.isnan([d, values]).all()


def test_the_portable_form_runs_on_xla_and_keeps_narrow_dtypes():
    a = matrices((4, 3), "f2")
    module = passes.expand_composites(build(lambda b, a: b.SVD(a), a).computation)
    u, d, v = xc.get_local_backend("cpu").compile(module)(a)
    assert u.dtype == d.dtype == a.dtype
    np.testing.assert_allclose(u[:, :3] * d @ v.T, a, atol=1e-2)
