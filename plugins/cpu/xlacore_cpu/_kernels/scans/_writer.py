"""The code of a scan kernel. Where it can, each lane has a running total of its own."""

from collections.abc import Iterator, Sequence

from xlacore_cpu._kernels.llvm import Cell, Pointer, Scalar, Var, least, transposed
from xlacore_cpu._kernels.loops import (
    Axis,
    Evaluator,
    Node,
    Point,
    box_ranges,
    ceil_divide,
    count_boxes,
    digits,
    evened,
    in_register,
    largest_box,
    nest,
    size_of,
    vectors,
    walk,
)
from xlacore_cpu._kernels.scans._totals import Scan

MAX_VECTORS_OF_TOTALS = 128
SQUARES_IN_A_TILE = 8
MIN_ROWS_IN_ORDER = 3
"""With fewer rows, a sum or product is quicker one element at a time than transposed."""
TASKS_FOR_A_THREAD = 4
MIN_ELEMENTS_TO_PREFETCH = 2**20


class _Writer:
    def __init__(
        self, scan: Scan, evaluate: Evaluator, stores: Sequence[Node], loops: Sequence[Axis]
    ) -> None:
        self.scan, self.evaluate, self.code, self.stores = scan, evaluate, evaluate.code, stores
        self.others = [axis for axis in loops if axis is not scan.axis]
        self.node = next(node for node in walk(stores) if node.op == "scan")
        widest = max(4, *(in_register(node.dtype).itemsize for node in walk(stores)))
        self.lanes = min(self.code.target.lanes(widest), 1 << (loops[-1].size - 1).bit_length())

    def read(self, point: Point) -> Var:
        return self.evaluate(self.node.operands[0], point).spread(point.lanes)

    def finish(self, point: Point, totals: Var) -> None:
        self.evaluate.define(self.node, point, totals)
        self.evaluate.store(self.stores, [point])

    def cells(self, lanes: int) -> list[Cell]:
        return list(map(self.code.cell, self.scan.start(self.code, lanes)))

    def step(self, cells: Sequence[Cell], x: Var) -> Var:
        state, result = self.scan.step(self.code, [cell.value for cell in cells], x)
        for cell, value in zip(cells, state, strict=True):
            cell.value = value
        return result


class Across(_Writer):
    """For a scan of any axis but the last. Each step takes a stretch of the last one."""

    def write(self, threads: int) -> int:
        """Return the number of tasks."""
        code, lanes, (*outer, last) = self.code, self.lanes, self.others
        turns = {axis: axis.size for axis in outer} | {last: ceil_divide(last.size, lanes)}
        most = turns | {last: evened(turns[last], MAX_VECTORS_OF_TOTALS)}
        # Narrow stretches are read slowly, so the last axis is cut no more than it must be.
        tasks = threads * (TASKS_FOR_A_THREAD if size_of(outer) >= threads > 1 else 1)
        box = largest_box(most, self.others, lambda box: count_boxes(turns, box) >= tasks)
        ranges = dict(box_ranges(code.task, turns, box))
        start, stop = (end * lanes for end in ranges.pop(last))
        for at in nest(code, ranges):
            if last.size <= lanes:
                self._one_vector(Point({**at, last: 0}, last, lanes, last.size))
            else:
                self._stretch(Point(at, last, lanes), start, stop, box[last] * lanes)
        return count_boxes(turns, box)

    def _steps(self, point: Point) -> Iterator[Point]:
        axis = self.scan.axis
        for i in self.code.range(0, axis.size):
            yield point.moved({axis: axis.size - 1 - i if self.scan.is_reversed else i})

    def _one_vector(self, corner: Point) -> None:
        cells = self.cells(self.lanes)
        for point in self._steps(corner):
            self.finish(point, self.step(cells, self.read(point)))

    def _stretch(self, corner: Point, start: Scalar, stop: Scalar, length: int) -> None:
        code, lanes, last = self.code, self.lanes, self.others[-1]
        initial = self.scan.start(code, lanes)
        kept = [code.scratch(length, x.dtype) for x in initial]
        for j in code.range(0, length, lanes):
            for pointer, x in zip(kept, initial, strict=True):
                (pointer + j).store(x)
        for row in self._steps(corner):
            for j, count in vectors(code, start, stop, last.size, lanes):
                point = row.moved({last: j})._replace(elements=count)
                places = [pointer + (j - start) for pointer in kept]
                state = [place.load(lanes) for place in places]
                new, totals = self.scan.step(code, state, self.read(point))
                self.finish(point, totals)
                for place, x in zip(places, new, strict=True):
                    place.store(x)


