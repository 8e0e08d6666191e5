"""Products of matrices, and distances between their rows."""

import math
from typing import Any

import numpy as np

from xlacore._support import UnsupportedError
from xlacore.ir import DType, Tensor
from xlacore.ir import tensor as xp
from xlacore.torch._ops._call import Call, Operand, lowers
from xlacore.torch._ops.elementwise import scaled


def _transposed(op: Call, x: Tensor) -> Tensor | None:
    """Return ``x.mT`` if the program has it, as it has the weights of a linear layer."""
    source = op.program.producer(x.value)
    if source is None or source.name not in ("stablehlo.transpose", "stablehlo.convert"):
        return None
    operand = Tensor(x.emit, source.operands[0])
    if source.name == "stablehlo.convert":  # of quantized weights
        inner = _transposed(op, operand)
        return None if inner is None else inner.astype(x.dtype)
    swapped = (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)
    return operand if tuple(source.attributes["permutation"]) == swapped else None


def _dot(op: Call, x: Tensor, y: Tensor, summed: int, dtype: DType) -> Tensor:
    """Multiply matrices, or batches of them, over the last axis of `x` and `summed` of `y`."""
    return op.cast(x).apply(
        "dot_general",
        op.cast(y),
        lhs_batching_dimensions=range(x.ndim - 2),
        rhs_batching_dimensions=range(x.ndim - 2),
        lhs_contracting_dimensions=[x.ndim - 1],
        rhs_contracting_dimensions=[summed % y.ndim],
        dtype=dtype,
    )


def _as_stored(op: Call, y: Tensor) -> tuple[Tensor, int]:
    """Return the right operand of a product without its transposition, and its summed axis."""
    rows = _transposed(op, y)
    return (y, -2) if rows is None else (rows, -1)


def _product(op: Call, x: Tensor, y: Tensor, dtype: DType) -> Tensor:
    return _dot(op, x, *_as_stored(op, y), dtype)


@lowers("mm.default bmm.default _int_mm")
def _mm(op: Call, x: Tensor, y: Tensor) -> Tensor:
    return _product(op, x, y, op.dtype)


def linear(x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    y = xp.tensordot(x, weights, axes=([-1], [1]))
    return y if bias is None else y + bias


def _plus(op: Call, product: Tensor, bias: Tensor, beta: Operand, alpha: Operand) -> Tensor:
    product = product if not isinstance(alpha, Tensor) and alpha == 1 else product * op.widen(alpha)
    ignores_bias = not isinstance(beta, Tensor) and beta == 0  # even its NaNs
    return product if ignores_bias else product + scaled(op, bias, beta)


@lowers("addmm.default baddbmm.default")
def _addmm(op: Call, bias: Tensor, x: Tensor, y: Tensor, *factors: Operand) -> Tensor:
    return _plus(op, _product(op, x, y, op.wide), bias, *factors)


@lowers("linear.default")
def _linear(op: Call, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    y = _dot(op, rows, weights, -1, op.dtype if bias is None else op.wide).reshape(op.shape)
    return y if bias is None else y + op.widen(bias)


@lowers("addbmm")
def _addbmm(op: Call, bias: Tensor, x: Tensor, y: Tensor, *factors: Operand) -> Tensor:
    return _plus(op, _product(op, x, y, op.wide).sum(0, op.wide), bias, *factors)


@lowers("_weight_int8pack_mm")
def _int8_weights(op: Call, x: Tensor, weights: Tensor, scales: Tensor) -> Tensor:
    return _dot(op, x, weights, -1, op.wide) * op.widen(scales)


@lowers("_grouped_mm transformers::grouped_mm_fallback")
def _grouped_mm(op: Call, x: Tensor, weights: Tensor, ends: Tensor | None, *rest: Any) -> Tensor:
    """Multiply each run of rows by a matrix of its own, as a mixture of experts does."""
    if ends is None or x.ndim != 2 or any(own is not None for own in rest):
        raise UnsupportedError("xlacore takes only rows, a stack of matrices and their offsets")
    count = len(x if weights.ndim == 3 else weights)
    groups = (xp.arange(count, dtype=ends.dtype)[:, None] >= ends).sum(-1)
    if weights.ndim == 2:  # the gradient of the matrices, where the summed axis has the runs
        is_own = (groups == xp.arange(len(ends), dtype=groups.dtype)[:, None])[:, None]
        return _dot(op, xp.where(is_own, x, 0), xp.where(is_own.mT, weights, 0), -2, op.dtype)
    weights, summed = _as_stored(op, weights)
    if len(x) <= len(weights):  # few rows need few of the matrices
        y = _dot(op, x[:, None], xp.gather(weights, groups), summed, op.dtype)[:, 0]
    else:
        y = xp.tensordot(x, weights, axes=([1], [summed]))[xp.arange(len(x)), groups]
    return xp.where(groups[:, None] < len(weights), y, 0)


@lowers("transformers::grouped_mm_fallback_backward")
def _grouped_mm_backward(
    op: Call, x: Tensor, weights: Tensor, ends: Tensor, gradient: Tensor
) -> Any:
    return _grouped_mm(op, gradient, weights.mT, ends), _grouped_mm(op, x.T, gradient, ends)


@lowers("_trilinear")
def _trilinear(op: Call, x: Tensor, y: Tensor, z: Tensor, *axes: Any) -> Tensor:
    """Multiply three tensors, each with new axes, and sum. This is `torch.nn.Bilinear`."""
    pairs = zip((x, y, z), axes[:3], strict=True)
    x, y, z = (xp.expand_dims(op.widen(own), new) for own, new in pairs)
    return (x * y * z).sum(tuple(axes[3]))


def _norms(differences: Tensor, p: float) -> Any:
    sizes = abs(differences)
    if p == 0:
        return xp.minimum(xp.ceil(sizes), 1).sum(-1)
    if p == math.inf:
        return sizes.reduce("maximum", 0, -1)
    if p == 2:
        return xp.sqrt((sizes * sizes).sum(-1))
    return sizes.sum(-1) if p == 1 else (sizes**p).sum(-1) ** (1 / p)


def _differences(op: Call, x: Tensor, y: Tensor) -> Tensor:
    return op.widen(x)[..., None, :] - op.widen(y)[..., None, :, :]


@lowers("_cdist_forward")
def _cdist(op: Call, x: Tensor, y: Tensor, p: float, _: object) -> Any:
    """Unlike `pdist`, this skips NaN in its maximum."""
    own = _differences(op, x, y)
    return _norms(xp.where(xp.isnan(own), 0, own) if p == math.inf else own, p)


@lowers("_cdist_backward")
def _cdist_backward(
    op: Call, gradient: Tensor, x: Tensor, y: Tensor, p: float, norms: Tensor
) -> Any:
    if p == 0:
        return 0
    own, norms = _differences(op, x, y), op.widen(norms)[..., None]
    slopes = op.widen(abs(own) == norms) if p == math.inf else (abs(own) / norms) ** (p - 1)
    return (xp.where(own == 0, 0, xp.sign(own) * slopes) * op.widen(gradient)[..., None]).sum(-2)


@lowers("_pdist_forward")
def _pdist(op: Call, x: Tensor, p: float) -> Any:
    return _norms(_differences(op, x, x), p)[np.triu_indices(len(x), 1)]
