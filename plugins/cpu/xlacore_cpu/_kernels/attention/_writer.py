"""The code of the attention kernel. A task is a block of one head's queries."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xlacore import ir
from xlacore.pjrt import MachineKernel
from xlacore_cpu._kernels.llvm import (
    BOOL,
    S64,
    Cell,
    Code,
    DType,
    Pointer,
    Scalar,
    Target,
    Var,
    as_int,
    fma,
    interleaved,
    least,
    where,
)
from xlacore_cpu._kernels.loops import (
    Axis,
    Evaluator,
    Index,
    Node,
    Point,
    Reducer,
    Stage,
    View,
    apply,
    ceil_divide,
    digits,
    evened,
    size_of,
    within,
)
from xlacore_cpu._kernels.products import multiply_tile, panel_vectors, tallest_tile

MAX_QUERIES = 48
MAX_BYTES_OF_SCORES = 2**19
MIN_PRODUCTS_FOR_A_THREAD = 2**19
VANISHING = 800
"""A score that is so far below the best has the weight zero, even in f64."""


class Attention(NamedTuple):
    batch: Axis
    shared: Axis
    """The heads of the key and the value."""
    group: Axis
    """The heads of the query that share one of those."""
    queries: Axis
    keys: Axis
    features: Axis
    columns: Axis
    """The features of the value and the result."""
    total: Node
    """The result. Its operands are the query, the key, the value, and any biases and masks."""
    dtype: DType
    scale: float
    is_causal: bool
    mask_value: float


def write_attention(
    loops: Attention, stores: Sequence[Node], operands: Sequence[ir.Value], target: Target
) -> MachineKernel:
    code = Code(target)
    evaluate = Evaluator(code, [*operands, *(store.data for store in stores)])
    writer = _Writer(loops, evaluate, stores)
    writer.write_task()
    pairs = size_of([loops.batch, loops.shared, loops.group, loops.queries, loops.keys])
    products = pairs * (loops.features.size + loops.columns.size)
    threads = max(1, min(target.threads, products // MIN_PRODUCTS_FOR_A_THREAD))
    return code.kernel("attention", math.prod(writer.counts.values()), threads, 2 * products)


class _Writer:
    def __init__(self, loops: Attention, evaluate: Evaluator, stores: Sequence[Node]) -> None:
        self.loops, self.evaluate, self.stores = loops, evaluate, stores
        self.code, self.wide = evaluate.code, loops.total.dtype
        self.lanes = lanes = self.code.target.lanes(self.wide.itemsize)
        self.pitch = (ceil_divide(loops.keys.size, lanes) | 1) * lanes  # odd, so that rows spread
        most = max(8, min(MAX_QUERIES, MAX_BYTES_OF_SCORES // (self.pitch * self.wide.itemsize)))
        self.rows = evened(loops.queries.size, most)
        self.counts = {axis: axis.size for axis in (loops.batch, loops.shared, loops.group)}
        self.counts[loops.queries] = ceil_divide(loops.queries.size, self.rows)
        self.corner = digits(self.code.task, self.counts)
        self.first = within(loops.queries, self.corner[loops.queries] * self.rows, self.rows)
        self.corner[loops.queries] = self.first
        self.scores = self.code.scratch(self.rows * self.pitch, self.wide)
        self.summaries = self.code.scratch(self.rows, self.wide)
        """The maximum of each row of scores, and later its sum."""

    def write_task(self) -> None:
        loops, code = self.loops, self.code
        query, key, value, *_ = loops.total.operands
        query_view = self._stage(query, {loops.queries: self.rows}, loops.features)
        head_tasks = loops.group.size * self.counts[loops.queries]
        is_finite = code.scratch(1, BOOL)
        with code.when(~(code.task // head_tasks).var.equals((code.previous // head_tasks).var)):
            key_stage = self._fill(key, {loops.features: loops.features.size}, loops.keys)
            value_stage = self._fill(value, {loops.keys: loops.keys.size}, loops.columns)
            if loops.is_causal:
                is_finite.store(self._is_finite(self._view(*value_stage)))
        keys, values = self._view(*key_stage), self._view(*value_stage)
        seen: Scalar = loops.keys.size
        if loops.is_causal:
            seen = self._score_visible_keys(query_view, keys, is_finite.load())
        else:
            self._score(query_view, keys, seen)
        self._normalize(seen)
        self._weigh(values, seen)

    def _fill(self, node: Node, box: dict[Axis, int], last: Axis) -> tuple[Stage, Pointer]:
        stage = Stage(node, {**box, last: last.size}, self.lanes, last)
        stage.fill(
            self.evaluate, scratch := self.code.scratch(stage.size, stage.dtype), self.corner
        )
        return stage, scratch

    def _view(self, stage: Stage, scratch: Pointer) -> View:
        return stage.view(scratch, self.corner)

    def _stage(self, node: Node, box: dict[Axis, int], last: Axis) -> View:
        return self._view(*self._fill(node, box, last))

    def _is_finite(self, values: View) -> Var:
        loops = self.loops
        zeros = self.code.cell(self.code.constant(0, self.wide, self.lanes))
        for key in self.code.range(0, loops.keys.size):
            at = {**self.corner, loops.keys: key}
            for (point,) in self._vectors(at, loops.columns, loops.columns.size):
                zeros.value = fma(values.load(point), 0, zeros.value)
        return Reducer("add").across_lanes([zeros.value])[0].equals(0)

    def _score_visible_keys(self, query: View, keys: View, are_values_finite: Var) -> Scalar:
        """Leave out the keys that come after all of the block's queries. Return how many are left.

        If those could change the result after all, as an infinite value does, take every key.
        """
        code, count = self.code, self.loops.keys.size
        visible = least((self.first + self.rows + self.lanes - 1) // self.lanes * self.lanes, count)
        seen = code.cell(where(are_values_finite, code.var(visible), code.constant(count, S64)))
        for goes_on in code.repeat():
            self._score(query, keys, as_int(seen.value))
            vanish = code.cell(code.constant(True, BOOL))
            for row in code.range(0, self.rows):
                vanish.value &= (self.summaries + row).load() - self.loops.mask_value > VANISHING
            goes_on.value = ~vanish.value & (seen.value < count)
            seen.value = where(vanish.value, seen.value, count)
        return as_int(seen.value)

    def _tiles(self, axis: Axis, stop: Scalar) -> Iterator[tuple[Scalar, int, Scalar, int]]:
        """Make loops over panels of `axis` and over rows. Yield where a tile is, and its sizes."""
        target = self.code.target
        vectors = panel_vectors(axis.size, self.lanes, target)
        width = min(axis.size, vectors * self.lanes)
        height = evened(self.rows, tallest_tile(vectors, target.registers))
        for column in self.code.range(0, stop, width):
            for row in self.code.range(0, self.rows, height):
                yield least(row, self.rows - height), height, within(axis, column, width), vectors

    def _score(self, query: View, keys: View, seen: Scalar) -> None:
        loops, code = self.loops, self.code
        steps = [own.place.stride(loops.features) for own in (query, keys)]
        for row, height, key, vectors in self._tiles(loops.keys, seen):
            rows = [query.address(self._query(row + i)) for i in range(height)]
            terms = ((i * steps[0], i * steps[1]) for i in code.range(0, loops.features.size))
            panel = keys.address({**self.corner, loops.keys: key})
            cells = multiply_tile(rows, panel, vectors, terms)
            self._spill(cells, self.scores + row * self.pitch + key, self.pitch, vectors)
        for row, view, groups in self._rows(seen):
            best = code.cell(self._rank(code.constant(-math.inf, self.wide, self.lanes)))
            for (point,) in groups:
                view.store(score := self._masked(view.load(point), point), point)
                rank = self._rank(self._or(score, point, -math.inf))
                best.value = apply("maximum", rank.dtype, best.value, rank)
            (rank,) = Reducer("maximum").across_lanes([best.value])
            (self.summaries + row).store(apply("from_maximum_key", self.wide, rank))

    def _rank(self, score: Var) -> Var:
        return apply("to_maximum_key", score.bits().dtype, score)

    def _masked(self, product: Var, point: Point) -> Var:
        loops = self.loops
        score = product * loops.scale
        for extra in (self.evaluate(node, point) for node in loops.total.operands[3:]):
            score = where(extra, score, loops.mask_value) if extra.dtype == BOOL else score + extra
        if not loops.is_causal:
            return score
        distance = Index.along(loops.queries) + Index.along(loops.keys) * -1
        return where(self.evaluate.iota(distance, point) >= 0, score, loops.mask_value)

    def _normalize(self, seen: Scalar) -> None:
        """Each step has its own loop over the rows, so that one row's wait overlaps the next."""
        exp = functools.partial(apply, "exponential_of_nonpositive", self.wide)
        for row, view, groups in self._rows(seen, self.code.target.interleaving):
            best = (self.summaries + row).load()
            total = self.code.cell(self.code.constant(0, self.wide, self.lanes))
            for points in groups:
                powers = interleaved(
                    exp, len(points), [view.load(point) - best for point in points]
                )
                for point, power in zip(points, powers, strict=True):
                    view.store(power, point)
                    total.value += self._or(power, point, 0)
            (self.summaries + row).store(1 / Reducer("add").across_lanes([total.value])[0])
        for row, view, groups in self._rows(seen):
            share = (self.summaries + row).load()
            for (point,) in groups:
                view.store(apply("convert", self.loops.dtype, view.load(point) * share), point)

    def _weigh(self, values: View, seen: Scalar) -> None:
        loops, code, step = self.loops, self.code, values.place.stride(self.loops.keys)
        for row, height, column, vectors in self._tiles(loops.columns, loops.columns.size):
            rows = [self.scores + (row + i) * self.pitch for i in range(height)]
            panel = values.address({**self.corner, loops.columns: column})
            cells = multiply_tile(
                rows, panel, vectors, ((i, i * step) for i in code.range(0, seen))
            )
            pitch = vectors * self.lanes
            self._spill(cells, sums := code.scratch(height * pitch, self.wide), pitch, vectors)
            for i in code.range(0, height):
                points, width = [], min(pitch, loops.columns.size)
                for j in range(0, width, self.lanes):
                    at = {**self._query(row + i), loops.columns: column + j}
                    points.append(Point(at, loops.columns, self.lanes, min(self.lanes, width - j)))
                    total = (sums + i * pitch + j).load(self.lanes)
                    self.evaluate.define(loops.total, points[-1], total)
                self.evaluate.store(self.stores, points)

    def _spill(self, cells: Sequence[Cell], to: Pointer, pitch: int, vectors: int) -> None:
        for number, cell in enumerate(cells):
            (to + number // vectors * pitch + number % vectors * self.lanes).store(cell.value)

    def _query(self, row: Scalar) -> dict[Axis, Scalar]:
        return {**self.corner, self.loops.queries: self.first + row}

    def _rows(
        self, seen: Scalar, count: int = 1
    ) -> Iterator[tuple[Scalar, View, Iterator[list[Point]]]]:
        """Make a loop over the rows of scores. Yield each, with what makes a loop over its keys."""
        for row in self.code.range(0, self.rows):
            view = View(self.scores + row * self.pitch, Index.along(self.loops.keys))
            yield row, view, self._vectors(self._query(row), self.loops.keys, seen, count)

    def _vectors(
        self, at: dict[Axis, Scalar], axis: Axis, stop: Scalar, count: int = 1
    ) -> Iterator[list[Point]]:
        """Yield up to `count` vectors at a time. `stop` ends a vector, or the axis."""
        lanes, tail = self.lanes, axis.size % self.lanes
        start: Scalar = 0
        for step in dict.fromkeys([count * lanes, lanes]):
            end = least(stop, axis.size - tail) // step * step
            for i in self.code.range(start, end, step) if step <= axis.size else ():
                yield [
                    Point({**at, axis: i + j}, axis, lanes, lanes) for j in range(0, step, lanes)
                ]
            start = end
        for _ in self.code.if_equal(stop, axis.size) if tail else ():
            yield [Point({**at, axis: axis.size - tail}, axis, lanes, tail)]

    def _or(self, x: Var, point: Point, filler: float) -> Var:
        """Return `x`, with `filler` in the lanes that are past the end."""
        is_whole = point.elements == point.lanes
        return (
            x if is_whole else where(self.code.first_lanes(point.elements, point.lanes), x, filler)
        )
