"""The code of a product kernel."""

import itertools
import math
from collections.abc import Iterator, Sequence

from xlacore import ir
from xlacore.pjrt import MachineKernel
from xlacore_cpu._kernels.llvm import CACHE_LINE, Cell, Code, Pointer, Scalar, Var, least
from xlacore_cpu._kernels.loops import (
    Axis,
    Evaluator,
    Index,
    Limit,
    Node,
    Point,
    Ranges,
    Stage,
    View,
    box_counts,
    box_ranges,
    ceil_divide,
    cost_of,
    count_boxes,
    digits,
    is_within,
    nest,
    size_of,
    walk,
    within,
)
from xlacore_cpu._kernels.products._bands import Band
from xlacore_cpu._kernels.products._schedule import Schedule
from xlacore_cpu._kernels.products._tiles import multiply_tile

UNROLLED_TERMS = 4
MAX_SUMS_TO_UNROLL = 16
MAX_UNROLLED_EPILOGUE = 160
MIN_BYTES_TO_PREFETCH = 2**17

Position = dict[Axis, Scalar]


def write_product(
    name: str,
    plan: Schedule,
    total: Node,
    right: Node,
    stores: Sequence[Node],
    operands: Sequence[ir.Value],
    limits: Sequence[Limit],
) -> MachineKernel:
    """`stores` are computed from `total`, the sum of products. A task is a panel of a box."""
    code = Code(plan.target)
    evaluate = Evaluator(code, [*operands, *(store.data for store in stores)])
    _Writer(plan, evaluate, total, right, stores, limits).write_task()
    flops = 2 * size_of([*plan.batch, *plan.rows, *plan.terms, plan.columns])
    return code.kernel(name, plan.tasks, plan.threads, flops)


