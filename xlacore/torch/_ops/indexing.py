"""Reading and writing at places that the program computes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xlacore._support import UnsupportedError
from xlacore.ir import Region, Tensor, Value, binary_region, widened_dtype
from xlacore.ir import tensor as xp
from xlacore.torch._ops._call import F32, S32, Call, Operand, at_least_1d, lowers
from xlacore.torch._ops.elementwise import scaled

_COMBINERS = {"sum": "add", "mean": "add", "prod": "multiply", "amax": "maximum", "amin": "minimum"}


def scatter(x: Tensor, places: Mapping[int, Tensor], new: Tensor, combiner: str | None) -> Tensor:
    """Combine `new` into `x`. Its axes are those of the indices, then those that have none."""
    if not new.size:
        return x
    if combiner in ("add", "multiply") and (wide := widened_dtype(x.dtype)) != x.dtype:
        return scatter(x.astype(wide), places, new.astype(wide), combiner).astype(x.dtype)
    indices = xp.stack(xp.broadcast_arrays(*places.values()), axis=-1)
    old, update = (Value(x.type.with_dims(())) for _ in range(2))
    return x.apply(
        "scatter",
        indices,
        new,
        regions=[
            binary_region(combiner, x.dtype) if combiner else Region((old, update), (), (update,))
        ],
        update_window_dims=range(indices.ndim - 1, new.ndim),
        inserted_window_dims=list(places),
        scatter_dims_to_operand_dims=list(places),
        index_vector_dim=indices.ndim - 1,
    )


def places_along(axis: int, indices: Tensor) -> dict[int, Tensor]:
    """Return the places that `indices` mean if each keeps its own position on the other axes."""
    own = {
        other: xp.iota(indices.shape, other, dtype=indices.dtype) for other in range(indices.ndim)
    }
    return own | {axis % indices.ndim: indices}


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (np.bool_, np.uint8)


def _places(op: Call, x: Tensor, indices: Sequence[Tensor | None]) -> dict[int, Tensor]:
    if any(map(_is_mask, indices)):
        raise UnsupportedError("the number of elements that its mask picks depends on the data")
    return {a: op.index(i, x.shape[a], True) for a, i in enumerate(indices) if i is not None}


@lowers("embedding")
def _embedding(op: Call, table: Tensor, indices: Tensor, *_: object) -> Tensor:
    return xp.gather(table, op.index(indices, len(table)).reshape(-1)).reshape(op.shape)


@lowers("embedding_renorm")
def _embedding_renorm(op: Call, table: Tensor, indices: Tensor, limit: float, p: float) -> Tensor:
    places = op.index(indices, len(table), may_be_negative=True).reshape(-1)
    rows = op.widen(xp.gather(table, places))
    norms = xp.linalg.vector_norm(rows, axis=1, keepdims=True, ord=p)
    shrunk = xp.where(norms > limit, rows * (limit / (norms + 1e-7)), rows)
    return scatter(table, {0: places}, op.cast(shrunk), None)


@lowers("index_select.default")
def _index_select(op: Call, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    x = at_least_1d(x)
    return xp.gather(x, op.index(indices, x.shape[axis]).reshape(-1), axis)


@lowers("gather.default")
def _gather(op: Call, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    x = at_least_1d(x)
    return x[tuple(places_along(axis, at_least_1d(op.index(indices, x.shape[axis]))).values())]


@lowers("index.Tensor")
def _index(op: Call, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    places = _places(op, x, indices)
    return x[tuple(places.get(axis, slice(None)) for axis in range(x.ndim))]


@lowers("index_put")
def _index_put(
    op: Call, x: Tensor, indices: Sequence[Tensor | None], new: Tensor, accumulates: bool
) -> Tensor:
    x, new = op.cast(x), op.cast(new)
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) == 1 and _is_mask(given[0][1]):
        return _put_where(op, x, *given[0], new, accumulates)
    places = _places(op, x, indices)
    picked = xp.broadcast_shapes(*(index.shape for index in places.values()))
    rest = [size for axis, size in enumerate(x.shape) if axis not in places]
    # As in NumPy, the axes of the indices come first if anything stands between those.
    at = min(places) if max(places) - min(places) < len(places) else 0
    dims = (*rest[:at], *picked, *rest[at:])
    new = xp.broadcast_to(new.reshape(new.shape[max(new.ndim - len(dims), 0) :]), dims)
    new = xp.moveaxis(new, range(at, at + len(picked)), range(len(picked)))
    return scatter(x, places, new, "add" if accumulates else None)


def _put_where(op: Call, x: Tensor, axis: int, mask: Tensor, new: Tensor, adds: bool) -> Tensor:
    """``x[mask] = new``, where `new` has one row for all places or one for each."""
    after = x.shape[axis + mask.ndim :]
    rows = x.reshape(*x.shape[:axis], mask.size, *after)
    picked, along = mask.astype(bool).reshape(-1), -1 - len(after)
    if new.ndim > len(after) and (count := new.shape[along]) != 1:
        ranks = xp.cumulative_sum(picked.astype(S32))
        op.check(ranks[-1] == count, f"the mask does not pick as many places as the {count} values")
        new = xp.gather(new, ranks - 1, along) if count else rows
    changed = xp.where(picked.reshape(-1, *[1] * len(after)), rows + new if adds else new, rows)
    return changed.reshape(x.shape)


@lowers("masked_scatter")
def _masked_scatter(op: Call, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    picked = xp.broadcast_to(mask, op.shape)
    ranks = xp.cumulative_sum(picked.reshape(-1).astype(S32))
    op.check(ranks[-1] <= source.size, f"the mask picks more than the {source.size} values given")
    new = xp.gather(source.reshape(-1), ranks - 1).reshape(op.shape) if source.size else x
    return xp.where(picked, new, x)


@lowers("masked_scatter_backward")
def _masked_scatter_backward(op: Call, gradient: Tensor, mask: Tensor, _: object) -> Tensor:
    picked, zeros = xp.broadcast_to(mask, gradient.shape).reshape(-1), op.full(0).reshape(-1)
    places = xp.where(picked, xp.cumulative_sum(picked.astype(S32)) - 1, len(zeros))
    return scatter(zeros, {0: places}, gradient.reshape(-1), None).reshape(op.shape)


def _along(
    op: Call, x: Tensor, axis: int, indices: Tensor, source: Operand
) -> tuple[Tensor, dict[int, Tensor], Tensor]:
    """Return the arguments of `scatter` for those of PyTorch's."""
    x, new = at_least_1d(op.cast(x)), op.cast(source)
    if not indices.size:
        return x, {}, indices
    indices = at_least_1d(op.index(indices, x.shape[axis]))
    new = new[tuple(map(slice, indices.shape))] if new.ndim else xp.broadcast_to(new, indices.shape)
    return x, places_along(axis, indices), new


