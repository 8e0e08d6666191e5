"""Putting a row kernel in place of an anchor and its neighbours."""

import dataclasses
import math
from collections.abc import Callable, Sequence

from xlacore import ir
from xlacore.pjrt import MachineKernel
from xlacore_cpu._kernels.fusion import (
    Anchor,
    Graph,
    Group,
    Operand,
    Output,
    Reader,
    arrays_read,
    put_in,
    reduction,
    stores_more_than_xla,
)
from xlacore_cpu._kernels.llvm import S32, Target
from xlacore_cpu._kernels.loops import (
    Axis,
    Index,
    Indices,
    Node,
    Sizes,
    box_counts,
    flattened,
    in_memory_order,
    memory_index,
    merge_axes,
    pieces_of,
    rebuilt,
    replaced,
    walk,
)
from xlacore_cpu._kernels.rows._loops import is_ordered, vector_choices
from xlacore_cpu._kernels.rows._schedule import Schedule
from xlacore_cpu._kernels.rows._sweeps import SweepWriter
from xlacore_cpu._kernels.rows._writer import Writer

MIN_LANES_IN_USE = 1.5
"""With less gain over scalar code, XLA's own may be faster."""
COST_OF_A_TAP = 2
"""XLA's code for a window takes at least so many times as long as plain scalar code."""
MAX_BYTES_OF_PARTS = 2**23
"""Of the partial results between two steps, which XLA would not store."""

_WINDOWED = ("stablehlo.convolution", "stablehlo.reduce_window", "stablehlo.select_and_scatter")

Result = tuple[Node, ir.TensorType, Indices]


def put_rows(graph: Graph, name: str, describe: Callable[[], Anchor], target: Target) -> None:
    """`describe` gives the anchor with new axes each time, since planning changes them."""
    group = Group(graph, describe())
    if not (planned := _plan(group, Reader(group), target)):
        return
    schedule, outputs = planned
    gain = schedule.lanes_in_use * (COST_OF_A_TAP if group.anchor.op.name in _WINDOWED else 1)
    if gain < MIN_LANES_IN_USE:
        return
    if schedule.should_split() and _put_in_two_steps(graph, name, describe, target):
        return
    if schedule.copies_mostly_gaps(box := schedule.task_box(splits=False)):
        box = schedule.box_of_many_windows()
    if not schedule.copies_mostly_gaps(box):
        _put(group, name, schedule, outputs, box)


def _write(
    name: str, schedule: Schedule, box: Sizes, operands: Sequence[ir.Value]
) -> MachineKernel:
    writer = SweepWriter if schedule.swept else Writer
    return writer(schedule, box, operands).kernel(name)


def _put(
    group: Group, name: str, schedule: Schedule, outputs: Sequence[Output], box: Sizes
) -> None:
    operands = arrays_read(schedule.stores)
    kernel = _write(name, schedule, box, operands)
    put_in(group, ir.Emitter(group.anchor.op.location), kernel, operands, outputs)


def _plan(
    group: Group, reader: Reader, target: Target, results: Sequence[Result] = ()
) -> tuple[Schedule, list[Output]] | None:
    anchor, members = group.anchor, group.members
    results = results or [(reader.read(x, members[x]), x.type, members[x]) for x in group.outputs]
    nodes = rebuilt([node for node, *_ in results])
    operands = arrays_read(nodes)
    is_fused_by_xla = anchor.op.name not in ("stablehlo.convolution", "stablehlo.dot_general")
    if not nodes or (is_fused_by_xla and stores_more_than_xla(group, operands)):
        return None
    memory = memory_index(*nodes)
    is_map = anchor.op.name in ir.ELEMENTWISE_OP_NAMES
    if is_map and not all(map(memory.stride, pieces_of(anchor.outer))):  # its result is the largest
        memory = flattened(results[0][2], results[0][1].dims).updated()
    outer, inner = (in_memory_order(axes, memory) for axes in (anchor.outer, anchor.inner))
    inner = pieces_of(anchor.inner) if is_ordered(walk(nodes)) else inner
    if not vector_choices(outer, inner, walk(nodes), anchor.limits):
        return None
    loops = in_memory_order([*outer, *inner], memory)
    loops.sort(key=lambda axis: bool(memory.stride(axis)))
    outputs = []
    for node, (_, type, indices) in zip(nodes, results, strict=True):
        is_usual = abs(flattened(indices, type.dims).stride(loops[-1])) <= 1
        outputs.append(Output.of(node, type, indices, () if is_usual else loops))
    stores = merge_axes([output.store for output in outputs], outer, inner)
    outer, inner = pieces_of(outer), pieces_of(inner)
    return Schedule(target, outer, inner, stores, memory.updated(), anchor.limits), outputs


def _put_in_two_steps(
    graph: Graph, name: str, describe: Callable[[], Anchor], target: Target
) -> bool:
    """Let each thread reduce a part of every row, and a second kernel combine the parts."""
    group = Group(graph, describe(), grows=False)
    reader, anchor = Reader(group), group.anchor
    total = next(node for node in walk(reader.results) if node.op == "reduce")
    wanted = [total, *([Node("place", S32, (total,))] if total.data.finds_place else [])]
    type = anchor.op.results[0].type
    if not (planned := _plan(group, reader, target, [(x, type, anchor.indices) for x in wanted])):
        return False
    schedule, outputs = planned
    box, operands = schedule.task_box(splits=True), arrays_read(schedule.stores)
    count = math.prod(n for a, n in box_counts(schedule.turns, box).items() if a in schedule.inner)
    types = [own.stored.type.with_dims((count, *own.stored.type.dims)) for own in outputs]
    is_large = sum(own.size * own.dtype.itemsize for own in types) > MAX_BYTES_OF_PARTS
    if count == 1 or is_large or schedule.copies_mostly_gaps(box):
        return False
    emit = ir.Emitter(anchor.op.location)
    called = _write(name, schedule, box, operands).call(emit, operands, types)
    parts = [output.restored(emit, x) for output, x in zip(outputs, called, strict=True)]
    graph.add(emit.operations, anchor.op, before=True)
    group = Group(graph, _combining(describe(), parts))
    if planned := _plan(group, Reader(group), target):
        _put(group, name, *planned, planned[0].task_box(splits=False))
    return planned is not None


def _combining(anchor: Anchor, parts: Sequence[ir.Value]) -> Anchor:
    """Return an anchor with the same results, whose reduction goes over `parts`."""
    axis, count = Axis(parts[0].type.dims[0], is_rigid=True), len(anchor.operands)

    def define(*operands: Node) -> Sequence[Node]:
        results = anchor.define(*operands[:count])
        total = next(node for node in walk(results) if node.op == "reduce")
        return replaced(results, {total: reduction(total.data, operands[count:], [axis])})

    given = [Operand(part, (Index.along(axis), *anchor.indices)) for part in parts]
    return dataclasses.replace(
        anchor, inner=[axis], operands=[*anchor.operands, *given], define=define, takes_rows=False
    )