class _Writer:
    def __init__(
        self,
        plan: Schedule,
        evaluate: Evaluator,
        total: Node,
        right: Node,
        stores: Sequence[Node],
        limits: Sequence[Limit],
    ) -> None:
        self.plan, self.evaluate, self.code = plan, evaluate, evaluate.code
        self.total, self.right, self.stores, self.limits = total, right, stores, limits
        nodes = walk(stores, lambda node: node is total)
        self.epilogue = [node for node in nodes if node is not total and node.op != "constant"]
        self.pitch = plan.vectors * plan.lanes
        self.row_count = math.prod(plan.row_box.values())
        self.tiles = ceil_divide(self.row_count, plan.height)
        counts = {axis: axis.size for axis in plan.batch} | box_counts(plan.row_sizes, plan.row_box)
        self.panel = self.code.task % plan.panels
        self.corner = digits(self.code.task // plan.panels, counts)
        for axis, length in plan.row_box.items():
            self.corner[axis] = within(axis, self.corner[axis] * length, length)
        self.corner[plan.columns] = within(plan.columns, self.panel * plan.width, plan.width)

    def write_task(self) -> None:
        plan, code = self.plan, self.code
        blocks = count_boxes(plan.term_sizes, plan.term_box)
        each_block = self._prepare_operands()
        band = Band(code, plan, self.evaluate.view(plan.left)) if plan.is_banded else None
        tile_size = plan.height * self.pitch
        sums = code.scratch(tile_size * (self.tiles if blocks > 1 else 1), self.total.dtype)
        for block in code.range(0, blocks):
            ranges = box_ranges(block, plan.term_sizes, plan.term_box)
            starts = {a: within(a, ranges[a][0], plan.term_box[a]) for a in plan.terms}
            for stage in each_block:
                self._stage(stage, {**self.corner, **starts})
            is_finite = band and band.is_finite(self.evaluate.view(self.right), self.corner)
            for tile in code.range(0, self.tiles):
                own = sums + (tile * tile_size if blocks > 1 else 0)
                first = least(tile * plan.height, self.row_count - plan.height)
                terms = self._limited(ranges)
                if band and is_finite:
                    terms = band.terms(self.corner[plan.rows[0]] + first, is_finite)
                rows = self._rows(first)
                for _ in code.if_equal(block, blocks - 1):
                    self._prefetch_next_results(rows)
                cells = self._multiply(rows, terms, tile)
                if not isinstance(block, int):
                    with code.when(block.var > 0):
                        for i, cell in enumerate(cells):
                            cell.value += (own + i * plan.lanes).load(plan.lanes)
                    with code.when(block.var < blocks - 1):
                        self._spill(cells, own)
                for _ in code.if_equal(block, blocks - 1):
                    self._finish_tile(first, cells, own)

    def _prepare_operands(self) -> list[Stage]:
        """Do what serves the whole task. Return what is to be copied for each block of terms."""
        plan, code, each_block = self.plan, self.code, []
        if plan.stages_left:
            stage, is_whole = plan.left_stage(plan.row_box)
            if is_whole:
                boxes = (task // plan.panels for task in (code.task, code.previous))
                with code.when(~next(boxes).var.equals(next(boxes).var)):
                    scratch = code.scratch(stage.size, stage.dtype)
                    stage.fill(self.evaluate, scratch, self.corner)
                self.evaluate.views[stage.node] = stage.view(scratch, self.corner)
            else:
                each_block.append(stage)
        if plan.stages_right:
            box = {**plan.term_box, plan.columns: plan.width}
            return [*each_block, Stage(self.right, box, plan.lanes, plan.columns)]
        pointer, index = self.evaluate.view(self.right)
        pointer += self.panel * (size_of(plan.terms) * self.pitch) - self.corner[plan.columns]
        self.evaluate.views[self.right] = View(pointer, index)
        return each_block

    def _stage(self, stage: Stage, corner: Position) -> None:
        scratch = self.code.scratch(stage.size, stage.dtype)
        stage.fill(self.evaluate, scratch, corner)
        self.evaluate.views[stage.node] = stage.view(scratch, corner)

    def _limited(self, ranges: Ranges) -> Ranges:
        limited = dict(ranges)
        for index, size in self.limits:
            for axis in set(index.axes).intersection(ranges):
                start, stop = ranges[axis]
                stride = index.stride(axis)
                limited[axis] = (
                    start,
                    least(stop, (size + stride - 1 - index.at(self.corner)) // stride),
                )
        return limited

    def _row(self, number: Scalar) -> Position:
        inside = digits(number, self.plan.row_box)
        return {**self.corner, **{axis: self.corner[axis] + i for axis, i in inside.items()}}

    def _rows(self, first: Scalar) -> list[Position]:
        plan = self.plan
        long = [axis for axis, length in plan.row_box.items() if length > 1]
        if not long or not plan.is_even(plan.row_box, plan.height):
            return [self._row(first + i) for i in range(plan.height)]
        row = self._row(first)
        return [{**row, long[-1]: row[long[-1]] + i} for i in range(plan.height)]

    def _multiply(self, places: Sequence[Position], ranges: Ranges, tile: Scalar) -> list[Cell]:
        left, right = self.evaluate.view(self.plan.left), self.evaluate.view(self.right)
        rows = [left.address(row) for row in places]
        panel = right.address(self.corner)

        def terms() -> Iterator[tuple[Scalar, Scalar]]:
            *others, last = ranges
            start, stop = ranges[last]
            step = self._terms_in_a_turn(last, stop - start)
            for turn in nest(self.code, {axis: ranges[axis] for axis in others}):
                for i in self.code.range(start, stop, step):
                    self._prefetch(View(panel, right.place), {**turn, last: i}, ranges, tile, step)
                    for term in ({**turn, last: i + n} for n in range(step)):
                        a, b = (own.place.at(term) - own.place.offset for own in (left, right))
                        yield a, b

        return multiply_tile(rows, panel, self.plan.vectors, terms())

    def _terms_in_a_turn(self, axis: Axis, length: Scalar) -> int:
        """With a small tile, the loop's own instructions would take a tenth of the time."""
        plan = self.plan
        if isinstance(length, int) and length <= UNROLLED_TERMS:
            return length
        is_even = axis.size % UNROLLED_TERMS == plan.term_box[axis] % UNROLLED_TERMS == 0
        is_small = plan.height * plan.vectors <= MAX_SUMS_TO_UNROLL
        return UNROLLED_TERMS if is_even and is_small and not (self.limits or plan.is_banded) else 1

    def _prefetch(
        self, right: View, term: Position, ranges: Ranges, tile: Scalar, terms: int
    ) -> None:
        """While the tiles use one block of packed weights, each fetches a share of the next."""
        plan, size = self.plan, self.total.dtype.itemsize
        if plan.stages_right or self.right.data.type.size * size < MIN_BYTES_TO_PREFETCH:
            return
        block, share = math.prod(plan.term_box.values()), ceil_divide(self.pitch, self.tiles)
        index = Index.along(*plan.terms)
        start = index.at({axis: start for axis, (start, _) in ranges.items()})
        ahead = (
            right.pointer + (start + block) * self.pitch + tile * (block * share) + start * -share
        )
        for line in range(0, share * terms, CACHE_LINE // size):
            (ahead + index.at(term) * share + line).prefetch()

    def _prefetch_next_results(self, rows: Sequence[Position]) -> None:
        """A panel has a line or two of each row, which the processor is slow to foresee."""
        plan = self.plan
        for node in self.epilogue if plan.rows else ():
            is_whole = node.index.stride(plan.columns) == 1 and plan.rows[-1] in node.index.axes
            is_large = size_of(node.index.axes) * node.dtype.itemsize >= MIN_BYTES_TO_PREFETCH
            if node.op in ("load", "store") and is_whole and is_large:
                view, line = self.evaluate.view(node), CACHE_LINE // node.dtype.itemsize
                ahead = plan.height * node.index.stride(plan.rows[-1])
                for row, column in itertools.product(rows, range(0, plan.width, line)):
                    (view.address(row) + ahead + column).prefetch(writes=node.op == "store")

    def _spill(self, cells: Sequence[Cell], to: Pointer) -> None:
        for i, cell in enumerate(cells):
            (to + i * self.plan.lanes).store(cell.value)

    def _finish_tile(self, first: Scalar, cells: Sequence[Cell], spare: Pointer) -> None:
        """Take the sums from their registers, unless the code for each row would be long."""
        plan = self.plan
        if sum(cost_of(node.op) for node in self.epilogue) * len(cells) <= MAX_UNROLLED_EPILOGUE:
            for row, start in zip(self._rows(first), itertools.count(0, plan.vectors)):
                self._finish_row(row, [cell.value for cell in cells[start : start + plan.vectors]])
            return
        self._spill(cells, spare)
        for i in self.code.range(0, plan.height):
            starts = range(0, self.pitch, plan.lanes)
            sums = [(spare + i * self.pitch + j).load(plan.lanes) for j in starts]
            self._finish_row(self._row(first + i), sums)

    def _finish_row(self, at: Position, sums: Sequence[Var]) -> None:
        plan, points = self.plan, []
        with self.code.when(is_within(self.code, self.limits, at)):
            for j, total in zip(range(0, plan.width, plan.lanes), sums, strict=True):
                moved, count = {**at, plan.columns: at[plan.columns] + j}, plan.width - j
                points.append(Point(moved, plan.columns, plan.lanes, min(plan.lanes, count)))
                self.evaluate.define(self.total, points[-1], total)
            self.evaluate.store(self.stores, points)
