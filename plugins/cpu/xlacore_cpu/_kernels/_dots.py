"""Matrix products, as the loops of a product kernel or, with few rows, of a row kernel."""

import math

import numpy as np

from xlacore import ir
from xlacore_cpu._kernels.fusion import (
    Anchor,
    Graph,
    Group,
    Operand,
    Reader,
    is_reduced_product,
    reduction,
)
from xlacore_cpu._kernels.llvm import F32, F64, DType, Target, is_float
from xlacore_cpu._kernels.loops import (
    Axis,
    Index,
    Node,
    Reducer,
    can_hold,
    in_register,
    memory_index,
)
from xlacore_cpu._kernels.products import put_product
from xlacore_cpu._kernels.rows import put_rows

MIN_MATRIX = 2**15
"""In a product with few rows. A smaller one may be compiled with the loop around it."""
MIN_PRODUCTS = 2**19
MIN_TERMS = 8
MIN_BATCH = 32
MAX_TINY_SIDE = 16
MIN_TINY_PRODUCTS = 2**14
"""In a batch of tiny matrices, for each of which XLA would call a library."""
MAX_FEW_ROWS = 4
MIN_COLUMNS = 8
_BANDED_TERMS = range(16, 4097)
ROWS_FOR_A_COPY = 128
"""About so many rows or columns are multiplied by each copy that is made of the other operand."""


def sum_dtype(op: ir.Operation) -> DType | None:
    """Return the type in which a kernel multiplies and adds, if it can."""
    types = [value.type for value in op.operands + op.results]
    dtype = in_register(types[-1].dtype)
    if dtype not in (F32, F64) or not all(map(can_hold, types)) or op.attributes.get("algorithm"):
        return None
    for type in types[:-1]:  # XLA first converts an operand to the type of the result
        is_byte = type.dtype.itemsize == 1
        is_narrower = is_float(type.dtype) and type.dtype.itemsize < types[-1].dtype.itemsize
        if not (is_byte or is_narrower or type.dtype == types[-1].dtype):
            return None
    return dtype


def put_dot(graph: Graph, op: ir.Operation, target: Target) -> None:
    if (dtype := sum_dtype(op)) is None or is_reduced_product(graph, op.results[0]):
        return
    batch, rows, columns, terms = _sizes(op)
    is_tiny = batch >= MIN_BATCH and all(1 < n <= MAX_TINY_SIDE for n in (rows, columns, terms))
    if is_tiny and batch * rows * columns * terms >= MIN_TINY_PRODUCTS:
        put_rows(graph, "tiny_products", lambda: _describe(op, dtype, copies=False), target)
        return
    if terms < MIN_TERMS:
        return
    if batch * rows * columns * terms >= MIN_PRODUCTS and (anchor := _banded(graph, op, dtype)):
        if put_product(graph, "resize", anchor, target, is_banded=True):
            return
    if rows <= MAX_FEW_ROWS or columns < MIN_COLUMNS:
        if batch * terms * max(rows, columns) * graph.repeats(op) >= MIN_MATRIX:
            put_rows(graph, "few_rows", lambda: _describe(op, dtype, copies=False), target)
    elif batch * rows * columns * terms >= MIN_PRODUCTS:
        put_product(graph, "product", _describe(op, dtype, copies=True), target)


def _sizes(op: ir.Operation) -> tuple[int, int, int, int]:
    lhs, rhs = (value.type for value in op.operands)
    batch, terms = (
        math.prod(lhs.dims[axis] for axis in op.attributes[f"lhs_{role}_dimensions"])
        for role in ("batching", "contracting")
    )
    return batch, lhs.size // (batch * terms), rhs.size // (batch * terms), terms


def _describe(op: ir.Operation, dtype: DType, copies: bool) -> Anchor:
    facts, lhs = op.attributes, op.operands[0].type
    batch, terms = (
        [Axis(lhs.dims[axis]) for axis in facts[f"lhs_{role}_dimensions"]]
        for role in ("batching", "contracting")
    )
    outer, operands = list(batch), []
    _, rows, columns, _ = _sizes(op)
    for side, value, others in zip(("lhs", "rhs"), op.operands, (columns, rows), strict=True):
        named = facts[f"{side}_batching_dimensions"] + facts[f"{side}_contracting_dimensions"]
        shared = dict(zip(named, batch + terms, strict=True))
        axes = [shared.get(d) or Axis(size) for d, size in enumerate(value.type.dims)]
        outer += [axis for d, axis in enumerate(axes) if d not in shared]
        uses = max(1, others // ROWS_FOR_A_COPY) if copies else others
        operands.append(Operand(value, tuple(map(Index.along, axes)), uses))

    def define(*factors: Node) -> list[Node]:
        total = reduction(
            Reducer("add", multiplies=True), [x.converted(dtype) for x in factors], terms
        )
        return [total.converted(op.results[0].type.dtype)]

    return Anchor(op, tuple(map(Index.along, outer)), outer, terms, operands, define)


def _banded(graph: Graph, op: ir.Operation, dtype: DType) -> Anchor | None:
    """Describe a product with a matrix that may be mostly zeros, as that matrix's rows.

    The result is stored as the other operand is, with one axis resized.
    """
    batch, *counts, terms = _sizes(op)
    sides = [side for side, x in enumerate(op.operands) if _may_be_banded(graph, x)]
    if len(sides) != 1 or batch > 1 or terms not in _BANDED_TERMS:
        return None
    (side,), anchor = sides, _describe(op, dtype, copies=True)
    if counts[1 - side] < ROWS_FOR_A_COPY or len(anchor.inner) > 1:
        return None
    matrix, other = anchor.operands[side], anchor.operands[1 - side]
    (summed,), axes = anchor.inner, {axis for index in other.indices for axis in index.axes}
    emit = ir.Emitter(op.location)
    wide = emit.convert(matrix.value, dtype)
    graph.add(emit.operations, op, before=True)
    graph.stored.update(result for own in emit.operations for result in own.results)
    anchor.operands = Operand(wide, matrix.indices, counts[1 - side]), other._replace(uses=1)
    memory = memory_index(Reader(Group(graph, anchor, grows=False)).operands[1])

    def stride(axis: Axis) -> int:
        pieces = (axis if axis in axes else summed).pieces()
        return max((abs(memory.stride(piece)) for piece in pieces), default=0)

    anchor.outer = sorted(anchor.outer, key=stride, reverse=True)
    return anchor


def _may_be_banded(graph: Graph, x: ir.Value) -> bool:
    """Whether `x` is a matrix that depends on no argument, and is not known to be dense."""
    if x.type.rank != 2 or min(x.type.dims) == 1 or x not in graph.made_of_constants:
        return False
    data = graph.data(graph.behind_views(x))
    return data is None or bool(np.count_nonzero(data) <= data.size // 4)