@lowers("scatter")
def _scatter(
    op: Call, x: Tensor, axis: int, indices: Tensor, source: Operand, combiner: str | None = None
) -> Tensor:
    return scatter(*_along(op, x, axis, indices, source), combiner)


@lowers("scatter_add")
def _scatter_add(op: Call, x: Tensor, axis: int, indices: Tensor, source: Tensor) -> Tensor:
    return _scatter(op, x, axis, indices, source, "add")


def _reduce_into(
    x: Tensor, places: Mapping[int, Tensor], new: Tensor, kind: str, includes_self: bool
) -> Tensor:
    if kind == "mean":  # bf16 cannot count
        x, new = (own.astype(widened_dtype(own.dtype)) for own in (x, new))
    if not includes_self:
        low, high = xp.value_range(x.dtype)
        start = {"prod": 1, "amax": low, "amin": high}.get(kind, 0)
        x = scatter(x, places, xp.full(new.shape, start, dtype=x.dtype), None)
    total = scatter(x, places, new, _COMBINERS[kind])
    if kind != "mean":
        return total
    counts = scatter(xp.full_like(x, int(includes_self)), places, xp.ones_like(new), "add")
    counts = xp.where(counts == 0, 1, counts)
    return total // counts if x.dtype.kind in "iu" else total / counts


