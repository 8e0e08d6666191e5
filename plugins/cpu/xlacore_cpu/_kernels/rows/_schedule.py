"""A row kernel's loops: which one is in vectors, what stays in registers, and the tasks."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence

from xlacore_cpu._kernels.llvm import CACHE_LINE, MAX_STRIDE_TO_SHUFFLE, Target
from xlacore_cpu._kernels.loops import (
    Axis,
    Index,
    Limit,
    Node,
    Sizes,
    Stage,
    ceil_divide,
    cost_of,
    count_boxes,
    evened,
    in_register,
    is_window,
    largest_box,
    size_of,
    walk,
)

MAX_INSTRUCTIONS = 400
"""In a tile. Compiling takes time in proportion."""
COST_OF_A_TURN = 12
"""In instructions, with the wait for the last turn's sums."""
MAX_ROWS = 8
MAX_VECTORS_IN_A_ROW = 4
MAX_UNROLLED_TAPS = 7
MAX_STAGED_BYTES = 2**17
MAX_STAGED_BYTES_WITH_GAPS = 2**22
MIN_CYCLES_FOR_A_THREAD = 12_000
TASKS_FOR_A_THREAD = 8
PAGE = 4096
MIN_BYTES_IN_A_STREAM = 2**16
BYTES_AHEAD = 4096
BYTES_IN_AN_INSTRUCTION = 2.75
"""What memory delivers in the time of one."""
MAX_BYTES_IN_A_SHORT_ROW = 512
COST_OF_MANY_STREAMS = 2.0
"""Memory delivers one long row at a time so much faster than several side by side."""
GAINS_OF_DISTANT_ROWS = {2: 1.3, 3: 1.4, 4: 1.45}
"""But it delivers more from a few places that are pages apart. Many would evict each other."""
MIN_BYTES_APART = 4 * PAGE
TERMS_TO_SWEEP = range(32, 2**14 + 1)
"""A sweep has no blocks, so the rounding errors of a longer sum would grow too large."""
VECTORS_IN_A_SWEEP = 2
MAX_TOTALS_IN_A_SWEEP = 2**14


def is_ordered(nodes: Sequence[Node]) -> bool:
    return any(node.op == "reduce" and node.data.is_ordered for node in nodes)


def vector_choices(
    outer: Sequence[Axis], inner: Sequence[Axis], nodes: Sequence[Node], limits: Sequence[Limit]
) -> list[Axis]:
    limited = {axis for limit in limits for axis in limit.position.axes}
    return [axis for axis in [*([] if is_ordered(nodes) else inner), *outer] if axis not in limited]


