"""Reductions, as the loops of a row kernel."""

from xlacore import ir, passes
from xlacore_cpu._kernels.fusion import (
    Anchor,
    Graph,
    Operand,
    commutative_reducer,
    is_reduced_product,
    reduction,
    with_start,
)
from xlacore_cpu._kernels.llvm import S32, Target, is_float
from xlacore_cpu._kernels.loops import (
    Axis,
    Index,
    Node,
    Reducer,
    can_hold,
    identity_of,
)
from xlacore_cpu._kernels.rows import put_rows

MIN_ELEMENTS = 2**14
"""With fewer, a kernel saves too little to be worth compiling."""


@passes.rewrites("reduce")
def combine_single_terms(op: ir.Operation, emit: passes.Rewriter) -> ir.Value | None:
    """Make a reduction over axes of size 1, as in a gradient, an op that a kernel can take in."""
    type, label = op.results[0].type, commutative_reducer(op)
    if not label or op.operands[0].type.size != type.size:
        return None
    x, start = op.operands
    return emit(label, emit.broadcast(start, type.dims), emit.reshape(x, type.dims))


def put_reduction(graph: Graph, op: ir.Operation, target: Target) -> None:
    x, result = op.operands[0], op.results[0]
    is_small = x.type.size * graph.repeats(op) < MIN_ELEMENTS
    if is_small or x.type.size < 2 * result.type.size or op in graph.inner_reductions:
        return
    if is_reduced_product(graph, x):
        return
    if label := commutative_reducer(op):
        put_rows(graph, "rows", lambda: _reduction(op, label), target)
    elif extreme := _arg_extreme(graph, op):
        put_rows(graph, "rows", lambda: _arg_reduction(op, extreme), target)


def _loops(op: ir.Operation) -> tuple[list[Axis], list[Axis], Operand]:
    x, reduced = op.operands[0], op.attributes["dimensions"]
    axes = [Axis(size) for size in x.type.dims]
    outer = [axis for d, axis in enumerate(axes) if d not in reduced]
    inner = [axis for d, axis in enumerate(axes) if d in reduced]
    return outer, inner, Operand(x, tuple(map(Index.along, axes)))


def _reduction(op: ir.Operation, label: str) -> Anchor:
    outer, inner, x = _loops(op)

    def define(x: Node, start: Node) -> list[Node]:
        return [with_start(reduction(Reducer(label), [x], inner), label, start)]

    operands = x, Operand(op.operands[1], ())
    return Anchor(op, tuple(map(Index.along, outer)), outer, inner, operands, define, True)


def _arg_reduction(op: ir.Operation, label: str) -> Anchor:
    outer, inner, x = _loops(op)

    def define(x: Node) -> list[Node]:
        best = reduction(Reducer(label, finds_place=True), [x], inner)
        place = Node("place", S32, (best,))
        return [best.converted(x.dtype), place.converted(op.results[1].type.dtype)]

    return Anchor(op, tuple(map(Index.along, outer)), outer, inner, [x], define, True)


def _arg_extreme(graph: Graph, op: ir.Operation) -> str | None:
    """Say which extreme `op` looks for, if it gives the first NaN or else the first extreme."""
    if len(op.results) != 2 or len(axes := op.attributes["dimensions"]) != 1:
        return None
    x, places, *starts = op.operands
    dtypes = [value.type.dtype for value in op.results]
    if dtypes != [x.type.dtype, places.type.dtype] or not can_hold(x.type):
        return None
    if x.type.dims[axes[0]] >= 2**31 or places.type.element.name not in (
        "s32",
        "s64",
        "u32",
        "u64",
    ):
        return None
    if not (reducer := passes.arg_reducer(op.regions[0])) or not _counts_along(
        graph, places, axes[0]
    ):
        return None
    needs_sign = bool(graph.users[op.results[0]]) and not reducer.keeps_first_zero
    if is_float(x.type.dtype) and (needs_sign or not reducer.prefers_nan):
        return None
    label = reducer.extreme.removeprefix("stablehlo.")
    return label if list(map(graph.number, starts)) == [identity_of(label, dtypes[0]), 0] else None


def _counts_along(graph: Graph, places: ir.Value, axis: int) -> bool:
    """Whether `places` is an iota along `axis`, or a broadcast of one."""
    op = graph.producers.get(places)
    if op and op.name == "stablehlo.broadcast_in_dim":
        (source,), axes = op.operands, op.attributes["broadcast_dimensions"]
        is_kept = axis in axes and source.type.dims[axes.index(axis)] == places.type.dims[axis]
        return is_kept and _counts_along(graph, source, axes.index(axis))
    return bool(op and op.name == "stablehlo.iota" and op.attributes["iota_dimension"] == axis)
