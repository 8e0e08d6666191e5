"""How a product is cut up: a tile for registers, blocks for caches, and tasks for threads."""

import dataclasses
import math
from collections.abc import Sequence

from xlacore_cpu._kernels.llvm import Target
from xlacore_cpu._kernels.loops import (
    Axis,
    Node,
    Sizes,
    Stage,
    ceil_divide,
    count_boxes,
    largest_box,
    size_of,
)
from xlacore_cpu._kernels.products._tiles import tallest_tile

MAX_TERMS_IN_A_BLOCK = 256
MAX_ROWS_IN_A_BLOCK = 1024
MAX_STAGED_BYTES = 2**18
MAX_STAGED_BYTES_FOR_A_ROW = 2**16
VECTORS_IN_A_BAND = 4
MAX_ROW_POINTERS = 8
"""Rows that are not evenly spaced each need a register for their address."""
MIN_CYCLES_FOR_A_THREAD = 20_000
_CYCLES_TO_COPY_A_VECTOR = 4
_CYCLES_TO_READ_A_VECTOR = 2
_CYCLES_TO_PASS_A_VECTOR = 4
"""From the cache of one core to that of another."""


def panel_vectors(columns: int, lanes: int, target: Target) -> int:
    """Return how many vectors wide the tile is. It depends on no other size, so that weights are
    packed alike for every batch."""
    vectors = ceil_divide(columns, lanes)
    choices = (4, 3, 5, 2) if target.registers >= 32 else (2, 3)
    if vectors <= max(choices):
        return vectors
    return min(choices, key=lambda n: ceil_divide(vectors, n) * n * (1 + 0.03 * choices.index(n)))


@dataclasses.dataclass
class Schedule:
    """For the sum over terms of ``left[batch, rows, terms] * right[batch, terms, columns]``."""

    target: Target
    batch: Sequence[Axis]
    rows: Sequence[Axis]
    terms: Sequence[Axis]
    columns: Axis
    left: Node
    stages_left: bool
    stages_right: bool
    is_banded: bool = False

    def __post_init__(self) -> None:
        self.lanes = self.target.lanes(self.left.dtype.itemsize)
        self.vectors = panel_vectors(self.columns.size, self.lanes, self.target)
        if self.is_banded:  # it has little to compute, so long pieces of rows matter more
            self.vectors = min(ceil_divide(self.columns.size, self.lanes), VECTORS_IN_A_BAND)
        self.width = min(self.columns.size, self.vectors * self.lanes)
        self.panels = ceil_divide(self.columns.size, self.width)
        self.term_sizes = {axis: axis.size for axis in self.terms}
        self.row_sizes = {axis: axis.size for axis in self.rows}
        self.term_box = self._term_box()
        work = size_of([*self.batch, *self.rows, *self.terms]) * self.panels * self.vectors // 2
        self.threads = max(1, min(self.target.threads, work // MIN_CYCLES_FOR_A_THREAD))
        choices = [(box, n) for box in self._row_boxes() for n in self._heights(box)]
        self.row_box, self.height = min(choices, key=lambda choice: self._cycles(*choice))
        self.tasks = size_of(self.batch) * count_boxes(self.row_sizes, self.row_box) * self.panels

    def left_stage(self, row_box: Sizes) -> tuple[Stage, bool]:
        """Return the copy of the left operand, and whether it holds all the terms at once."""
        whole = Stage(self.left, {**row_box, **self.term_sizes}, self.lanes)
        if whole.bytes <= MAX_STAGED_BYTES:
            return whole, True
        return Stage(self.left, {**row_box, **self.term_box}, self.lanes), False

    def is_even(self, row_box: Sizes, height: int) -> bool:
        """Whether the rows of every tile lie along one axis."""
        long = [length for length in row_box.values() if length > 1]
        return len(long) <= 1 or long[-1] % height == 0

    def _term_box(self) -> Sizes:
        """A copy holds all that lies between dilated taps, so distant ones get separate blocks."""
        most = size_of(self.terms) if self.is_banded else MAX_TERMS_IN_A_BLOCK

        def block(sizes: Sizes) -> Sizes:
            return largest_box(sizes, self.terms, lambda box: math.prod(box.values()) <= most)

        def is_compact(sizes: Sizes) -> bool:
            return Stage(self.left, block(sizes), self.lanes).bytes <= MAX_STAGED_BYTES_FOR_A_ROW

        positions = [span.position for span in self.left.spans]
        dilated = [axis for axis in self.terms if any(own.stride(axis) > 1 for own in positions)]
        return block(largest_box(self.term_sizes, dilated, is_compact))

    def _row_boxes(self) -> list[Sizes]:
        total = size_of(self.rows)
        counts = {*range(1, 9), *(n * self.threads for n in (1, 2, 3, 4, 8))}
        limits = {1, *(ceil_divide(total, n) for n in counts), *(2**n for n in range(3, 11))}
        limits = {min(n, MAX_ROWS_IN_A_BLOCK) for n in limits}
        boxes = (
            largest_box(self.row_sizes, self.rows, lambda box: math.prod(box.values()) <= most)  # noqa: B023
            for most in sorted(limits, reverse=True)
        )
        unique = list({tuple(box.values()): box for box in boxes}.values())
        if not self.stages_left:
            return unique
        self._left_stages = {tuple(box.values()): self.left_stage(box) for box in unique}
        sizes = [stage.bytes for stage, _ in self._left_stages.values()]
        most = max(2 * MAX_STAGED_BYTES, min(sizes))
        return [box for box, size in zip(unique, sizes, strict=True) if size <= most]

    def _heights(self, row_box: Sizes) -> list[int]:
        most = min(tallest_tile(self.vectors, self.target.registers), math.prod(row_box.values()))
        heights = range(most, most // 2, -1)
        even = [n for n in heights if n <= MAX_ROW_POINTERS or self.is_even(row_box, n)]
        return even or [MAX_ROW_POINTERS]

    def _cycles(self, row_box: Sizes, height: int) -> float:
        """Estimate the time until the last thread is done."""
        terms, blocks = size_of(self.terms), count_boxes(self.term_sizes, self.term_box)
        sums = height * self.vectors
        turn = max(sums / 2, (height + self.vectors) / 2, 4) + 0.3 + 0.1 * self.vectors
        tile = (min(terms, height) if self.is_banded else terms) * turn + blocks * (
            sums + (20 if self.is_even(row_box, height) else 50)
        )
        each = _CYCLES_TO_COPY_A_VECTOR if self.stages_right else _CYCLES_TO_READ_A_VECTOR
        task = ceil_divide(math.prod(row_box.values()), height) * tile + terms * self.vectors * each
        boxes = size_of(self.batch) * count_boxes(self.row_sizes, row_box)
        tasks = ceil_divide(boxes * self.panels, self.threads)
        copying = 0.0
        if self.stages_left:
            stage, is_whole = self._left_stages[tuple(row_box.values())]
            copies = ceil_divide(tasks, self.panels) if is_whole else tasks * blocks
            copying = copies * stage.size / self.lanes * _CYCLES_TO_COPY_A_VECTOR
        if boxes % self.threads:  # the kernels before and after give each thread whole rows
            shared = terms / self.lanes + self.panels * self.vectors
            copying += math.prod(row_box.values()) * shared * _CYCLES_TO_PASS_A_VECTOR
        slack = 0.1 * task if self.threads > 1 else 0  # one thread starts later than another
        return tasks * (task + 100) + copying + slack
