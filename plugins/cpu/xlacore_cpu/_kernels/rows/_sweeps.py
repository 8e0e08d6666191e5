"""The code of a row kernel that reduces down the columns of a large array, as in ``x @ w``.

It sweeps along a few distant rows at a time, which is how memory delivers the most. The totals wait
in scratch memory.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from xlacore_cpu._kernels.llvm import S32, Pointer, Scalar, Var, least
from xlacore_cpu._kernels.loops import Axis, Node, Point, nest
from xlacore_cpu._kernels.rows._writer import MIN_TERMS_IN_A_BLOCK, Writer, is_rounded_sum

ROWS_AT_A_TIME = 6


class _Total(NamedTuple):
    reduction: Node
    point: Point
    place: Pointer


class SweepWriter(Writer):
    def _write_loops(self) -> None:
        plan, code = self.plan, self.code
        ((start, stop),) = self.inner_ranges.values()
        self._tile = len(self._points(Point(dict.fromkeys(plan.outer, 0)), plan.steps)) * plan.lanes
        size = math.prod(self.box[axis] for axis in plan.swept) * self._tile
        is_long = self.box[plan.inner[0]] > MIN_TERMS_IN_A_BLOCK * ROWS_AT_A_TIME
        in_blocks = is_long and any(map(is_rounded_sum, plan.reductions))
        # The totals of the earlier blocks lie after those of the present one.
        self._earlier = size if in_blocks else 0
        self._scratches = {n: code.scratch(size + self._earlier, n.dtype) for n in plan.reductions}
        for turn in nest(code, {a: self.ranges[a] for a in plan.outer if a not in plan.swept}):
            for totals in self._sweep(turn):
                for node, _, place in totals:
                    self._clear(node, place)
                    if in_blocks:
                        self._clear(node, place + self._earlier)
            gap = (stop - start) // ROWS_AT_A_TIME
            for block in self._in_blocks(turn, start, start + gap):
                for i in code.range(*block):
                    self._take_in(turn, [i + gap * n for n in range(ROWS_AT_A_TIME)])
            for i in code.range(start + gap * ROWS_AT_A_TIME, stop):
                self._take_in(turn, [i])
            for totals in self._sweep(turn):
                for node, point, place in totals:
                    self.evaluate.define(node, point, self._so_far(node, place))
                first = plan.reductions[0]
                self.evaluate.store(plan.stores, [own for node, own, _ in totals if node is first])

    def _clear(self, node: Node, place: Pointer) -> None:
        place.store(*node.data.start(self.code, node.dtype, self.plan.lanes, S32))

    def _so_far(self, node: Node, place: Pointer) -> Var:
        total = place.load(self.plan.lanes)
        if self._earlier:
            (total,) = node.data.merge([(place + self._earlier).load(self.plan.lanes)], [total])
        return total

    def _in_blocks(
        self, turn: Mapping[Axis, Scalar], start: Scalar, stop: Scalar
    ) -> Iterator[tuple[Scalar, Scalar]]:
        """Yield the range of a block, and then add its totals to those of the earlier ones."""
        if not self._earlier:
            yield start, stop
            return
        for first in self.code.range(start, stop, MIN_TERMS_IN_A_BLOCK):
            yield first, least(first + MIN_TERMS_IN_A_BLOCK, stop)
            for totals in self._sweep(turn):
                for node, _, place in totals:
                    (place + self._earlier).store(self._so_far(node, place))
                    self._clear(node, place)

    def _sweep(self, turn: Mapping[Axis, Scalar]) -> Iterator[list[_Total]]:
        """Make the loops along a row, and yield the totals of a tile."""
        plan = self.plan
        for along in nest(self.code, {axis: self.ranges[axis] for axis in plan.swept}):
            tile: Scalar = 0
            for axis, i in along.items():
                tile = tile * self.box[axis] + (i - self.ranges[axis][0])
            points = self._points(Point(self._corner({**turn, **along})), plan.steps)
            yield [
                _Total(node, point, scratch + tile * self._tile + number * plan.lanes)
                for node, scratch in self._scratches.items()
                for number, point in enumerate(points)
            ]

    def _take_in(self, turn: Mapping[Axis, Scalar], rows: Sequence[Scalar]) -> None:
        plan, (inner,) = self.plan, self.inner
        terms = [x for node in plan.reductions for x in node.operands]
        for corner in self._points(Point(self._corner(turn)), plan.steps):
            for row in rows:
                self.evaluate.hoist(terms, corner.moved({inner: row}), {*plan.swept})
        for totals in self._sweep(turn):
            cells = [self._cells(own.reduction) for own in totals]
            for row in rows:
                points = [own.point.moved({inner: row}) for own in totals]
                self.evaluate.interleave(terms, points)
                for total, point, own in zip(totals, points, cells, strict=True):
                    self._step(total.reduction, point, own)
            for (node, _, place), (cell,) in zip(totals, cells, strict=True):
                place.store(*node.data.merge([place.load(plan.lanes)], [cell.value]))
