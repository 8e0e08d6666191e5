"""Turning the ops of a group into nodes."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from xlacore import ir
from xlacore_cpu._kernels.fusion._anchor import Operand
from xlacore_cpu._kernels.fusion._graph import commutative_reducer
from xlacore_cpu._kernels.fusion._group import Group
from xlacore_cpu._kernels.llvm import DType, is_float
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
    in_register,
    label_of,
    size_of,
    updated,
)

MAX_READS = 600
"""Shifted slices and short sums multiply the nodes. From here on, XLA computes the producers."""
MIN_TERMS_FOR_KEYS = 8

_EXTREMES = Reducer("maximum"), Reducer("minimum")
_MAXIMA = ("at_least", "from_maximum_key", "maximum", "to_maximum_key")


def constant(number: float, dtype: DType) -> Node:
    return Node("constant", dtype, data=np.array(number).astype(dtype).tobytes())


def reduction(reducer: Reducer, terms: Sequence[Node], axes: Sequence[Axis]) -> Node:
    """Narrow floats are combined as f32, and rounded once."""
    dtype = in_register(terms[0].dtype)
    operands = tuple(x.converted(in_register(x.dtype)) for x in terms)
    if reducer in _EXTREMES and is_float(dtype) and size_of(axes) >= MIN_TERMS_FOR_KEYS:
        keys = Node(f"to_{reducer.label}_key", np.dtype(f"i{dtype.itemsize}"), operands)
        return Node(f"from_{reducer.label}_key", dtype, (reduction(reducer, [keys], axes),))
    return Node("reduce", dtype, operands, Index.along(*axes), reducer)


def with_start(total: Node, label: str, start: Node) -> Node:
    """Return the result of a ``reduce`` op, which takes in its initial value too."""
    return _elementwise(label, total.dtype, total, start.converted(total.dtype)).converted(
        start.dtype
    )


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
            return _elementwise(label, dtype, *operands)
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
            total = functools.reduce(functools.partial(_elementwise, label, x.type.dtype), terms)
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


def _elementwise(label: str, dtype: DType, *operands: Node) -> Node:
    """Return the node of an op, or of a cheaper one that gives the same bits."""
    if label == "clamp":
        low, x, high = operands
        return _elementwise("minimum", dtype, _elementwise("maximum", dtype, x, low), high)
    if label in ("maximum", "minimum") and is_float(dtype):
        for x, limit in (operands, operands[::-1]):
            if (number := _number(limit)) is not None and repr(number) not in ("nan", "-0.0"):
                return Node("at_least" if label == "maximum" else "at_most", dtype, (x, limit))
    if label == "power" and _number(operands[1]) == 2:
        return Node("square", dtype, operands[:1])
    if label == "exponential" and operands[0].op == "subtract":  # as in a softmax
        if _is_at_most(*operands[0].operands):
            return Node("exponential_of_nonpositive", dtype, operands)
    return Node(label, dtype, operands)


def _is_at_most(x: Node, bound: Node) -> bool:
    """Whether `bound` is a maximum that `x` takes part in."""
    is_exact = bound.op == "convert" and is_float(bound.dtype) and np.can_cast(x.dtype, bound.dtype)
    is_maximum = bound.op in _MAXIMA or (bound.op == "reduce" and bound.data == _EXTREMES[0])
    return bound is x or (
        (is_exact or is_maximum) and any(_is_at_most(x, y) for y in bound.operands)
    )


def _number(node: Node) -> float | None:
    if node.op == "convert" and node.dtype.itemsize > node.operands[0].dtype.itemsize:
        node = node.operands[0]
    return float(np.frombuffer(node.data, node.dtype)[0]) if node.op == "constant" else None
