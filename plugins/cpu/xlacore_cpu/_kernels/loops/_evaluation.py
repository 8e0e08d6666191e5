"""Writing the code for a node at a position."""

import functools
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from xlacore import ir
from xlacore_cpu._kernels.llvm import S32, S64, Code, Pointer, Scalar, Var, interleaved
from xlacore_cpu._kernels.loops._elementwise import APPROXIMATE, apply, in_register
from xlacore_cpu._kernels.loops._indices import Axis, Index
from xlacore_cpu._kernels.loops._nodes import Node, walk

_NOT_ELEMENTWISE = ("place", "reduce", "scan", "window")


class Point(NamedTuple):
    """A position in the loops, or with an `axis` its neighbours along that, one in each lane."""

    at: Mapping[Axis, Scalar]
    axis: Axis | None = None
    lanes: int = 1
    elements: int = 1
    """How many of the lanes are within the arrays."""

    def moved(self, to: Mapping[Axis, Scalar]) -> "Point":
        return self._replace(at={**self.at, **to})


class View(NamedTuple):
    """An array in memory, and which of its elements belongs to each position."""

    pointer: Pointer
    place: Index

    def address(self, at: Mapping[Axis, Scalar]) -> Pointer:
        pointer = self.pointer + self.place.offset
        for axis, stride in self.place.terms:
            pointer += at.get(axis, 0) * stride
        return pointer

    def load(self, point: Point) -> Var:
        pointer, stride = self.address(point.at), self.place.stride(point.axis)
        x = pointer.load(point.lanes, point.elements, stride) if stride else pointer.load()
        return x.astype(in_register(x.dtype))

    def store(self, x: Var, point: Point) -> None:
        if stride := self.place.stride(point.axis):
            self.address(point.at).store(x.spread(point.lanes), point.elements, stride)
        else:
            self.address(point.at).store(x)


class Evaluator:
    """Gives the value of a node, as a scalar if it is the same in all lanes."""

    def __init__(self, code: Code, arrays: Iterable[ir.Value]) -> None:
        """`arrays` are the kernel's operands and then its results."""
        self.code = code
        self.pointers = {x: code.array(number, x.type.dtype) for number, x in enumerate(arrays)}
        self.views: dict[Node, View] = {}
        """The nodes that the kernel has put in its scratch memory, to be read from there."""

    def __call__(self, node: Node, point: Point) -> Var:
        known: Var | None = self.code.text.known.get(key := self._key(node, point))
        if known is None:
            known = self.code.text.known[key] = self._compute(node, point)
        return known

    def define(self, node: Node, point: Point, value: Var) -> None:
        """Give the value of a node that takes a loop of its own, such as a reduction."""
        if value.lanes > 1 and point.axis not in node.axes:  # as of an array that is a broadcast
            value = value.shuffle([0])
        self.code.text.known[self._key(node, point)] = value

    def view(self, node: Node) -> View:
        return self.views.get(node) or View(self.pointers[node.data], node.index)

    def store(self, stores: Sequence[Node], points: Sequence[Point]) -> None:
        # All loads come first, since LLVM cannot tell that no store changes what they read.
        self.interleave([own.operands[0] for own in stores], points)
        values = [(own, self(own.operands[0], point), point) for point in points for own in stores]
        for store, value, point in values:
            self.view(store).store(value, point)

    def interleave(self, nodes: Iterable[Node], points: Sequence[Point]) -> None:
        """Compute now each elementary function in `nodes`, for several points at a time."""

        def is_at_hand(node: Node) -> bool:
            return node in self.views or node.op in _NOT_ELEMENTWISE

        for node in walk(nodes, is_at_hand) if points[0].lanes > 1 else ():
            if node.op in APPROXIMATE and not is_at_hand(node) and points[0].axis in node.axes:
                keyed = {self._key(node, point): point for point in points}
                new = [point for key, point in keyed.items() if key not in self.code.text.known]
                operands = ([self(x, own).spread(own.lanes) for own in new] for x in node.operands)
                function = functools.partial(apply, node.op, node.dtype)
                values = interleaved(function, self.code.target.interleaving, *operands)
                for point, value in zip(new, values, strict=True):
                    self.define(node, point, value)

    def hoist(self, nodes: Iterable[Node], point: Point, loops: Set[Axis]) -> None:
        """Compute now whatever part of `nodes` stays the same along `loops`."""
        pending, seen = list(nodes), set()
        for node in pending:
            if node.axes.isdisjoint(loops):
                self(node, point)
            elif node not in seen and node not in self.views:
                seen.add(node)
                pending += node.operands

    def iota(self, index: Index, point: Point) -> Var:
        """Return `index` in each lane, as an s32 if it fits."""
        dtype = S32 if index.bounds()[1] < 2**31 else S64
        first = self.code.var(index.at(point.at)).astype(dtype)
        if stride := index.stride(point.axis):
            return first + self.code.vector(range(0, stride * point.lanes, stride), dtype)
        return first

    def _key(self, node: Node, point: Point) -> Any:
        lanes = point[1:] if point.axis in node.axes else None
        return node, lanes, *(point.at.get(axis, 0) for axis in node.axes)

    def _compute(self, node: Node, point: Point) -> Var:
        if node.op == "load" or node in self.views:
            return self.view(node).load(point)
        if node.op == "constant":
            number = np.frombuffer(node.data, node.dtype)[0]
            return self.code.constant(number, in_register(node.dtype))
        if node.op == "iota":
            return apply("convert", node.dtype, self.iota(node.index, point))
        operands = [self(operand, point) for operand in node.operands]
        if node.op == "convert" and node.operands[0].dtype.itemsize == 1 < node.dtype.itemsize:
            return operands[0].astype(in_register(node.dtype))  # every float holds a byte exactly
        return apply(node.op, node.dtype, *operands)
