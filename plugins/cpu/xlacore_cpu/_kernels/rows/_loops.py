"""A row kernel's loops, and which of them goes in vectors."""

import dataclasses
import functools
from collections.abc import Sequence

from xlacore_cpu._kernels.llvm import MAX_STRIDE_TO_SHUFFLE, Target
from xlacore_cpu._kernels.loops import (
    Axis,
    Index,
    Limit,
    Node,
    Stage,
    ceil_divide,
    cost_of,
    in_register,
    is_window,
    size_of,
    walk,
)

MAX_ROWS = 8
"""In a tile."""


def is_ordered(nodes: Sequence[Node]) -> bool:
    return any(node.op == "reduce" and node.data.is_ordered for node in nodes)


def vector_choices(
    outer: Sequence[Axis], inner: Sequence[Axis], nodes: Sequence[Node], limits: Sequence[Limit]
) -> list[Axis]:
    limited = {axis for limit in limits for axis in limit.position.axes}
    return [axis for axis in [*([] if is_ordered(nodes) else inner), *outer] if axis not in limited]


def overlaps(index: Index) -> bool:
    low, high = index.bounds()
    return size_of(index.axes) > high - low + 1


@dataclasses.dataclass
class Loops:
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

    def _repeats(self, node: Node) -> bool:
        return not self.inner or not node.axes.isdisjoint(self.inner)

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
