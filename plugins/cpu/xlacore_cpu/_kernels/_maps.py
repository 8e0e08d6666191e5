"""Elementary functions that no other kernel has taken in, as the loops of a row kernel."""

from xlacore import ir
from xlacore_cpu._kernels.fusion import (
    Anchor,
    Graph,
    Group,
    Operand,
    Reader,
    is_large,
    replaces_fusions,
)
from xlacore_cpu._kernels.llvm import Target
from xlacore_cpu._kernels.loops import Axis, Index, Node, label_of, pieces_of, rebuilt
from xlacore_cpu._kernels.rows import put_rows

MIN_POWERS = 2**14
MIN_ELEMENTS = 2**16

_READ_IN_PART = ("stablehlo.dynamic_slice", "stablehlo.gather", "stablehlo.slice")


def put_power(graph: Graph, op: ir.Operation, target: Target) -> None:
    """XLA calls the C library for each element, unless it knows the exponent."""
    is_known = graph.number(op.operands[1]) in (-1, -0.5, 0, 0.5, 1, 2, 3)
    if not is_known and _suits_a_kernel(graph, op, MIN_POWERS, not is_large(op.results[0])):
        put_rows(graph, "rows", lambda: _describe(op), target)


def put_function(graph: Graph, op: ir.Operation, target: Target) -> None:
    """XLA's own ``exp`` and ``log`` are vectorised, but need more ops to keep subnormal numbers."""
    if _suits_a_kernel(graph, op, MIN_ELEMENTS, may_store_more=False):
        put_rows(graph, "rows", lambda: _describe(op), target)


def _suits_a_kernel(graph: Graph, op: ir.Operation, least: int, may_store_more: bool) -> bool:
    """Every element of `op` must be computed in every call."""
    (result,) = op.results
    if result.type.size < least or not label_of(op) or result in graph.fixed:
        return False
    if op in graph.declined and not may_store_more:
        return False
    group = Group(graph, anchor := _describe(op))
    (node,) = rebuilt(Reader(group).results)
    if not node.axes.issuperset(pieces_of(anchor.outer)):
        return False
    users = (user for x in group.outputs for user in graph.users[x])
    is_read_in_part = all(user and user.name in _READ_IN_PART for user in users)
    if is_read_in_part or not (may_store_more or replaces_fusions(group)):
        graph.declined.update(group.ops)  # or a long chain would be weighed again for each link
        return False
    return True


def _describe(op: ir.Operation) -> Anchor:
    axes = [Axis(size) for size in op.results[0].type.dims]
    indices, label = tuple(map(Index.along, axes)), op.name.removeprefix("stablehlo.")
    operands = [Operand(x, indices) for x in op.operands]
    return Anchor(op, indices, axes, [], operands, lambda *x: [Node(label, x[0].dtype, x)])
