"""How a row kernel reads the arrays that come from memory, and how long it waits for them."""

import functools
import math

from xlacore_cpu._kernels.llvm import CACHE_LINE
from xlacore_cpu._kernels.loops import (
    Axis,
    Node,
    Sizes,
    ceil_divide,
    cost_of,
    size_of,
    walk,
)
from xlacore_cpu._kernels.rows._loops import MAX_ROWS, Loops, overlaps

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
"""A sweep's blocks are of one size, so the rounding errors of a longer sum would grow."""


class StreamingLoops(Loops):
    steps: Sizes
    """How many elements along each axis one turn of the loops takes."""

    @functools.cached_property
    def streams(self) -> list[Node]:
        """The large arrays that the inner loops read in vectors, and no more than a few times."""
        loads = (n for n in self.nodes if n.op == "load" and n.index.stride(self.vector) == 1)
        large = (n for n in loads if size_of(n.axes) * n.dtype.itemsize >= MIN_BYTES_IN_A_STREAM)
        least = size_of([*self.outer, *self.inner]) // MAX_ROWS
        once = (n for n in large if size_of(n.axes) >= least and not overlaps(n.index))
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
            piece = tile[self.vector] * self.lanes
            if not (self.sums_lanes or self.swept) and piece < self.vector.size:
                factor *= 1 + MAX_BYTES_IN_A_SHORT_ROW / (piece * node.dtype.itemsize)
            total += size_of(node.axes) * node.dtype.itemsize * factor
        return total / BYTES_IN_AN_INSTRUCTION
