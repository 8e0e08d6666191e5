"""The bodies of ``while`` loops, where a small waste is repeated many times."""

from collections.abc import Collection, Sequence

from xlacore.ir import Emitter, Module, Operation, Region, Value, has_effect
from xlacore.passes._analysis import WIDE_FLOATS, trip_count
from xlacore.passes._decompose import sum_of_rows
from xlacore.passes._engine import Replacement, Rewriter, rewrites
from xlacore.passes._xla._fusion import compute_once

MAX_OPS = 200
MIN_STEPS = 4
MIN_GRID_ELEMENTS = 4096
MAX_ROLLS = 4  # with more, XLA fuses the two steps into one slow loop
MAX_PRODUCTS = 4
_SIDES = range(12, 33)
_VECTOR_BYTES = 32
"""XLA's own product is the faster with other sides, or if a row is not whole vectors."""

Factors = tuple[Value, Value, int]
"""A vector, a matrix from outside the loop, and the axis of the matrix that is contracted."""


@rewrites("while")
def unroll_loops(op: Operation, emit: Rewriter) -> Replacement:
    """Unroll a stencil loop by two, so that it swaps two grids where XLA would copy one."""
    condition, body = op.regions
    if len(body.operations) > MAX_OPS or not _is_stencil(body) or has_effect(op):
        return None
    count = trip_count(op, emit.producer)
    if count is None or count < MIN_STEPS:
        return None

    def two_steps(inner: Rewriter, *state: Value) -> Sequence[Value]:
        # Without barriers XLA merges the steps, and then reads the grid that it should overwrite.
        pairs = zip(inner.inline(body, state), state, strict=True)
        return inner.inline(body, [new if new is old else inner.barrier(new) for new, old in pairs])

    first = op.operands
    if count % 2:
        first = emit.inline(body, [emit.barrier(v) if v.type.rank else v for v in first])
    return emit.again(
        op, *first, regions=[condition, emit.build_region(body.argument_types, two_steps)]
    )


def _is_stencil(body: Region) -> bool:
    """Whether a step reads shifted parts of a large array that it replaces, and loops no more."""
    pairs = zip(body.arguments, body.results, strict=True)
    grids = {old for old, new in pairs if old is not new and old.type.size >= MIN_GRID_ELEMENTS}
    if any(op.regions and op.name != "stablehlo.reduce_window" for op in body.operations):
        return False
    if sum(op.name == "stablehlo.concatenate" for op in body.operations) > MAX_ROLLS:
        return False
    shifts = ("stablehlo.pad", "stablehlo.reduce_window", "stablehlo.slice")
    return any(op.name in shifts and op.operands[0] in grids for op in body.operations)


def expand_small_dots(module: Module) -> Module:
    """In a loop, write a fixed, small matrix times a vector as a sum of rows, which XLA fuses."""
    loops = (op for op in module.walk() if op.name == "stablehlo.while")
    chosen = [product.results[0] for loop in loops for product in _dots_to_expand(loop)]
    return _expand_dots(compute_once(module, chosen)) if chosen else module


@rewrites("while")
def _expand_dots(op: Operation, emit: Rewriter) -> Replacement:
    (condition, body), products = op.regions, _dots_to_expand(op)
    if not products:
        return None

    def build(inner: Rewriter, *state: Value) -> Sequence[Value]:
        values = dict(zip(body.arguments, state, strict=True))
        for step in body.operations:
            inner.location = step.location
            if step in products:
                vector, matrix, axis = products[step]
                rows = _laid_out_by_rows(emit, matrix, axis)
                total = sum_of_rows(inner.tensor(values.get(vector, vector)), inner.tensor(rows))
                values[step.results[0]] = total.reshape(step.results[0].type.dims).value
            else:
                copies = inner.inline(Region((), (step,), step.results), (), values)
                values.update(zip(step.results, copies, strict=True))
        return [values.get(result, result) for result in body.results]

    return emit.again(
        op, *op.operands, regions=[condition, emit.build_region(body.argument_types, build)]
    )


def _dots_to_expand(loop: Operation) -> dict[Operation, Factors]:
    body = loop.regions[1]
    triples = zip(body.arguments, body.results, loop.operands, strict=True)
    fixed = {old: outer for old, new, outer in triples if old is new}
    fixed.update((value, value) for value in body.captures)
    products = {op: factors for op in body.operations if (factors := _factors(op, fixed))}
    return {} if len(products) > MAX_PRODUCTS or _would_be_repeated(products, body) else products


def _would_be_repeated(products: Collection[Operation], body: Region) -> bool:
    """Whether a sum would be fused into a larger array or a product, and redone per element."""
    derived: set[Value] = set()
    for op in body.operations:
        if op.name == "stablehlo.dynamic_update_slice":  # it writes a row of the outputs
            continue
        sizes = [value.type.size for value in op.operands if value in derived]
        if sizes and (op in products or any(r.type.size > max(sizes) for r in op.results)):
            return True
        if sizes or op in products:
            derived.update(op.results)
    return False


def _factors(op: Operation, fixed: dict[Value, Value]) -> Factors | None:
    if op.name != "stablehlo.dot_general" or "algorithm" in op.attributes:
        return None
    dtypes = {value.type.dtype for value in (*op.operands, *op.results)}
    if len(dtypes) > 1 or dtypes.isdisjoint(WIDE_FLOATS):
        return None
    for side, (matrix, vector) in (("lhs", op.operands), ("rhs", op.operands[::-1])):
        axes = op.attributes[f"{side}_contracting_dimensions"]
        if matrix in fixed and matrix.type.rank == 2 and len(axes) == 1:
            terms, columns = matrix.type.dims[axes[0]], matrix.type.dims[1 - axes[0]]
            is_vector = vector.type.size == terms and op.results[0].type.size == columns
            is_even = columns * matrix.type.dtype.itemsize % _VECTOR_BYTES == 0
            if is_vector and is_even and terms in _SIDES and columns in _SIDES:
                return vector, fixed[matrix], axes[0]
    return None


def _laid_out_by_rows(emit: Emitter, matrix: Value, axis: int) -> Value:
    """Return `matrix` flat, with `axis` first. XLA would only relabel a transposed one's axes."""
    return emit.reshape(emit.transpose(matrix, (axis, 1 - axis)), [matrix.type.size])
