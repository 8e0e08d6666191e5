"""Choosing the ops around an anchor that its kernel takes in. XLA fuses nothing across one."""

import collections
import heapq
import itertools
from collections.abc import Collection, Iterable, Mapping

from xlacore import ir
from xlacore_cpu._kernels.fusion._anchor import Anchor, Operand
from xlacore_cpu._kernels.fusion._graph import FUSED_BY_XLA, Graph, bytes_of, commutative_reducer
from xlacore_cpu._kernels.loops import (
    VIEWS,
    Index,
    Indices,
    in_operand,
    in_result,
    label_of,
    pieces_of,
    size_of,
    unflattened,
    updated,
)

MAX_OPS = 96
"""On each side of the anchor, so that a kernel stays quick to compile."""
MAX_REPEATS = 4
"""How often a kernel may compute an element that XLA would have computed once."""
MAX_EXTRA_BYTES = 2**22
"""A larger array is stored only if XLA would store it too."""

Members = dict[ir.Value, Indices]


class Group:
    """The *members* depend on the anchor, or stand beside it, and may become results of the kernel.

    The *producers* come before it. The kernel computes those for its own use only.
    """

    def __init__(self, graph: Graph, anchor: Anchor, grows: bool = True) -> None:
        self.graph, self.anchor = graph, anchor
        self.members: Members = dict.fromkeys(anchor.op.results, anchor.indices)
        self._position = graph.position[anchor.op]
        is_map = anchor.op.name in FUSED_BY_XLA
        self._fused_with_anchor = graph.fused_after(anchor.op.results[0]) if is_map else set()
        if grows:
            self.members = self._best_of(self._growth())
        self.ops = {graph.producers[value] for value in self.members}
        self.outputs = self._used_outside(self.members)
        self._take_producers()

    def reduced_indices(self, op: ir.Operation, kept: Indices) -> Indices | None:
        """Return the indices of the operand of a reduction that goes over the inner loops."""
        dims, axes = op.operands[0].type.dims, sorted(op.attributes["dimensions"])
        if op.operands[0].type.size != op.results[0].type.size * size_of(self.anchor.inner):
            return None
        reduced = unflattened(Index.along(*self.anchor.inner), [dims[axis] for axis in axes])
        sources = iter(kept), iter(reduced or ())
        return reduced and tuple(next(sources[axis in axes]) for axis in range(len(dims)))

    def is_inside(self, value: ir.Value) -> bool:
        users = self.graph.users_past_views(value)
        return all(user in self.ops or (user and self._is_absorbed_pad(user)) for user in users)

    def _is_absorbed_pad(self, op: ir.Operation) -> bool:
        return any(self.behind_padding(x) is not x and self.is_inside(x) for x in op.results)

    # After the anchor

    def _growth(self) -> list[Members]:
        """Return ever larger sets of members. Each adds a user, with what that needs."""
        graph, steps = self.graph, [self.members]
        seen: dict[tuple[int, ...], list[Indices]] = collections.defaultdict(list)
        pending: list[tuple[int, int, ir.Operation]] = []
        visited, count = set(), itertools.count()

        def reach(value: ir.Value, indices: Indices | None) -> None:
            if indices is not None and indices not in seen[value.type.dims]:
                seen[value.type.dims].append(indices)
            for user in graph.users[value]:
                if user and user not in visited and self._is_local(user):
                    visited.add(user)
                    heapq.heappush(pending, (graph.position[user], next(count), user))

        if self.anchor.takes_rows:
            self._note_rows(seen)
        for result in self.anchor.op.results:
            reach(result, self.anchor.indices)
        while pending:
            op = heapq.heappop(pending)[-1]
            if op.name in VIEWS:
                moved = (in_result(op, updated(own)) for own in seen[op.operands[0].type.dims])
                reach(op.results[0], next(filter(self._keeps_order, moved), None))
            elif len(op.results) == 1 and op.results[0] not in steps[-1]:
                for indices in list(seen[op.results[0].type.dims]):
                    if self._admit(op.results[0], indices, members := dict(steps[-1])):
                        for value in [value for value in members if value not in steps[-1]]:
                            reach(value, members[value])
                        steps.append(members)
                        break
        return steps

    def _note_rows(self, seen: Mapping[tuple[int, ...], list[Indices]]) -> None:
        """A later op may have the shape of the anchor's operand, or of what that is a view of."""
        value, indices = self.anchor.operands[0][:2]
        seen[value.type.dims].append(indices)
        while (op := self.graph.producers.get(value)) and op.name in VIEWS:
            if (inner := in_operand(op, indices)) is None:
                return
            value, indices = op.operands[0], inner
            seen[value.type.dims].append(indices)

    def _is_local(self, op: ir.Operation) -> bool:
        return self.graph.region[op] is self.graph.region[self.anchor.op]

    def _keeps_order(self, indices: Indices | None) -> bool:
        """Whether an array of that shape can still be stored in the order of the outer loops."""
        if indices is None or self.anchor.takes_rows:
            return indices is not None
        order = pieces_of(self.anchor.outer)
        for index in updated(indices):
            strides = [abs(index.stride(axis)) for axis in order if index.stride(axis)]
            if strides != sorted(strides, reverse=True):
                return False
        return True

    def _admit(self, value: ir.Value, indices: Indices, members: Members) -> bool:
        """Whether the kernel can have that element of `value`. Add what it takes to `members`."""
        if self.graph.latest(value) < self._position and value not in self._fused_with_anchor:
            return True
        if value in members:
            return updated(members[value]) == updated(indices)
        op = self.graph.producers[value]
        if op.name in VIEWS:
            inner = in_operand(op, updated(indices))
            return inner is not None and self._admit(op.operands[0], inner, members)
        if (
            len(members) == MAX_OPS
            or op in self.graph.claimed
            or not self._is_whole(value, indices)
        ):
            return False
        members[value] = indices
        if label_of(op):
            return all(self._admit(x, indices[: x.type.rank], members) for x in op.operands)
        is_row = self.anchor.takes_rows and value.type.size == size_of(self.anchor.outer)
        if not is_row or op.name != "stablehlo.reduce" or not commutative_reducer(op):
            return False
        inner = self.reduced_indices(op, indices)
        x, start = op.operands
        return bool(inner and self._admit(x, inner, members) and self._admit(start, (), members))

    def _is_whole(self, value: ir.Value, indices: Indices) -> bool:
        """Whether the loops meet each element of `value` once, so that the kernel can store it."""
        anchor, indices = self.anchor, updated(indices)
        if (value.type.dims, indices) == (anchor.op.results[0].type.dims, updated(anchor.indices)):
            return True
        axes = {axis for index in indices for axis in index.axes}
        outer, inner = set(pieces_of(anchor.outer)), pieces_of(anchor.inner)
        is_covered = axes == outer or (anchor.takes_rows and axes == outer.union(inner))
        return is_covered and value.type.size == size_of(axes)

    def _best_of(self, steps: list[Members]) -> Members:
        """Take the most ops that do not make the kernel store more large arrays than it must."""
        largest = max(value.type.size for value in steps[-1])
        reductions = [sum(bool(self.graph.producers[x].regions) for x in own) for own in steps]

        def cost(step: int) -> tuple[int, int]:
            outputs = self._used_outside(steps[step])
            wasted = sum(map(self._is_needless, outputs))
            stored = max(1, sum(value.type.size == largest for value in outputs))
            return wasted, stored - reductions[step]  # one that is left out reads an array again

        return steps[min(reversed(range(len(steps))), key=cost)]

    def _is_needless(self, output: ir.Value) -> bool:
        """Whether `output` is a large array that XLA could compute inside each of its users."""
        if bytes_of(output) <= MAX_EXTRA_BYTES or output.type.size <= size_of(self.anchor.outer):
            return False
        users = self.graph.users_past_views(output)
        return all(
            op and (op.name in FUSED_BY_XLA or op.name == "stablehlo.reduce") for op in users
        )

    def _used_outside(self, members: Collection[ir.Value]) -> list[ir.Value]:
        ops = {self.graph.producers[value] for value in members}
        return [x for x in members if not ops.issuperset(self.graph.users_past_views(x))]

    # Before it

    def _take_producers(self) -> None:
        """Visit them from last to first, so that all the users of each have been decided."""
        graph = self.graph
        demands: dict[ir.Operation, int] = {}

        def want(values: Iterable[ir.Value], count: int) -> None:
            for value in values:
                if (op := graph.producers.get(graph.behind_views(value))) and op not in self.ops:
                    demands[op] = max(demands.get(op, 0), count)

        for operand in self.anchor.operands:
            want([self.behind_padding(operand.value)], operand.value.type.size * operand.uses)
        for op in self.ops - {self.anchor.op}:
            want(op.operands, max(value.type.size for value in op.operands))
        limit = len(self.ops) + MAX_OPS
        while demands and len(self.ops) < limit:
            demand = demands.pop(op := max(demands, key=graph.position.__getitem__))
            if self._should_take(op, demand):
                self.ops.add(op)
                want(
                    op.operands,
                    demand * max(1, op.operands[0].type.size // op.results[0].type.size),
                )

    def behind_padding(self, value: ir.Value) -> ir.Value:
        """Return what an operand is made from by a ``pad`` that the anchor's window can do."""
        op = self.graph.producers.get(value)
        fills = [x.fill for x in self.anchor.operands if x.value is value and _is_plain_window(x)]
        if not op or op.name != "stablehlo.pad" or not fills or not op.operands[0].type.size:
            return value
        edges = (*op.attributes["edge_padding_low"], *op.attributes["edge_padding_high"])
        number = self.graph.number(op.operands[1])
        is_alike = number is not None and number.tobytes() == type(number)(fills[0]).tobytes()
        return op.operands[0] if is_alike and min(edges) >= 0 else value

    def _should_take(self, op: ir.Operation, demand: int) -> bool:
        graph, result = self.graph, op.results[0]
        if not label_of(op) and op not in graph.inner_reductions:
            return False
        is_widened = graph.shrinks_if_recomputed(result) and not graph.is_virtual(result)
        if result.type.size * MAX_REPEATS < demand and not is_widened:
            return False
        if result in graph.fixed and not graph.shrinks_if_recomputed(result):
            return False  # a model computes it once
        return graph.may_recompute(result) or (self._is_local(op) and self.is_inside(result))


def _is_plain_window(operand: Operand) -> bool:
    return operand.dilations is not None and set(operand.dilations) == {1}