class Along(_Writer):
    """For a scan of the last axis. A tile of some rows is scanned in scratch memory."""

    def write(self, threads: int) -> int:
        """Return the number of tasks."""
        code, lanes, length, rows = self.code, self.lanes, self.scan.axis.size, size_of(self.others)
        is_transposed = rows >= (MIN_ROWS_IN_ORDER if self.scan.needs_order else lanes)
        height = min(lanes, ceil_divide(rows, threads)) if is_transposed else 1
        width = min(SQUARES_IN_A_TILE, ceil_divide(length, lanes)) * lanes
        tile = code.scratch((lanes if is_transposed else 1) * width, self.node.dtype)
        share = height * ceil_divide(rows, height * threads * TASKS_FOR_A_THREAD)
        for top in code.range(first := code.task * share, least(first + share, rows), height):
            cells = self.cells(1 if self.scan.needs_order and not is_transposed else lanes)
            bottom = least(top + height, rows)
            for left in code.range(0, length, width):
                for point, place in self._tile(top, bottom, left, width):
                    (tile + place).store(self._in_order(self.read(point), point))
                    if is_transposed and rows * length >= MIN_ELEMENTS_TO_PREFETCH:
                        self._prefetch(point, -width if self.scan.is_reversed else width)
                columns = least(width, length - left)
                if is_transposed:
                    self._scan_squares(cells, tile, width, height, columns)
                else:
                    self._scan_row(cells, tile, columns)
                for point, place in self._tile(top, bottom, left, width):
                    self.finish(point, self._in_order((tile + place).load(lanes), point))
        return ceil_divide(rows, share)

    def _prefetch(self, point: Point, ahead: int) -> None:
        """The processor alone is slow to follow so many rows."""
        for node in walk(self.stores):
            if node.op in ("load", "store") and node.index.stride(self.scan.axis) == 1:
                (self.evaluate.view(node).address(point.at) + ahead).prefetch(node.op == "store")

    def _tile(
        self, top: Scalar, bottom: Scalar, left: Scalar, width: int
    ) -> Iterator[tuple[Point, Scalar]]:
        """Yield each vector and its place in the tile, where a reversed row has its end first."""
        axis = self.scan.axis
        for row in self.code.range(top, bottom):
            at = digits(row, {own: own.size for own in self.others})
            for j, count in vectors(self.code, left, left + width, axis.size, self.lanes):
                position = axis.size - count - j if self.scan.is_reversed else j
                point = Point({**at, axis: position}, axis, self.lanes, count)
                yield point, (row - top) * width + (j - left)

    def _in_order(self, x: Var, point: Point) -> Var:
        if not self.scan.is_reversed:
            return x
        return x.shuffle((point.elements - 1 - lane) % x.lanes for lane in range(x.lanes))

    def _scan_squares(
        self, cells: Sequence[Cell], tile: Pointer, width: int, height: int, columns: Scalar
    ) -> None:
        code, lanes = self.code, self.lanes
        for j in code.range(0, columns, lanes):
            rows = [tile + j + min(row, height - 1) * width for row in range(lanes)]
            square = transposed([row.load(lanes) for row in rows])
            if isinstance(self.scan.reducer, str):
                square = [self.step(cells, x) for x in square]
            else:  # a loop, since a formula is long
                spare = code.scratch(lanes * lanes, self.node.dtype)
                for column, x in enumerate(square):
                    (spare + column * lanes).store(x)
                for i in code.range(0, min(lanes, self.scan.axis.size) * lanes, lanes):
                    (spare + i).store(self.step(cells, (spare + i).load(lanes)))
                square = [(spare + column * lanes).load(lanes) for column in range(lanes)]
            for row, x in zip(rows[:height], transposed(square), strict=False):
                row.store(x)

    def _scan_row(self, cells: Sequence[Cell], row: Pointer, columns: Scalar) -> None:
        code, lanes = self.code, self.lanes
        if self.scan.needs_order:
            for j in code.range(0, columns):
                (row + j).store(self.step(cells, (row + j).load()))
            return
        for j in code.range(0, columns, lanes):
            own = self.scan.within_vector(code, (row + j).load(lanes))
            (row + j).store(totals := self.scan.combine(code, cells[0].value, own))
            cells[0].value = totals.shuffle([lanes - 1] * lanes)