@lowers("scatter_reduce")
def _scatter_reduce(
    op: Call, x: Tensor, axis: int, indices: Tensor, source: Tensor, kind: str, includes_self: bool
) -> Tensor:
    return _reduce_into(*_along(op, x, axis, indices, source), kind, includes_self)


def _slices(
    op: Call, x: Tensor, axis: int, indices: Tensor, source: Tensor
) -> tuple[Tensor, dict[int, Tensor], Tensor]:
    x, new = at_least_1d(op.cast(x)), xp.moveaxis(at_least_1d(op.cast(source)), axis, 0)
    return x, {axis % x.ndim: op.index(indices, x.shape[axis]).reshape(-1)}, new


@lowers("index_copy.default")
def _index_copy(op: Call, x: Tensor, axis: int, indices: Tensor, source: Tensor) -> Tensor:
    return scatter(*_slices(op, x, axis, indices, source), None)


# PyTorch's formulas for the next two have the rule for negative indices the wrong way round.


@lowers("index_add.default")
def _index_add(
    op: Call, x: Tensor, axis: int, indices: Tensor, source: Tensor, alpha: Operand
) -> Tensor:
    return scatter(*_slices(op, x, axis, indices, scaled(op, source, alpha)), "add")


@lowers("index_fill.int_Scalar index_fill.int_Tensor")
def _index_fill(op: Call, x: Tensor, axis: int, indices: Tensor, value: Operand) -> Tensor:
    x = at_least_1d(x)
    return _index_put(
        op, x, [*[None] * (axis % x.ndim), indices.reshape(-1)], op.cast(value), False
    )


@lowers("index_reduce")
def _index_reduce(
    op: Call, x: Tensor, axis: int, indices: Tensor, source: Tensor, kind: str, includes_self: bool
) -> Tensor:
    return _reduce_into(*_slices(op, x, axis, indices, source), kind, includes_self)


@lowers("put")
def _put(op: Call, x: Tensor, indices: Tensor, source: Tensor, accumulates: bool) -> Tensor:
    flat = _index_put(op, x.reshape(-1), [indices.reshape(-1)], source.reshape(-1), accumulates)
    return flat.reshape(op.shape)


def _bags(op: Call, rows: Tensor, offsets: Tensor, padding: int) -> Tensor:
    """Return the bag of each index. Padding lies past the last one, where a scatter drops it."""
    starts = op.index(offsets, len(rows) + 1)
    bags = xp.searchsorted(starts, xp.arange(len(rows)), side="right") - 1
    return xp.where(rows == padding, len(offsets), bags)


def _of_each_index(op: Call, per_bag: Tensor, bags: Tensor) -> Tensor:
    return xp.where(bags[:, None] < len(per_bag), op.widen(xp.gather(per_bag, bags)), 0)


