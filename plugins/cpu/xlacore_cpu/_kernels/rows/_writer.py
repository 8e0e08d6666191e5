"""The code of a row kernel."""

import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from xlacore import ir
from xlacore.pjrt import MachineKernel
from xlacore_cpu._kernels.llvm import CACHE_LINE, S32, Cell, Code, Pointer, Scalar, is_float, least
from xlacore_cpu._kernels.loops import (
    Axis,
    Evaluator,
    Index,
    Node,
    Point,
    Ranges,
    Sizes,
    State,
    View,
    box_counts,
    box_ranges,
    cost_of,
    count_boxes,
    digits,
    flattened,
    in_register,
    is_within,
    largest_box,
    nest,
    walk,
    within,
)
from xlacore_cpu._kernels.rows._schedule import Schedule

MIN_TERMS_IN_A_BLOCK = 128
"""A long sum is taken in blocks, or its rounding errors would grow with its length."""
MIN_COST_TO_KEEP = 12
MAX_KEPT_BYTES = 2**19


def is_rounded_sum(reduction: Node) -> bool:
    return reduction.data.label == "add" and is_float(reduction.dtype)


def _ends_a_pass(node: Node) -> bool:
    return node.op in ("reduce", "window")


def _one_in_each_line(addresses: Sequence[Pointer]) -> Iterable[Pointer]:
    return {(x.base, x.offset * x.dtype.itemsize // CACHE_LINE): x for x in addresses}.values()


class Writer:
    """Writes a kernel with a task for each `box` of turns.

    If that cuts the inner loops, each result has a leading dimension with a part for each cut.
    """

    def __init__(self, schedule: Schedule, box: Sizes, operands: Sequence[ir.Value]) -> None:
        self.plan, self.code, self.box = schedule, Code(schedule.target), box
        self.evaluate = Evaluator(self.code, [*operands, *(own.data for own in schedule.stores)])
        self.inner = frozenset(schedule.inner)
        self.ranges = box_ranges(self.code.task, schedule.turns, box)
        self.inner_ranges = {axis: self.ranges[axis] for axis in schedule.inner}

    def kernel(self, name: str) -> MachineKernel:
        plan = self.plan
        self._stage_windows()
        self._choose_parts()
        self._write_loops()
        return self.code.kernel(name, count_boxes(plan.turns, self.box), plan.threads, plan.flops)

    def _write_loops(self) -> None:
        plan, evaluate = self.plan, self.evaluate
        whole = [store for store in plan.stores if not self.inner.isdisjoint(store.axes)]
        passes = self._passes()
        roots = [[x for node in own for x in node.operands] for own in (*passes, whole)]
        for turn in nest(self.code, {axis: self.ranges[axis] for axis in plan.outer}):
            corner = self._corner(turn)
            rows = (
                self._spread_rows(turn)
                if plan.spreads_rows
                else self._points(Point(corner), plan.steps)
            )
            for number, reductions in enumerate(passes):
                kept = self._to_keep(roots[number], roots[number + 1 :], corner)
                self._reduce(reductions, rows, kept)
                evaluate.views.update(kept)
            if whole:
                self._hoist(roots[-1], rows)
                for points in self._inner_loops(self.inner_ranges):
                    evaluate.store(whole, [_joined(row, point) for row in rows for point in points])
            self._store_rows([store for store in plan.stores if store not in whole], rows)

    def _corner(self, turn: Mapping[Axis, Scalar]) -> dict[Axis, Scalar]:
        steps = self.plan.steps
        return {axis: within(axis, i * steps[axis], steps[axis]) for axis, i in turn.items()}

    def _store_rows(self, stores: Sequence[Node], rows: Sequence[Point]) -> None:
        if not self.plan.limits:
            self.evaluate.store(stores, rows)
        for row in rows if self.plan.limits else ():
            with self.code.when(is_within(self.code, self.plan.limits, row.at)):
                self.evaluate.store(stores, [row])

    def _stage_windows(self) -> None:
        steps, extents = self.plan.steps, self.plan.extents(self.box)
        starts = {axis: start * steps[axis] for axis, (start, _) in self.ranges.items()}
        corner = {axis: least(start, axis.size - extents[axis]) for axis, start in starts.items()}
        for stage in self.plan.stages(self.box):
            scratch = self.code.scratch(stage.size, stage.dtype)
            stage.fill(self.evaluate, scratch, corner)
            self.evaluate.views[stage.node] = stage.view(scratch, corner)

    def _choose_parts(self) -> None:
        counts = box_counts(self.plan.turns, self.box)
        part: Scalar = 0
        position = digits(self.code.task, counts)
        for axis in self.plan.inner:
            part = part * counts[axis] + position[axis]
        for store in self.plan.stores:
            pointer, index = self.evaluate.view(store)
            self.evaluate.views[store] = View(pointer + part * store.data.type.size, index)

    def _passes(self) -> list[list[Node]]:
        """Sort the reductions into passes over the row. Each needs only those of earlier passes."""
        depths: dict[Node, int] = {}
        for node in self.plan.nodes:
            inherited = max((depths.get(operand, 0) for operand in node.operands), default=0)
            depths[node] = inherited + (node.op == "reduce")
        numbers = sorted({depths[node] for node in self.plan.reductions})
        return [[node for node in self.plan.reductions if depths[node] == n] for n in numbers]

    def _to_keep(
        self, now: list[Node], later: list[list[Node]], corner: Mapping[Axis, Scalar]
    ) -> dict[Node, View]:
        """Find room for the costly values of this pass that a later one needs too."""
        plan, views = self.plan, self.evaluate.views

        def is_at_hand(node: Node) -> bool:
            return _ends_a_pass(node) or node in views or self.inner.isdisjoint(node.axes)

        computed = {node for node in walk(now, is_at_hand) if not is_at_hand(node)}
        needed = walk((x for own in later for x in own), lambda n: n in computed or is_at_hand(n))
        kept = {}
        for node in (node for node in needed if node in computed):
            cost = sum(cost_of(own.op) for own in walk([node], is_at_hand) if own in computed)
            axes = sorted([*plan.outer, *plan.inner], key=lambda axis: axis is plan.vector)
            lengths = {
                a: a.size if a in self.inner else plan.steps[a] for a in axes if a in node.axes
            }
            size, dtype = math.prod(lengths.values()), in_register(node.dtype)
            if cost >= MIN_COST_TO_KEEP and size * dtype.itemsize <= MAX_KEPT_BYTES:
                index = flattened([Index.along(axis) for axis in lengths], list(lengths.values()))
                kept[node] = View(self.code.scratch(size, dtype) + index.at(corner) * -1, index)
        return kept

    def _points(self, corner: Point, lengths: Sizes) -> list[Point]:
        """Return the points of a tile."""
        points, lanes = [corner], self.plan.lanes
        for axis in sorted(corner.at, key=lambda axis: axis is self.plan.vector):
            length, is_vector = lengths[axis], axis is self.plan.vector
            offsets = range(0, length, lanes if is_vector else 1)
            points = [
                Point(moved.at, axis, lanes, min(lanes, length - offset)) if is_vector else moved
                for point in points
                for offset in offsets
                for moved in [point.moved({axis: point.at[axis] + offset})]
            ]
        return points

    def _spread_rows(self, turn: Mapping[Axis, Scalar]) -> list[Point]:
        """Return a row from each part of each axis. The last part may overlap the one before."""
        rows = [Point(turn)]
        for axis, i in turn.items():
            length = self.plan.turns[axis]
            starts = [min(start, axis.size - length) for start in range(0, axis.size, length)]
            rows = [row.moved({axis: i + start}) for row in rows for start in starts]
        return rows

    def _inner_loops(self, ranges: Ranges) -> Iterator[list[Point]]:
        """Make the inner loops, and yield the points of a turn, and then those of the tail."""
        steps = self.plan.steps
        *others, last = ranges
        for turn in nest(self.code, {axis: ranges[axis] for axis in others}):
            for i in self.code.range(*ranges[last]):
                yield self._points(Point({**turn, last: i * steps[last]}), steps)
            if tail := last.size % steps[last]:
                for _ in self.code.if_equal(ranges[last][1], self.plan.turns[last]):
                    yield self._points(
                        Point({**turn, last: last.size - tail}), {**steps, last: tail}
                    )

    def _hoist(self, nodes: Sequence[Node], rows: Sequence[Point]) -> None:
        for row in rows:
            self.evaluate.hoist(nodes, row, self.inner)

    def _reduce(self, nodes: list[Node], rows: list[Point], kept: Mapping[Node, View]) -> None:
        self._hoist([operand for node in nodes for operand in node.operands], rows)
        slots = (
            -(-self.plan.steps[self.plan.vector] // self.plan.lanes) if self.plan.sums_lanes else 1
        )
        keys = [(node, row) for row in range(len(rows)) for node in nodes]
        if blocks := self._blocks(nodes):
            totals = {key: self._cells(key[0]) for key in keys}
            for ranges in self._cut(self.inner_ranges, blocks):
                for key, state in self._fold(nodes, rows, slots, ranges, kept).items():
                    _assign(totals[key], key[0].data.merge(_state(totals[key]), state))
            states = {key: _state(cells) for key, cells in totals.items()}
        else:
            states = self._fold(nodes, rows, slots, self.inner_ranges, kept)
        for (node, row), state in states.items():
            value, *place = node.data.across_lanes(state) if self.plan.sums_lanes else state
            self.evaluate.define(node, rows[row], value)
            for own in self.plan.nodes:
                if own.op == "place" and own.operands == (node,):
                    self.evaluate.define(own, rows[row], place[0])

    def _blocks(self, nodes: list[Node]) -> Sizes | None:
        turns = {axis: self.box[axis] for axis in self.plan.inner}
        most = max(MIN_TERMS_IN_A_BLOCK, math.isqrt(total := math.prod(turns.values())))
        if total <= 2 * most or not any(map(is_rounded_sum, nodes)):
            return None
        return largest_box(turns, self.plan.inner, lambda box: math.prod(box.values()) <= most)

    def _cut(self, ranges: Ranges, block: Sizes) -> Iterator[Ranges]:
        if not ranges:
            yield {}
            return
        first, *others = ranges
        for start in self.code.range(*ranges[first], block[first]):
            own = start, least(start + block[first], ranges[first][1])
            for rest in self._cut({axis: ranges[axis] for axis in others}, block):
                yield {first: (start, start + 1) if block[first] == 1 else own, **rest}

    def _cells(self, node: Node) -> list[Cell]:
        return list(
            map(self.code.cell, node.data.start(self.code, node.dtype, self.plan.lanes, S32))
        )

    def _fold(
        self,
        nodes: list[Node],
        rows: list[Point],
        slots: int,
        ranges: Ranges,
        kept: Mapping[Node, View],
    ) -> dict[tuple[Node, int], State]:
        """Return the state of each reduction and row after a pass over `ranges`."""
        keys = [(node, row) for row in range(len(rows)) for node in nodes]
        cells = {key: [self._cells(key[0]) for _ in range(slots)] for key in keys}
        for points in self._inner_loops(ranges):
            tile = [_joined(row, point) for row in rows for point in points]
            if self._longest_pass[0] is nodes[0]:
                self._prefetch(tile)
            self.evaluate.interleave([x for node in nodes for x in node.operands], tile)
            for slot, point in enumerate(points):
                for node, row in keys:
                    self._step(node, _joined(rows[row], point), cells[node, row][slot % slots])
            for node, view in kept.items():
                for own in tile:
                    view.store(self.evaluate(node, own), own)
        states = {}
        for key, each in cells.items():
            parts = list(map(_state, each))
            while len(parts) > 1:
                parts = [*parts[2:], key[0].data.merge(*parts[:2])]
            states[key] = parts[0]
        return states

    @functools.cached_property
    def _longest_pass(self) -> list[Node]:
        def cost(reductions: list[Node]) -> int:
            terms = walk((x for node in reductions for x in node.operands), _ends_a_pass)
            return sum(cost_of(node.op) for node in terms if not self.inner.isdisjoint(node.axes))

        return max(self._passes(), key=cost)

    def _prefetch(self, points: Sequence[Point]) -> None:
        """Ask for what the next rows will read, and for where this one will be stored."""
        plan = self.plan
        for node in filter(plan.needs_prefetching, plan.streams):
            addresses = [self.evaluate.view(node).address(point.at) for point in points]
            if (rows := plan.rows_in_a_block(node)) > 1:
                # In the order of memory. Row by row, several turns would ask for the same lines.
                first = addresses[0] + points[0].at[plan.vector] * (rows - 1)
                addresses = [first + i for i in range(rows * plan.steps[plan.vector])]
            for address in _one_in_each_line(addresses):
                (address + plan.prefetch_distance(node)).prefetch()
        for store in plan.stores if plan.streams and plan.sums_lanes else ():
            if store.index.stride(plan.vector) == 1:
                view = self.evaluate.view(store)
                for address in _one_in_each_line([view.address(point.at) for point in points]):
                    address.prefetch(writes=True)

    def _step(self, node: Node, point: Point, cells: list[Cell]) -> None:
        terms, old = [self.evaluate(x, point) for x in node.operands], _state(cells)
        if node.data.finds_place and len(terms) == 1:
            terms.append(self.evaluate.iota(node.index, point))
        is_in_order = len(node.operands) == len(self.inner) == 1
        new = node.data.step(old, terms, is_in_order)
        if self.plan.sums_lanes and point.elements < point.lanes:
            new = node.data.chosen(self.code.first_lanes(point.elements, point.lanes), new, old)
        _assign(cells, new)


def _joined(row: Point, point: Point) -> Point:
    return point.moved(row.at) if point.axis else row.moved(point.at)


def _state(cells: Sequence[Cell]) -> State:
    return [cell.value for cell in cells]


def _assign(cells: Sequence[Cell], state: State) -> None:
    for cell, value in zip(cells, state, strict=True):
        cell.value = value
