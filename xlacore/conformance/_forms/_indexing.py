"""The forms of the ops that take indices."""

import functools
import math

import numpy as np

from xlacore.conformance._forms._form import Form, forms_of
from xlacore.conformance._forms._reductions import combiners, folding_region
from xlacore.conformance._forms._roles import MOVED, TERMS, Role, folded_by
from xlacore.conformance._programs import Generator, dtypes, require
from xlacore.ir import BY_DTYPE, Array, DType, Ints, TensorType, Value, integer_range, other_axes

_INDEX_DTYPES = dtypes("s32 s64 u32 u8 s8 s16 u64 u16 s4 u4")
_STYLES = ("ties", "out_of_range")


def _index_dtype(f: Form) -> DType:
    held = list(filter(f.g.device.has_dtype, _INDEX_DTYPES)) or _INDEX_DTYPES
    names = {BY_DTYPE[dtype].name: dtype for dtype in held}
    return f.among("index dtype", names, True, rare=list(names)[4:])


def _starts(last: int, g: Generator, type: TensorType, style: str) -> Array:
    """Return starts from 0 to `last`, often those two, or with ``out_of_range`` many beyond."""
    (low, high), rng = integer_range(type.dtype), g.numpy_rng()
    count = 1 if style in _STYLES else 6 + type.size
    pool = [0, last] * (1 + count // 32) + rng.integers(0, last + 1, count).tolist()
    if style == "out_of_range":
        pool += [-1, -1, -2, -last - 1, last + 1, last + 1, last + 2, low, high, 2**31, 2**32 + 1]
    held = np.array([max(low, min(start, high)) for start in pool], np.int64 if low else np.uint64)
    return np.asarray(rng.choice(held, type.dims)).astype(type.dtype)


def _box(f: Form) -> tuple[Ints, list[int], list[Value]]:
    """Return the sizes of an array, those of a part of it, and the part's starts."""
    shape, starts = f.any_shape(), []
    sizes, axes = list(shape), f.axes(len(shape))
    part, dtype = f.pick("part", "half", "1", "all but 1", "whole"), _index_dtype(f)
    computed = [
        "element",
        "identity",
        "multiply",
        "narrowing" if dtype.name in ("int32", "uint8") else None,
    ]
    ways = ["argument", "constant", "hard constant", "0 where whole", *filter(None, computed)]
    way = f.attribute("starts", *ways)
    for axis, n in enumerate(shape):
        size = {"half": n // 2, "all but 1": n - 1, "1": 1}.get(part, n) if axis in axes else n
        sizes[axis] = min(max(size, 1), n)
        role = Role(functools.partial(_starts, n - sizes[axis]), _STYLES)
        producer = way if way != "0 where whole" else "argument" if axis in axes else "constant 0"
        starts.append(f.produce(f.operand("", (), role, dtype), producer))
    return shape, sizes, starts


@forms_of
def _dynamic_slice(f: Form) -> None:
    shape, sizes, starts = _box(f)
    f.g("dynamic_slice", *f.values(f.operand("x", shape, MOVED)), *starts, slice_sizes=sizes)


@forms_of
def _dynamic_update_slice(f: Form) -> None:
    shape, sizes, starts = _box(f)
    operands = f.values(f.operand("x", shape, MOVED), f.operand("update", sizes, MOVED))
    f.g("dynamic_update_slice", *operands, *starts)


class _Windows:
    """The dimension numbers and the indices, which gather and scatter name differently."""

    def __init__(self, f: Form, must_differ: bool) -> None:
        self.shape = shape = f.any_shape(share=2, later=["indices"])
        require(math.prod(shape))
        rank = len(shape)
        self.mapped = f.axes(rank, descending=[rank - 1, 0] if rank > 1 else None)
        rest = other_axes(rank, self.mapped)
        self.batching = list(rest[: f.attribute("batching axes", *range(min(len(rest), 2) + 1))])
        way = f.attribute("indexed axes", "collapsed", "kept", "window", "whole")
        cut = f.attribute("other axes", "whole", "cut" if rest else None) == "cut"
        self.sizes = [1 if a in self.batching else max(n - cut, 1) for a, n in enumerate(shape)]
        for axis in self.mapped:
            n = shape[axis]
            self.sizes[axis] = {"window": min(n, 2 + (n > 4)), "whole": n}.get(way, 1)
        self.collapsed = sorted(self.mapped) * (way == "collapsed")
        promise = f.attribute("promise", "none", "unique", "sorted" if not self.batching else None)
        self.is_unique, self.is_sorted = promise == "unique", promise == "sorted"
        self._must_differ, self._dtype = must_differ or self.is_unique, _index_dtype(f)
        self._choose_indices(f)
        window = [self.sizes[a] for a in other_axes(rank, self.batching + self.collapsed)]
        in_place = min(*self.mapped, len(window)) or None  # as NumPy's `take` has them
        places = {"last": 0, "in place": in_place, "first": len(window) or None}
        before = f.among("window axes", places, True)
        self.dims = (*window[:before], *self._grid, *window[before:])
        self.window_axes = [a + len(self._grid) * (a >= before) for a in range(len(window))]

    def _choose_indices(self, f: Form) -> None:
        high, batch = integer_range(self._dtype)[1], [self.shape[axis] for axis in self.batching]
        self._rooms = [self.shape[axis] - self.sizes[axis] for axis in self.mapped]
        self._steps = [self.sizes[axis] for axis in self.mapped]
        self._slots = [min(n, high) // s + 1 for n, s in zip(self._rooms, self._steps, strict=True)]
        most = max((2 - f.is_large) * f.max_elements // math.prod(self.sizes + batch), 1)
        most = min(most, math.prod(self._slots)) if self._must_differ else most
        grid = [2] * f.attribute("axes of indices", 1, 0, 2 if most > 1 else None)
        if grid:
            grid[-1] = f.size("indices", most // len(grid))
        self._grid, count = (*batch, *grid), len(self.mapped)
        places = {"last": len(self._grid), "first": 0 if self._grid else None}
        self._at = at = f.among("index vector", places | {"none": -1 if count == 1 else None}, True)
        self.vector_axis = at % (len(self._grid) + 1)
        self.index_batching = [axis + (at == 0) for axis in range(len(batch))]
        dims = self._grid if at < 0 else (*self._grid[:at], count, *self._grid[at:])
        role = Role(self._draw, _STYLES, is_fragile=self._must_differ or self.is_sorted)
        self.indices = f.operand("indices", dims, role, self._dtype)

    def _draw(self, g: Generator, type: TensorType, style: str) -> Array:
        column = type.with_dims([math.prod(self._grid)])
        rows = np.stack([_starts(room, g, column, style) for room in self._rooms], -1)
        if self._must_differ:
            batch, slots = math.prod(self._grid[: len(self.batching)]), math.prod(self._slots)
            orders = g.numpy_rng().permuted(np.tile(np.arange(slots), (batch, 1)), axis=1)
            places = orders[:, : column.size // batch].ravel()
            rows = np.stack(np.unravel_index(places, self._slots), -1) * self._steps
            low, high = integer_range(type.dtype)
            outside = g.rng.choice([-self._steps[0], self.shape[self.mapped[0]]])
            if style == "out_of_range" and low <= outside <= high:
                rows[g.rng.randrange(len(rows)), 0] = outside
        if self.is_sorted:
            keys = rows.astype(np.uint64 if rows.dtype.kind == "u" else np.int64)
            rows = rows[np.lexsort(keys.T[::-1])]
        vectors = rows.astype(type.dtype).reshape(*self._grid, -1)
        return vectors[..., 0] if self._at < 0 else np.moveaxis(vectors, -1, self._at)


@forms_of
def _gather(f: Form) -> None:
    w = _Windows(f, must_differ=False)
    f.g(
        "gather",
        *f.values(f.operand("x", w.shape, MOVED), w.indices),
        offset_dims=w.window_axes,
        collapsed_slice_dims=w.collapsed,
        operand_batching_dims=w.batching,
        start_indices_batching_dims=w.index_batching,
        start_index_map=w.mapped,
        index_vector_dim=w.vector_axis,
        slice_sizes=w.sizes,
        indices_are_sorted=w.is_sorted,
    )


@forms_of
def _scatter(f: Form) -> None:
    labels = [f.pick("combiner", "overwrite", *combiners(f.type), rare=["and", "or", "xor"])]
    w = _Windows(f, must_differ=labels == ["overwrite"])  # the order of updates is left open
    role = MOVED if labels == ["overwrite"] else folded_by(labels[0], f.type)
    operands = f.values(
        f.operand("x", w.shape, role), w.indices, f.operand("updates", w.dims, role)
    )
    if f.attribute("arrays", 1, 2, rare=[2]) == 2:
        x, updates = (f.produce(f.operand("", n, TERMS, np.dtype("i4"))) for n in (w.shape, w.dims))
        operands, labels = [operands[0], x, *operands[1:], updates], [*labels, "add"]
    f.g.emit(
        "stablehlo.scatter",
        *operands,
        regions=[folding_region(labels, operands[: len(labels)])],
        update_window_dims=w.window_axes,
        inserted_window_dims=w.collapsed,
        input_batching_dims=w.batching,
        scatter_indices_batching_dims=w.index_batching,
        scatter_dims_to_operand_dims=w.mapped,
        index_vector_dim=w.vector_axis,
        indices_are_sorted=w.is_sorted,
        unique_indices=w.is_unique,
    )
