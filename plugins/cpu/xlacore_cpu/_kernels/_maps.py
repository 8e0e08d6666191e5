"""Elementary functions that no other kernel has taken in, as the loops of a row kernel."""

from xlacore import ir
from xlacore_cpu._kernels.fusion import Anchor, Graph, Group, Operand, Reader, replaces_fusions
from xlacore_cpu._kernels.llvm import Target
from xlacore_cpu._kernels.loops import Axis, Index, Node, label_of, pieces_of, rebuilt
from xlacore_cpu._kernels.rows import put_rows

MIN_POWERS = 2**14
MIN_ELEMENTS = 2**16

_READ_IN_PART = ("stablehlo.dynamic_slice", "stablehlo.gather", "stablehlo.slice")


def put_power(graph: Graph, op: ir.Operation, target: Target) -> None:
    """XLA calls the C library for each element, unless it knows the exponent."""
    is_known = graph.number(op.operands[1]) in (-1, -0.5, 0, 0.5, 1, 2, 3)
    if not is_known and _group_for(graph, op, MIN_POWERS):
        put_rows(graph, "rows", lambda: _describe(op), target)


def put_function(graph: Graph, op: ir.Operation, target: Target) -> None:
    """XLA's own ``exp`` and ``log`` are vectorised, but need more ops to keep subnormal numbers."""
    if (group := _group_for(graph, op, MIN_ELEMENTS)) and replaces_fusions(group):
        put_rows(graph, "rows", lambda: _describe(op), target)


def _group_for(graph: Graph, op: ir.Operation, least: int) -> Group | None:
    """Return what a kernel would take in, if every element of `op` is computed in every call."""
    (result,) = op.results
    if result.type.size < least or not label_of(op) or result in graph.fixed:
        return None
    group = Group(graph, anchor := _describe(op))
    (node,) = rebuilt(Reader(group).results)
    users = (user for x in group.outputs for user in graph.users[x])
    is_read_in_part = all(user and user.name in _READ_IN_PART for user in users)
    return None if is_read_in_part or not node.axes.issuperset(pieces_of(anchor.outer)) else group


def _describe(op: ir.Operation) -> Anchor:
    axes = [Axis(size) for size in op.results[0].type.dims]
    indices, label = tuple(map(Index.along, axes)), op.name.removeprefix("stablehlo.")
    operands = [Operand(x, indices) for x in op.operands]
    return Anchor(op, indices, axes, [], operands, lambda *x: [Node(label, x[0].dtype, x)])
