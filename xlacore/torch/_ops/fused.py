"""Softmax, the norms, GELU and attention, which stay whole for a backend to take."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from xlacore._support import UnsupportedError
from xlacore.ir import Tensor, widened_dtype
from xlacore.ir import tensor as xp
from xlacore.ir.tensor import composites
from xlacore.torch._ops._call import Call, at_least_1d, lowers
from xlacore.torch._ops.products import linear
from xlacore.torch._ops.random import keep_mask


def _wide(x: Tensor) -> Tensor:
    return x.astype(widened_dtype(x.dtype))


@lowers("gelu")
def _gelu(op: Call, x: Tensor, approximation: str) -> Tensor:
    return composites.gelu(x, approximate=approximation == "tanh")


@lowers("_softmax")
def _softmax(op: Call, x: Tensor, axis: int, _: bool) -> Tensor:
    return composites.softmax(at_least_1d(op.cast(x)), axis)


@lowers("_log_softmax")
def _log_softmax(op: Call, x: Tensor, axis: int, _: bool) -> Tensor:
    x = at_least_1d(op.widen(x))
    shifted = x - x.max(axis, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis, keepdims=True))


def _rows(x: Tensor, shape: Sequence[int], *vectors: tuple[Tensor | None, int]) -> list[Tensor]:
    """Flatten the normalized axes, fill in absent vectors, and give all of them one dtype."""
    size = math.prod(shape)
    parts = [x.reshape(*x.shape[: x.ndim - len(shape)], size)]
    parts += [xp.full(size, n, dtype=x.dtype) if v is None else v.reshape(size) for v, n in vectors]
    return parts if len({part.dtype for part in parts}) == 1 else list(map(_wide, parts))


def _statistic(x: Tensor, shape: Sequence[int], per_row: Tensor) -> Tensor:
    return per_row.reshape(*x.shape[: x.ndim - len(shape)], *[1] * len(shape))


@lowers("native_layer_norm")
def _layer_norm(
    op: Call, x: Tensor, shape: Sequence[int], scale: Any, offset: Any, eps: float
) -> Any:
    rows, *vectors = _rows(x, shape, (scale, 1), (offset, 0))
    if not x.size:
        return x, 0, math.nan
    mean, inverse = _wide(rows).mean(-1), xp.elementwise("rsqrt", _wide(rows).var(-1) + eps)
    y = composites.layer_norm(rows, *vectors, epsilon=eps).reshape(x.shape)
    return y, _statistic(x, shape, mean), _statistic(x, shape, inverse)


@lowers("_native_batch_norm_legit_no_training")
def _batch_norm(op: Call, x: Tensor, scale: Any, offset: Any, *rest: Any) -> Any:
    """The factor and the shift depend only on weights, so a model computes them once."""
    mean, variance, _, eps = rest
    factor = xp.elementwise("rsqrt", _wide(variance) + eps)
    factor = factor if scale is None else factor * _wide(scale)
    shift = -_wide(mean) * factor if offset is None else _wide(offset) - _wide(mean) * factor
    dims = (-1, *[1] * (x.ndim - 2))
    statistics = (0, 0) if not op.node.meta["val"][1].numel() else (None, None)
    return _wide(x) * factor.reshape(dims) + shift.reshape(dims), *statistics


@lowers("_weight_norm_interface_backward")
def _weight_norm_backward(op: Call, *arguments: Any) -> Any:
    gradient, direction, length, norms = map(_wide, arguments[:4])
    others = tuple(axis for axis in range(direction.ndim) if axis != arguments[4] % direction.ndim)
    of_length = (gradient * direction).sum(others, keepdims=True) / norms
    return length / norms * (gradient - direction * of_length / norms), of_length


@lowers("rms_norm")
def _rms_norm(op: Call, x: Tensor, shape: Sequence[int], scale: Any, eps: float | None) -> Tensor:
    eps = float(xp.finfo(widened_dtype(x.dtype)).eps) if eps is None else eps
    return composites.rms_norm(*_rows(x, shape, (scale, 1)), epsilon=eps).reshape(x.shape)


def _scale(query: Tensor, scale: float | None) -> float:
    return 1 / math.sqrt(query.shape[-1]) if scale is None else scale


def _of_each_head(x: Tensor, query: Tensor) -> Tensor:
    """Repeat the heads of a key or a value that several of the query's share."""
    is_shared = x.ndim > 2 and query.ndim > 2 and 1 < x.shape[-3] < query.shape[-3]
    return xp.repeat(x, query.shape[-3] // x.shape[-3], axis=-3) if is_shared else x


def _causal(query: Tensor, key: Tensor) -> Tensor:
    dims = query.shape[-2], key.shape[-2]
    return xp.iota(dims, 0) >= xp.iota(dims, 1)


def _scores(query: Tensor, key: Tensor, mask: Any, is_causal: bool, scale: float | None) -> Tensor:
    scores = _wide(query) @ _wide(_of_each_head(key, query)).mT * _scale(query, scale)
    if mask is not None:
        is_bool = mask.type.kind == "bool"
        scores = (
            xp.where(mask, scores, -math.inf) if is_bool else scores + mask.astype(scores.dtype)
        )
    return xp.where(_causal(query, key), scores, -math.inf) if is_causal else scores


def _log_sum_exp(scores: Tensor) -> Tensor:
    """A row with no key gets 0, so that its weights are 0."""
    top = scores.max(-1, keepdims=True)
    return xp.where(top == -math.inf, 0, top + xp.log(xp.exp(scores - top).sum(-1, keepdims=True)))


def _with_heads(x: Tensor, batch: Sequence[int]) -> Tensor:
    """Give an array the axes [batch, heads, rows, columns]."""
    x = x.reshape(*[1] * (len(batch) + 3 - x.ndim), *x.shape)
    if len(batch) != 1 and math.prod(x.shape[:-3]) != 1:
        x = xp.broadcast_to(x, (*batch, *x.shape[-3:]))
    return x.reshape(-1, *x.shape[-3:])


def _whole_attention(op: Call, query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> Tensor:
    mask, is_causal, scale = rest
    batch, heads = op.shape[:-3], math.prod(op.shape[-3:-2])
    q, k, v = (_with_heads(x, batch) for x in (query, key, value))
    shared = math.lcm(k.shape[1], v.shape[1])
    q, k, v = (
        xp.broadcast_to(xp.repeat(x, n // x.shape[1], axis=1), (math.prod(batch), n, *x.shape[2:]))
        if x.shape[:2] != (math.prod(batch), n)
        else x
        for x, n in ((q, heads), (k, shared), (v, shared))
    )
    facts: dict[str, Any] = {"scale": _scale(query, scale), "is_causal": is_causal}
    if mask is None:
        return composites.attention(q, k, v, **facts).reshape(op.shape)
    mask = _with_heads(mask, batch)
    if mask.type.kind == "bool":
        y, allowed = composites.attention(q, k, v, mask=mask, **facts), mask
    else:
        if mask.dtype != q.dtype:
            q, k, v, mask = (x.astype(op.wide) for x in (q, k, v, mask))
        y, allowed = composites.attention(q, k, v, bias=mask, **facts), mask != -math.inf
    allowed = allowed & _causal(query, key) if is_causal else allowed
    # PyTorch gives 0 for a query that may see no key.
    return xp.where(allowed.any(-1, keepdims=True), y, 0).reshape(op.shape)


@lowers("scaled_dot_product_attention")
def _attention(op: Call, query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> Tensor:
    mask, dropout, is_causal, scale = rest[:4]
    if not key.size:
        return op.full(0)
    if not dropout:
        return _whole_attention(op, query, key, value, mask, is_causal, scale)
    scores = _scores(query, key, mask, is_causal, scale)
    weights = xp.exp(scores - _log_sum_exp(scores))
    kept = xp.where(keep_mask(op, weights.shape, dropout), weights / (1 - dropout), 0)
    return kept @ _wide(_of_each_head(value, query))


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def _flash_attention(op: Call, query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> Any:
    dropout, is_causal, mask, scale = rest
    if dropout:
        raise UnsupportedError("PyTorch's kernel has no dropout")
    y = _whole_attention(op, query, key, value, mask, is_causal, scale)
    return y, _log_sum_exp(_scores(query, key, mask, is_causal, scale))[..., 0]


@lowers("_scaled_dot_product_flash_attention_for_cpu_backward")
def _flash_attention_backward(op: Call, *arguments: Any) -> Any:
    gradient, query, key, value, y, log_sums = map(_wide, arguments[:6])
    _, is_causal, mask, scale = arguments[6:]
    weights = xp.exp(_scores(query, key, mask, is_causal, scale) - log_sums[..., None])
    of_weights = gradient @ _of_each_head(value, query).mT
    of_scores = (
        weights * (of_weights - (gradient * y).sum(-1, keepdims=True)) * _scale(query, scale)
    )

    def of_shared(x: Tensor) -> Tensor:
        return x.reshape(*key.shape[:2], -1, *x.shape[2:]).sum(2)

    of_query = of_scores @ _of_each_head(key, query)
    return of_query, of_shared(of_scores.mT @ query), of_shared(weights.mT @ gradient)


# In inference, PyTorch's own transformer layers call the next two kernels.


@lowers("_native_multi_head_attention")
def _multi_head_attention(op: Call, *arguments: Any) -> tuple[Tensor, Tensor]:
    *inputs, _, heads, weights, bias, out_weights, out_bias, mask, _, averages, kind = arguments
    parts = zip(
        inputs, *(xp.unstack(x.reshape(3, -1, *x.shape[1:])) for x in (weights, bias)), strict=True
    )
    query, key, value = (
        linear(*part).reshape(*part[0].shape[:2], heads, -1).swapaxes(1, 2) for part in parts
    )
    if mask is not None:  # true hides a key, and kind 1 has a row for each sequence
        mask = ~(mask[:, None, None] if kind == 1 and mask.ndim == 2 else mask).astype(bool)
        mask = _with_heads(mask, query.shape[:1])
    y = composites.attention(query, key, value, mask=mask, scale=_scale(query, None))
    shares = composites.softmax(_scores(query, key, mask, False, None))
    y = linear(y.swapaxes(1, 2).reshape(inputs[0].shape), out_weights, out_bias)
    return y, shares.mean(1) if averages else shares


@lowers("_transformer_encoder_layer_fwd")
def _encoder_layer(op: Call, x: Tensor, *rest: Any) -> Tensor:
    attention, (has_gelu, norms_first, eps), vectors = rest[:6], rest[6:9], rest[9:13]
    widening, narrowing, (mask, kind) = rest[13:15], rest[15:17], rest[17:]

    def attend(x: Tensor) -> Tensor:
        return _multi_head_attention(op, x, x, x, *attention, mask, False, False, kind)[0]

    def feed_forward(x: Tensor) -> Tensor:
        x = linear(x, *widening)
        x = composites.gelu(x, approximate=False) if has_gelu else xp.maximum(x, 0)
        return linear(x, *narrowing)

    for block, own in ((attend, vectors[:2]), (feed_forward, vectors[2:])):
        norm = functools.partial(composites.layer_norm, scale=own[0], offset=own[1], epsilon=eps)
        x = x + block(norm(x)) if norms_first else norm(x + block(x))
    return x