@dataclasses.dataclass
class Schedule:
    target: Target
    outer: Sequence[Axis]
    inner: Sequence[Axis]
    """Each list is in the order of memory."""
    stores: Sequence[Node]
    memory: Index
    """How the largest array is traversed."""
    limits: Sequence[Limit] = ()

    def __post_init__(self) -> None:
        self.nodes = walk(self.stores, is_window)
        self.reductions = [node for node in self.nodes if node.op == "reduce"]
        self.windows = list(filter(is_window, self.nodes))
        widths = (in_register(n.dtype).itemsize for n in walk(self.stores) if self._repeats(n))
        self.lanes = self.target.lanes(max(widths, default=4))
        choices = vector_choices(self.outer, self.inner, self.nodes, self.limits)
        self.vector = min(choices[::-1], key=self._cost_in_vectors)
        self.sums_lanes = self.vector in self.inner
        if self.sums_lanes:
            self.inner = sorted(self.inner, key=lambda axis: axis is self.vector)
        self.steps = self._steps(self._tile())
        """How many elements along each axis one turn of the loops takes."""
        self.turns = {a: ceil_divide(a.size, self.steps[a]) for a in self.outer}
        self.turns |= {a: a.size // self.steps[a] for a in self.inner}
        """An outer loop's last turn overlaps the one before. An inner one is followed by a tail."""
        self.threads = max(1, min(self.target.threads, self._cycles() // MIN_CYCLES_FOR_A_THREAD))

    def _repeats(self, node: Node) -> bool:
        return not self.inner or not node.axes.isdisjoint(self.inner)

    # The axis that goes in vectors

    def _access(self, node: Node) -> Index:
        return self._whole_stages[node].index if is_window(node) else node.index

    @functools.cached_property
    def _whole_stages(self) -> dict[Node, Stage]:
        box = {axis: axis.size for axis in (*self.outer, *self.inner)}
        return {node: Stage(node, box, self.lanes) for node in self.windows}

    def _cost(self, node: Node, vector: Axis) -> int:
        if node.op in ("load", "store", "window"):
            stride = self._access(node).stride(vector)
            if stride in (0, 1):
                return 1
            is_near = (
                abs(stride) <= min(MAX_STRIDE_TO_SHUFFLE, self.lanes // 2) and node.op != "store"
            )
            return 2 * abs(stride) if is_near else 3 * min(self.lanes, vector.size)
        if node.op == "reduce":
            return 5 if node.data.finds_place else cost_of(node.data.label)
        return 0 if node.op == "constant" else cost_of(node.op)

    def _cost_in_vectors(self, vector: Axis) -> float:
        """Return the instructions for one position in the outer loops."""
        repeats, share = size_of(self.inner), ceil_divide(vector.size, self.lanes) / vector.size
        cost = 0.0
        for node in self.nodes:
            if self._repeats(node) or node.op == "reduce":
                cost += self._cost(node, vector) * repeats * share
            else:
                cost += self._cost(node, vector) * (1 if vector in self.inner else share)
        if vector in self.inner:
            each = sum(self._cost(node, vector) + 1 for node in self.reductions)
            cost += each * self.lanes.bit_length()
        return cost

    @property
    def lanes_in_use(self) -> float:
        """How many times faster than scalar code this is, at best."""
        repeated = (node for node in self.nodes if self._repeats(node) or node.op == "reduce")
        scalar = sum(self._cost(node, Axis(1)) for node in repeated)
        return scalar * size_of(self.inner) / self._cost_in_vectors(self.vector)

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
        if self.windows or any(n.op == "load" and self._overlaps(n.index) for n in self.nodes):
            if not self.sums_lanes and self.inner and self.inner[-1].size <= MAX_UNROLLED_TAPS:
                tile[self.inner[-1]] = self.inner[-1].size
        growing = [self.vector, *(axis for axis in self.outer[::-1] if axis is not self.vector)]
        while True:
            larger = [{**tile, axis: n} for axis in growing for n in self._longer(axis, tile[axis])]
            best = min(filter(self._fits, larger), key=self._cost_of_tiling, default=tile)
            if self._cost_of_tiling(best) > 0.96 * self._cost_of_tiling(tile):
                return tile
            tile = best

    def _overlaps(self, index: Index) -> bool:
        low, high = index.bounds()
        return size_of(index.axes) > high - low + 1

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

    # Arrays that come from memory

    @functools.cached_property
    def streams(self) -> list[Node]:
        """The large arrays that the inner loops read in vectors, and no more than a few times."""
        loads = (n for n in self.nodes if n.op == "load" and n.index.stride(self.vector) == 1)
        large = (n for n in loads if size_of(n.axes) * n.dtype.itemsize >= MIN_BYTES_IN_A_STREAM)
        least = size_of([*self.outer, *self.inner]) // MAX_ROWS
        once = (n for n in large if size_of(n.axes) >= least and not self._overlaps(n.index))
        return [node for node in once if node.axes.intersection(self.inner)]

    @functools.cached_property
    def _only_reduces_streams(self) -> bool:
        if not self.streams or self.windows or self.limits:
            return False
        terms = walk(x for node in self.reductions for x in node.operands)
        is_one_pass = not any(node.op == "reduce" for node in terms)
        return is_one_pass and all(store.axes.isdisjoint(self.inner) for store in self.stores)

    @property
    def spreads_rows(self) -> bool:
        """Whether the rows of a tile come from different parts of their axes."""
        return self.sums_lanes and self._only_reduces_streams

    @functools.cached_property
    def swept(self) -> list[Axis]:
        """The outer loops that go inside the inner one, so that memory is read in its order."""
        if self.sums_lanes or len(self.inner) != 1 or not self._only_reduces_streams:
            return []
        (inner,) = self.inner
        if inner.size not in TERMS_TO_SWEEP or any(n.data.finds_place for n in self.reductions):
            return []
        pitch = abs(self.memory.stride(inner))
        axes = [axis for axis in self.outer if 0 < abs(self.memory.stride(axis)) < pitch]
        return axes if self.vector in axes and size_of(axes) > 8 * self.lanes else []

    def _rows_side_by_side(self, stream: Node, tile: Sizes) -> list[Axis]:
        return [a for a in self.outer if a is not self.vector and tile[a] > 1 and a in stream.axes]

    def _distant_rows(self, stream: Node, tile: Sizes) -> int:
        """Return in how many places a tile reads `stream`, if all are far from each other."""
        rows = self._rows_side_by_side(stream, tile) if self.spreads_rows else []
        gaps = (abs(stream.index.stride(a)) * ceil_divide(a.size, tile[a]) for a in rows)
        are_far = all(gap * stream.dtype.itemsize >= MIN_BYTES_APART for gap in gaps)
        return math.prod(tile[axis] for axis in rows) if are_far else 1

    def rows_in_a_block(self, stream: Node) -> int:
        """Return how many short rows of `stream` a tile has, if they lie end to end, or else 1."""
        rows, length = self._rows_side_by_side(stream, self.steps), self.vector.size
        is_short = self.sums_lanes and length * stream.dtype.itemsize <= 2 * BYTES_AHEAD
        is_block = is_short and len(rows) == 1 and stream.index.stride(rows[0]) == length
        return self.steps[rows[0]] if is_block and not self.spreads_rows else 1

    def needs_prefetching(self, stream: Node) -> bool:
        """A light loop that loads half a cache line at a time gets its rows faster unasked."""
        if self._distant_rows(stream, self.steps) > 1:
            return False
        is_in_order = self.sums_lanes and not self._rows_side_by_side(stream, self.steps)
        first, *others = self.reductions
        is_light = not (others or first.data.finds_place) and all(
            cost_of(node.op) == 1 for node in walk(first.operands)
        )
        is_half_a_line = 2 * self.lanes * stream.dtype.itemsize == CACHE_LINE
        return not (is_in_order and is_light and is_half_a_line)

    def prefetch_distance(self, stream: Node) -> int:
        """Return how many elements ahead to fetch. The processor alone is slow to follow rows."""
        ahead = BYTES_AHEAD // stream.dtype.itemsize
        if not self.sums_lanes:
            return ceil_divide(ahead, self.steps[self.vector]) * stream.index.stride(self.inner[-1])
        rows = self._rows_side_by_side(stream, self.steps)
        if rows and self.spreads_rows:
            return ahead // 4
        if rows and self.vector.size <= 2 * ahead:
            tile = self.steps[rows[-1]] * stream.index.stride(rows[-1])
            return tile * ceil_divide(ahead, abs(tile))
        return ahead

    def _waiting(self, tile: Sizes) -> float:
        """Return the time that the streams take, in instructions."""
        total = 0.0
        for node in self.streams:
            is_long = self.vector.size * node.dtype.itemsize > MAX_BYTES_IN_A_SHORT_ROW
            are_many = is_long and self._rows_side_by_side(node, tile)
            factor = COST_OF_MANY_STREAMS if are_many else 1.0
            if (places := self._distant_rows(node, tile)) > 1:
                factor = 1 / GAINS_OF_DISTANT_ROWS.get(places, 1)
            if not (self.sums_lanes or self.swept) and tile[self.vector] < self._length(
                self.vector
            ):
                piece = tile[self.vector] * self.lanes * node.dtype.itemsize
                factor *= 1 + MAX_BYTES_IN_A_SHORT_ROW / piece
            total += size_of(node.axes) * node.dtype.itemsize * factor
        return total / BYTES_IN_AN_INSTRUCTION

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
        most_idle = 1.4 if is_one_pass else 4
        is_uneven = ceil_divide(tasks, self.threads) * self.threads > most_idle * tasks
        pitch = min(abs(self.memory.stride(axis)) for axis in self.inner)
        is_one_block = pitch > max((abs(self.memory.stride(a)) for a in self.outer), default=0)
        row_bytes = pitch * (self.streams[0].dtype.itemsize if self.swept else 4)
        is_narrow = is_one_block and row_bytes < self.threads * (4 if self.swept else 2) * PAGE
        return is_uneven or (is_narrow and len(self.reductions) == 1 and not self.windows)
