"""A row kernel's schedule: what stays in registers, and the tasks of its threads."""

import itertools
import math
from collections.abc import Sequence

from xlacore_cpu._kernels.loops import (
    Axis,
    Node,
    Sizes,
    Stage,
    ceil_divide,
    count_boxes,
    evened,
    largest_box,
    size_of,
)
from xlacore_cpu._kernels.rows._loops import MAX_ROWS, is_ordered, overlaps
from xlacore_cpu._kernels.rows._streams import PAGE, StreamingLoops

MAX_INSTRUCTIONS = 400
"""In a tile. Compiling takes time in proportion."""
COST_OF_A_TURN = 12
"""In instructions, with the wait for the last turn's sums."""
MAX_VECTORS_IN_A_ROW = 4
MAX_UNROLLED_TAPS = 7
MAX_STAGED_BYTES = 2**17
MAX_STAGED_BYTES_WITH_GAPS = 2**22
MIN_CYCLES_FOR_A_THREAD = 12_000
TASKS_FOR_A_THREAD = 8
MIN_LONG_ROW = 2**19
VECTORS_IN_A_SWEEP = 2
MAX_TOTALS_IN_A_SWEEP = 2**14


class Schedule(StreamingLoops):
    def __post_init__(self) -> None:
        super().__post_init__()
        self.steps = self._steps(self._tile())
        self.turns = {a: ceil_divide(a.size, self.steps[a]) for a in self.outer}
        self.turns |= {a: a.size // self.steps[a] for a in self.inner}
        """An outer loop's last turn overlaps the one before. An inner one is followed by a tail."""
        self.threads = max(1, min(self.target.threads, self._cycles() // MIN_CYCLES_FOR_A_THREAD))

    # The tile that stays in registers

    def _steps(self, tile: Sizes) -> dict[Axis, int]:
        return {
            a: min(a.size, n * (self.lanes if a is self.vector else 1)) for a, n in tile.items()
        }

    def _length(self, axis: Axis) -> int:
        return ceil_divide(axis.size, self.lanes) if axis is self.vector else axis.size

    def _tile(self) -> Sizes:
        """Double the tile along whichever axis saves the most, while it fits."""
        tile = dict.fromkeys([*self.outer, *self.inner], 1)
        if self.windows or any(n.op == "load" and overlaps(n.index) for n in self.nodes):
            if not self.sums_lanes and self.inner and self.inner[-1].size <= MAX_UNROLLED_TAPS:
                tile[self.inner[-1]] = self.inner[-1].size
        growing = [self.vector, *(axis for axis in self.outer[::-1] if axis is not self.vector)]
        while True:
            larger = [{**tile, axis: n} for axis in growing for n in self._longer(axis, tile[axis])]
            best = min(filter(self._fits, larger), key=self._cost_of_tiling, default=tile)
            if self._cost_of_tiling(best) > 0.96 * self._cost_of_tiling(tile):
                return tile
            tile = best

    def _longer(self, axis: Axis, count: int) -> list[int]:
        most = MAX_ROWS
        if axis is self.vector:
            most = MAX_VECTORS_IN_A_ROW if self.sums_lanes or not self.inner else 16
            most = VECTORS_IN_A_SWEEP if self.swept else most
        choices = {evened(self._length(axis), min(n, most)) for n in (count + 1, 2 * count)}
        return sorted((n for n in choices if n > count), reverse=True)

    def _copies(self, node: Node, tile: Sizes) -> int:
        """Return how often a tile has `node`. Neighbouring windows share their loads."""
        axes = [a for a in (node.axes | {*node.index.axes}) if tile[a] > 1]
        if node.op in ("load", "window") and len(axes) > 1:
            index, steps = self._access(node), dict.fromkeys(axes, 1) | {self.vector: self.lanes}
            ranges = (range(0, tile[a] * (n := steps[a] * index.stride(a) or 1), n) for a in axes)
            return len(set(map(sum, itertools.product(*ranges))))
        return math.prod(tile[axis] for axis in axes)

    def _instructions(self, tile: Sizes, repeated: bool) -> int:
        nodes = (n for n in self.nodes if (self._repeats(n) or n.op == "reduce") == repeated)
        return sum(self._cost(node, self.vector) * self._copies(node, tile) for node in nodes)

    def _fits(self, tile: Sizes) -> bool:
        sums = math.prod(n for axis, n in tile.items() if axis in self.outer or axis is self.vector)
        sums *= max((1 + node.data.finds_place for node in self.reductions), default=0)
        size = self._instructions(tile, True) + self._instructions(tile, False)
        return sums <= self.target.registers // 2 + 2 and size <= MAX_INSTRUCTIONS

    def _cost_of_tiling(self, tile: Sizes) -> float:
        turns = {axis: ceil_divide(self._length(axis), n) for axis, n in tile.items()}
        each = self._instructions(tile, True) + COST_OF_A_TURN
        once = self._instructions(tile, False) + COST_OF_A_TURN
        if self.sums_lanes:
            rows = math.prod(tile[axis] for axis in self.outer)
            once += len(self.reductions) * (rows * tile[self.vector] + 2 * COST_OF_A_TURN)
        inner = math.prod(turns[axis] for axis in self.inner)
        busy = (each * inner + once) * math.prod(turns[axis] for axis in self.outer)
        return max(busy, waiting := self._waiting(tile)) + (busy + waiting) / 2

    # The tasks

    def _cycles(self) -> int:
        arithmetic = self._cost_in_vectors(self.vector) * size_of(self.outer) / 2
        arrays = (n for n in self.nodes if n.op in ("load", "store", "window"))
        return int(max(arithmetic, sum(size_of(n.axes) * n.dtype.itemsize for n in arrays) / 8))

    @property
    def flops(self) -> int:
        sums = sum(len(node.operands) for node in self.reductions)
        maps = (n for n in self.nodes if n.operands and n.op not in ("reduce", "store", "window"))
        return sums * size_of([*self.outer, *self.inner]) + sum(size_of(n.axes) for n in maps)

    def extents(self, box: Sizes) -> Sizes:
        """Return how many elements a box of turns reaches, with any tail."""
        tails = {axis: axis.size % self.steps[axis] for axis in self.inner}
        return {a: min(a.size, n * self.steps[a] + tails.get(a, 0)) for a, n in box.items()}

    def stages(self, box: Sizes) -> list[Stage]:
        return [Stage(node, self.extents(box), self.lanes) for node in self.windows]

    def staged_bytes(self, box: Sizes) -> int:
        return sum(stage.bytes for stage in self.stages(box))

    def copies_mostly_gaps(self, box: Sizes) -> bool:
        """Whether a large copy is mostly of what lies between distant taps or windows."""
        reads = math.prod(self.extents(box).values())
        is_sparse = any(stage.size > 2 * reads for stage in self.stages(box))
        return is_sparse and self.staged_bytes(box) > MAX_STAGED_BYTES

    def task_box(self, splits: bool) -> Sizes:
        """With `splits`, tasks share the inner loops too, and each gives a part of the results."""
        axes = [*self.outer, *(self.inner if splits else ())]
        if splits:
            axes.sort(key=lambda axis: -abs(self.memory.stride(axis)))
        # Each task copies again what its windows share with the next one's.
        fewer = 4 if splits or self.swept else 2 if self.windows else 1
        return self._box(axes, TASKS_FOR_A_THREAD // fewer, MAX_STAGED_BYTES)

    def box_of_many_windows(self) -> Sizes:
        """Return a task so long that other windows read what lies between the taps of one."""
        positions = (span.position for node in self.windows for span in node.spans)
        sliding = {a for own in positions if len(own.axes) > 1 for a in own.axes}
        return self._box(
            sorted(self.outer, key=sliding.__contains__), 1, MAX_STAGED_BYTES_WITH_GAPS
        )

    def _box(self, axes: Sequence[Axis], tasks_for_a_thread: int, most_bytes: int) -> Sizes:
        tasks = self.threads * tasks_for_a_thread if self.threads > 1 else 1

        def fits(box: Sizes) -> bool:
            return count_boxes(self.turns, box) >= tasks and self.staged_bytes(box) <= most_bytes

        def has_few_totals(box: Sizes) -> bool:
            tiles = math.prod(box[axis] for axis in self.swept) * len(self.reductions)
            return tiles * math.prod(self.steps.values()) <= MAX_TOTALS_IN_A_SWEEP

        return largest_box(largest_box(self.turns, self.swept, has_few_totals), axes, fits)

    def should_split(self) -> bool:
        """Whether the outer loops alone would leave threads idle, or make them share each page."""
        if not self.inner or self.limits or is_ordered(self.nodes):
            return False
        if self.staged_bytes(box := self.task_box(splits=False)) > MAX_STAGED_BYTES:
            return True
        tasks = count_boxes(self.turns, box)
        if self.threads == 1 or math.prod(self.turns[a] for a in self.inner) < 16 * self.threads:
            return False
        # In steps, a softmax or a norm stores what lies between its passes.
        is_one_pass = all(store.axes.isdisjoint(self.inner) for store in self.stores)
        most_idle = 1.4 if is_one_pass else 1.9 if size_of(self.inner) >= MIN_LONG_ROW else 4
        is_uneven = ceil_divide(tasks, self.threads) * self.threads > most_idle * tasks
        pitch = min(abs(self.memory.stride(axis)) for axis in self.inner)
        is_one_block = pitch > max((abs(self.memory.stride(a)) for a in self.outer), default=0)
        row_bytes = pitch * (self.streams[0].dtype.itemsize if self.swept else 4)
        is_narrow = is_one_block and row_bytes < self.threads * (4 if self.swept else 2) * PAGE
        return is_uneven or (is_narrow and len(self.reductions) == 1 and not self.windows)