@lowers("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(op: Call, table: Tensor, indices: Tensor, offsets: Tensor, *rest: Any) -> Any:
    _, mode, _, weights, _, padding = rest
    rows = op.index(indices, len(table))
    bags, vectors = _bags(op, rows, offsets, padding), op.widen(xp.gather(table, rows))
    vectors = vectors if weights is None else vectors * op.widen(weights)[:, None]
    start = xp.zeros(op.shape, dtype=op.wide)
    y = _reduce_into(start, {0: bags}, vectors, ("sum", "mean", "amax")[mode], False)
    # The other results serve the backward pass, and PyTorch leaves some of them empty.
    of_bags, of_sizes = (op.program.sizes.of(own.shape) for own in op.node.meta["val"][1:3])
    sizes = scatter(xp.zeros(of_sizes, dtype=bags.dtype), {0: bags}, xp.ones_like(bags), "add")
    best: Operand = 0
    if mode == 2 and len(rows):
        places = xp.where(vectors == xp.gather(y, bags), xp.iota(vectors.shape, 0), len(rows))
        first = _reduce_into(xp.zeros(op.shape, dtype=S32), {0: bags}, places, "amin", False)
        best = xp.gather(rows, first.reshape(-1)).reshape(op.shape)
    return y, bags if of_bags == bags.shape else 0, sizes, best


@lowers("_embedding_bag_backward")
def _embedding_bag_backward(op: Call, gradient: Tensor, indices: Tensor, *rest: Any) -> Tensor:
    offsets, _, sizes, best, _, scales_by_frequency, mode, _, weights, padding = rest
    if scales_by_frequency:
        raise UnsupportedError("xlacore lacks scale_grad_by_freq")
    rows, zeros = indices.astype(S32), xp.zeros(op.shape, dtype=op.wide)
    gradient, sizes = op.widen(gradient), sizes[: len(gradient), None]
    if mode == 2:
        shares = xp.where(sizes > 0, gradient, 0)
        return scatter(zeros, places_along(0, best.astype(S32)), shares, "add")
    gradient = gradient / sizes.astype(op.wide) if mode else gradient
    shares = _of_each_index(op, gradient, _bags(op, rows, offsets, padding))
    shares = shares if weights is None else shares * op.widen(weights)[:, None]
    return scatter(zeros, {0: rows}, shares, "add")


@lowers("_embedding_bag_per_sample_weights_backward")
def _bag_weights_backward(op: Call, gradient: Tensor, table: Tensor, *rest: Any) -> Tensor:
    rows, offsets, padding = rest[0].astype(S32), rest[1], rest[-1]
    shares = _of_each_index(op, gradient, _bags(op, rows, offsets, padding))
    return (shares * op.widen(xp.gather(table, rows))).sum(1)


@lowers("searchsorted")
def _searchsorted(
    op: Call, table: Tensor, x: Operand, _: bool, right: bool, side: str | None, sorter: Any
) -> Tensor:
    if sorter is not None:
        table = _gather(op, table, -1, sorter)
    own = x.dtype if isinstance(x, Tensor) else np.float32 if isinstance(x, float) else table.dtype
    kinds = [dtype for dtype in map(np.dtype, (table.dtype, own)) if dtype.kind not in "biu"]
    dtype = np.result_type(*(kinds or (table.dtype, own)))
    table, x, right = op.cast(table, dtype), op.cast(x, dtype), right or side == "right"
    if table.ndim == 1:
        return xp.searchsorted(table, x, side="right" if right else "left")
    table, x = table[..., None, :], x[..., None]
    return (~(table > x if right else table >= x)).sum(-1)


@lowers("bucketize")
def _bucketize(op: Call, x: Operand, table: Tensor, _: bool, right: bool) -> Tensor:
    return _searchsorted(op, table, x, False, right, None, None)


@lowers("repeat_interleave.Tensor")
def _repeat_interleave(op: Call, counts: Tensor, size: int) -> Tensor:
    ends = xp.cumulative_sum(op.index(counts, size + 1))
    op.check(ends[-1] == size, f"the counts do not add up to the output_size {size}")
    return xp.searchsorted(ends, xp.arange(size), side="right")


@lowers("histc")
def _histc(op: Call, x: Tensor, bins: int, start: float, end: float) -> Tensor:
    x = x.reshape(-1).astype(x.dtype if x.dtype == np.float64 else F32)
    low, high = op.cast(start, x.dtype), op.cast(end, x.dtype)
    if start == end and x.size:
        low, high = x.min(), x.max()
        op.check(xp.isfinite(low) & xp.isfinite(high), "the range of the data is not finite")
    margin = (low == high).astype(x.dtype)
    low, high = low - margin, high + margin
    places = xp.minimum(((x - low) * bins / (high - low)).astype(S32), bins - 1)
    counted = ((x >= low) & (x <= high)).astype(S32)
    return scatter(xp.zeros(bins, dtype=S32), {0: places}, counted, "add")
