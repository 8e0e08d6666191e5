"""The results of a kernel, and its call."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xlacore import ir
from xlacore.pjrt import MachineKernel
from xlacore_cpu._kernels.fusion._graph import FUSED_BY_XLA, MIN_GROWTH, Graph, bytes_of
from xlacore_cpu._kernels.fusion._group import MAX_EXTRA_BYTES, Group
from xlacore_cpu._kernels.fusion._reading import Reader
from xlacore_cpu._kernels.loops import (
    Axis,
    Indices,
    Node,
    flattened,
    in_memory_order,
    label_of,
    pieces_of,
    rebuilt,
    updated,
    walk,
)

_FUSING = FUSED_BY_XLA | {"stablehlo.dynamic_update_slice", "stablehlo.reduce"}


class Output(NamedTuple):
    """A result, which is stored in the order that suits the kernel.

    The program gets a transposition of that. The next kernel reads through it at no cost, so that a
    network keeps one layout from end to end.
    """

    stored: ir.Value
    order: Sequence[int]
    """The dimensions of the result, in the order in which they are stored."""
    store: Node

    @staticmethod
    def of(node: Node, type: ir.TensorType, indices: Indices, loops: Sequence[Axis]) -> "Output":
        """Store in the order of `loops`, or with none in the usual one."""
        indices, ranks = updated(indices), {axis: i for i, axis in enumerate(pieces_of(loops))}
        last = [max((ranks.get(axis, -1) for axis in own.axes), default=-1) for own in indices]
        long = [d for d in range(type.rank) if type.dims[d] > 1]
        moved = dict(zip(long, sorted(long, key=last.__getitem__), strict=True))
        order = [moved.get(d, d) for d in range(type.rank)]
        stored = ir.Value(ir.TensorType(node.dtype, tuple(type.dims[d] for d in order)))
        index = flattened([indices[d] for d in order], stored.type.dims)
        return Output(stored, order, Node("store", node.dtype, (node,), index, stored))

    def restored(self, emit: ir.Emitter, result: ir.Value) -> ir.Value:
        """Return what the kernel gave in the usual order. Any further dimensions come first."""
        extra = result.type.rank - len(self.order)
        back = (extra + list(self.order).index(d) for d in range(len(self.order)))
        return emit.transpose(result, [*range(extra), *back])


def arrays_read(roots: Iterable[Node]) -> list[ir.Value]:
    return list(dict.fromkeys(node.data for node in walk(roots) if node.op == "load"))


def stores_more_than_xla(group: Group, operands: Sequence[ir.Value]) -> bool:
    """Whether the kernel would read or write a large array that XLA only reduces as it goes."""
    graph = group.graph
    links = [x for x in operands if graph.is_reduction(x)] + group.outputs
    if any(bytes_of(x) > MAX_EXTRA_BYTES and graph.is_only_reduced(x) for x in links):
        return True
    for value in operands:
        op = graph.producers.get(value)
        is_computed = op and (op.name in FUSED_BY_XLA or op in graph.inner_reductions)
        if not op or not is_computed or value in graph.fixed:
            continue
        if is_large(value) and (graph.is_virtual(value) or group.is_inside(value)):
            return True
        # YNNPACK has vector code for a sine inside a sum, where XLA calls the C library.
        is_whole = value.type.size >= group.anchor.op.operands[0].type.size
        is_dear = op.name in ir.ELEMENTWISE_OP_NAMES and (
            graph.is_virtual(value) or not label_of(op)
        )
        if is_whole and is_dear and graph.is_only_reduced(value):
            return True
    return False


def is_large(value: ir.Value) -> bool:
    return bytes_of(value) > 2 * MAX_EXTRA_BYTES


def is_reduced_product(graph: Graph, value: ir.Value) -> bool:
    """Whether `value` is a large product that YNNPACK reduces without storing it."""
    op, (user, *others) = graph.producers.get(value), graph.users[value] or [None]
    if not op or op.name != "stablehlo.dot_general" or not is_large(value) or others:
        return False
    return bool(user and user.name == "stablehlo.reduce" and graph.is_only_reduced(value))


def replaces_fusions(group: Group) -> bool:
    """Whether XLA too would store each large array that the kernel reads or writes."""
    graph, reader, (result,) = group.graph, Reader(group), group.anchor.op.results
    nodes = rebuilt([reader.read(x, group.members[x]) for x in group.outputs])
    loads = [node for node in walk(nodes) if node.op == "load"]
    loads = [node for node in loads if MIN_GROWTH * node.data.type.size > result.type.size]
    operands = [node.data for node in loads if node.data not in graph.fixed]
    if is_large(result) and not graph.arguments.issuperset(operands):
        return False  # XLA may write over such an operand, as over the state of a loop
    orders = (flattened(group.members[x], x.type.dims).updated() for x in group.outputs)
    for order, load in itertools.product(orders, loads):
        if in_memory_order(load.axes, load.index) != in_memory_order(load.axes, order):
            return False  # XLA would transpose what the kernel stored
    users = [user for x in group.outputs for user in graph.users[x] if user not in group.ops]
    reshapes = [user for user in users if user and user.name == "stablehlo.reshape"]
    users += (user for op in reshapes for user in graph.users[op.results[0]])
    neighbours = [*map(graph.producers.get, operands), *users]
    return not any(op and op.name in _FUSING for op in neighbours if op not in reshapes)


def put_in(
    group: Group,
    emit: ir.Emitter,
    kernel: MachineKernel,
    operands: Sequence[ir.Value],
    outputs: Sequence[Output],
) -> None:
    """Let a call of `kernel` give the outputs of `group`."""
    results = kernel.call(emit, operands, [output.stored.type for output in outputs])
    restored = [own.restored(emit, result) for own, result in zip(outputs, results, strict=True)]
    graph = group.graph
    graph.claimed.update(graph.producers[value] for value in group.members)
    graph.replace(emit, group.anchor.op, dict(zip(group.outputs, restored, strict=True)))
