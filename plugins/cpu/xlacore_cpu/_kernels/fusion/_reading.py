"""Turning the ops of a group into nodes."""

import functools
import itertools
from collections.abc import Sequence

from xlacore import ir
from xlacore_cpu._kernels.fusion._anchor import Operand
from xlacore_cpu._kernels.fusion._expressions import constant, elementwise, reduction, with_start
from xlacore_cpu._kernels.fusion._graph import commutative_reducer
from xlacore_cpu._kernels.fusion._group import Group
from xlacore_cpu._kernels.loops import (
    VIEWS,
    Axis,
    Index,
    Indices,
    Node,
    Reducer,
    Span,
    flattened,
    in_operand,
    label_of,
    updated,
)

MAX_READS = 600
"""Shifted slices and short sums multiply the nodes. From here on, XLA computes the producers."""


def is_stored(node: Node) -> bool:
    """Whether `node` is an array in memory, or one that is only converted as it is read."""
    return node.op == "load" or (node.op == "convert" and is_stored(node.operands[0]))


class Reader:
    def __init__(self, group: Group) -> None:
        self._group, self._graph = group, group.graph
        self._known: dict[tuple[ir.Value, Indices], Node] = {}

    @functools.cached_property
    def operands(self) -> list[Node]:
        """The nodes of the anchor's operands."""
        operands = self._group.anchor.operands
        return [self.read(*x[:2]) if x.dilations is None else self._window(x) for x in operands]

    @functools.cached_property
    def results(self) -> Sequence[Node]:
        return self._group.anchor.define(*self.operands)

    def read(self, value: ir.Value, indices: Indices) -> Node:
        key = value, updated(indices)
        if key not in self._known:
            self._known[key] = self._computed(*key) or self._loaded(*key)
        return self._known[key]

    def _loaded(self, value: ir.Value, indices: Indices) -> Node:
        index = flattened(indices, value.type.dims)
        return Node("load", value.type.dtype, index=index, data=self._behind_reshapes(value))

    def _behind_reshapes(self, value: ir.Value) -> ir.Value:
        while (op := self._graph.producers.get(value)) and op.name == "stablehlo.reshape":
            value = op.operands[0]
        return value

    def _is_computed(self, value: ir.Value) -> bool:
        op = self._graph.producers.get(value)
        if op is None or value in self._graph.stored:
            return False
        return op in self._group.ops or op.name in VIEWS or op.name == "stablehlo.iota"

    def _computed(self, value: ir.Value, indices: Indices) -> Node | None:
        group, dtype = self._group, value.type.dtype
        if (number := self._graph.number(value)) is not None:
            return Node("constant", dtype, data=number.tobytes())
        if not self._is_computed(self._behind_reshapes(value)):
            return None
        op = self._graph.producers[value]
        if op is group.anchor.op:
            return self.results[op.results.index(value)]
        if op.name == "stablehlo.iota":
            return Node("iota", dtype, index=indices[op.attributes["iota_dimension"]])
        if op.name in VIEWS:
            inner = in_operand(op, indices)
            return None if inner is None else self.read(op.operands[0], inner)
        if value not in group.members and len(self._known) > MAX_READS:
            return None
        if label := label_of(op):
            operands = (self.read(x, indices[: x.type.rank]) for x in op.operands)
            return elementwise(label, dtype, *operands)
        return self._reduced(op, indices)

    def _reduced(self, op: ir.Operation, kept: Indices) -> Node:
        (x, start), label = op.operands, commutative_reducer(op) or ""
        if op.results[0] in self._group.members:
            terms = [self.read(x, self._group.reduced_indices(op, kept) or ())]
            total = reduction(Reducer(label), terms, self._group.anchor.inner)
        else:
            others, axes = iter(kept), op.attributes["dimensions"]
            choices = [
                [Index(offset=i) for i in range(size)] if axis in axes else [next(others)]
                for axis, size in enumerate(x.type.dims)
            ]
            terms = [self.read(x, own) for own in itertools.product(*choices)]
            total = functools.reduce(functools.partial(elementwise, label, x.type.dtype), terms)
        return with_start(total, label, self.read(start, ()))

    def _window(self, operand: Operand) -> Node:
        value, indices, dilations = operand.value, operand.indices, operand.dilations or ()
        if (unpadded := self._group.behind_padding(value)) is not value:
            facts = self._graph.producers[value].attributes
            lows, dilations = facts["edge_padding_low"], [n + 1 for n in facts["interior_padding"]]
            value, indices = unpadded, tuple(i + -low for i, low in zip(indices, lows, strict=True))
        axes = [Axis(size, is_rigid=True) for size in value.type.dims]
        spans = tuple(map(Span, axes, indices, dilations))
        if all(span.is_inside for span in spans) and is_stored(direct := self.read(value, indices)):
            return direct
        source = self.read(value, tuple(map(Index.along, axes)))
        return Node(
            "window", source.dtype, (source, constant(operand.fill, source.dtype)), spans=spans
        )
