"""Elementary functions that no other kernel has taken in, as the loops of a row kernel."""

from xlacore import ir
from xlacore_cpu._kernels.fusion import Anchor, Graph, Group, Operand, Reader, replaces_fusions
from xlacore_cpu._kernels.llvm import Target
from xlacore_cpu._kernels.loops import Axis, Index, Node, label_of, pieces_of, rebuilt
from xlacore_cpu._kernels.rows import put_rows

MIN_POWERS = 2**14
MIN_ELEMENTS = 2**16


def put_power(graph: Graph, op: ir.Operation, target: Target) -> None:
    """XLA calls the C library for each element, unless it knows the exponent."""
    if _is_wanted(graph, op, MIN_POWERS):
        if graph.number(op.operands[1]) not in (-1, -0.5, 0, 0.5, 1, 2, 3):
            put_rows(graph, "rows", lambda: _describe(op), target)


def put_function(graph: Graph, op: ir.Operation, target: Target) -> None:
    """XLA's own ``exp`` and ``log`` are vectorised, but need more ops to keep subnormal numbers."""
    if not _is_wanted(graph, op, MIN_ELEMENTS):
        return
    group = Group(graph, anchor := _describe(op))
    (result,) = rebuilt((reader := Reader(group)).results)
    is_of_a_broadcast = any(axis not in result.axes for axis in pieces_of(anchor.outer))
    if not is_of_a_broadcast and replaces_fusions(group, reader):
        put_rows(graph, "rows", lambda: _describe(op), target)


def _is_wanted(graph: Graph, op: ir.Operation, least: int) -> bool:
    """A model computes a function of its weights only once."""
    (result,) = op.results
    return result.type.size >= least and bool(label_of(op)) and result not in graph.fixed


def _describe(op: ir.Operation) -> Anchor:
    axes = [Axis(size) for size in op.results[0].type.dims]
    indices, label = tuple(map(Index.along, axes)), op.name.removeprefix("stablehlo.")
    operands = [Operand(x, indices) for x in op.operands]
    return Anchor(op, indices, axes, [], operands, lambda *x: [Node(label, x[0].dtype, x)])
