"""Which ops XLA can compile whole with their neighbours, and when that is worth it."""

from collections.abc import Iterable
from typing import NamedTuple

from xlacore._jaxlib import jaxlib_has_quirk
from xlacore.ir import (
    ELEMENTWISE_OP_NAMES,
    Function,
    Module,
    Operation,
    Region,
    TensorType,
    Trait,
    Value,
    op_names_with,
)
from xlacore.passes._analysis import WIDE_FLOATS, trip_count
from xlacore.passes._decompose import (
    can_expand_dot,
    can_expand_linalg,
    can_expand_scatter,
    dot_terms,
    is_elementwise,
)
from xlacore.passes._xla._cpu_tuning._constants import stored_constants

MAX_ELEMENTS = 2048  # from 4096 on, XLA hands reductions to YNNPACK, which needs its runtime
MAX_MULTIPLIES = 8192
MAX_UNROLLED_TERMS = 32
MAX_MATRIX_TIMES_VECTOR = 128 * 128
MAX_ORDER = 10
MAX_SORTED = 32
MAX_REWRITTEN_ELEMENTS = 64
MAX_CONSTANT_BYTES = 10_000
MAX_OPS = 6000

WORK_OF_A_CALL = 8
"""An op that XLA does not fuse counts as this many that it does."""
_GUESSED_STEPS = 100


def _names(labels: str) -> set[str]:
    return {f"stablehlo.{label}" for label in labels.split()}


_CONTROL_FLOW = op_names_with(Trait.CONTROL_FLOW)
_FUSED = {
    *ELEMENTWISE_OP_NAMES,
    *op_names_with(Trait.VIEW),
    *_names("bitcast_convert concatenate dynamic_slice dynamic_update_slice gather iota pad"),
}
_FREE = _names("constant optimization_barrier reshape")
_READ_IN_PART = _names("dynamic_slice gather slice")
_UNFUSED = _names("map reduce reduce_window rng_bit_generator")
_ELEMENT_NAMES = set("pred s8 s16 s32 s64 u8 u16 u32 u64 f16 bf16 f32 f64 c64 c128".split())


class Obstacle(NamedTuple):
    op: Operation
    reason: str


class Cost(NamedTuple):
    """What an op amounts to, with all that is in its regions and callees."""

    ops: int
    """Roughly how many ops it is once expanded."""
    work: int
    """Roughly how many ops run."""
    largest: int
    """The size of the largest array that it touches."""
    has_loop: bool
    obstacle: Obstacle | None


class Costs:
    """The cost of each op of a module, worked out once."""

    def __init__(self, module: Module) -> None:
        self.producers = {result: op for op in module.walk() for result in op.results}
        self._known: dict[Operation | Function, Cost] = {}
        self._large_constants = _large_constants(module)

    def of(self, op: Operation) -> Cost:
        if op not in self._known:
            self._known[op] = self._measure(op)
        return self._known[op]

    def _of_region(self, region: Region) -> Cost:
        return _total(map(self.of, region.operations))

    def _of_function(self, function: Function) -> Cost:
        if function not in self._known:
            self._known[function] = self._of_region(function.body)
        return self._known[function]

    def _measure(self, op: Operation) -> Cost:
        largest = max((value.type.size for value in op.operands + op.results), default=0)
        work = 0 if op.name in _FREE or op.name in _CONTROL_FLOW else 1
        work *= 1 if op.name in _FUSED else WORK_OF_A_CALL
        reason, is_loop = _why_not(op, largest), op.name == "stablehlo.while"
        if not self._large_constants.isdisjoint(op.operands + op.results):
            reason = f"this jaxlib takes no constant of over {MAX_CONSTANT_BYTES} bytes there"
        own = Cost(work, work, largest, is_loop, Obstacle(op, reason) if reason else None)
        if not op.regions and op.name not in _CONTROL_FLOW:
            return own
        cost = _total(
            [own, *map(self._of_region, op.regions), *map(self._of_function, op.callees())]
        )
        if is_loop:
            steps = trip_count(op, self.producers.get)
            cost = cost._replace(work=cost.work * (_GUESSED_STEPS if steps is None else steps))
        if cost.ops > MAX_OPS and not cost.obstacle:
            return cost._replace(obstacle=Obstacle(op, f"it holds over {MAX_OPS} ops"))
        return cost


def _large_constants(module: Module) -> set[Value]:
    """Return those that would abort the compiler. It copies one into a callee that is given it."""

    def is_large(type: TensorType) -> bool:
        return type.is_static and type.size * type.dtype.itemsize > MAX_CONSTANT_BYTES

    if not jaxlib_has_quirk("kernels_lack_large_constants") or not any(map(is_large, module.types)):
        return set()
    return {value for value in stored_constants(module) if is_large(value.type)}


def _total(costs: Iterable[Cost]) -> Cost:
    ops, work, largest, loops, obstacles = zip(Cost(0, 0, 0, False, None), *costs, strict=True)
    return Cost(sum(ops), sum(work), max(largest), any(loops), next(filter(None, obstacles), None))


def _why_not(op: Operation, largest: int) -> str | None:
    """Say why `op` itself cannot be outlined, if it cannot."""
    for value in op.operands + op.results:
        if value.type.element.name not in _ELEMENT_NAMES:
            return f"{value.type} cannot be compiled whole"
    if op.name in _CONTROL_FLOW or op.name in _FREE:
        return None
    if is_inexact_root(op):
        return "this jaxlib would compute it less exactly"
    if is_slow_update(op):
        return "this jaxlib would write the whole array anew"
    if op.name == "stablehlo.dot_general":
        return _why_not_dot(op)
    if op.name in _READ_IN_PART:
        size = op.results[0].type.size
    elif op.name == "stablehlo.dynamic_update_slice":
        size = op.operands[1].type.size
    elif op.name == "stablehlo.scatter" and can_expand_scatter(op):
        size = op.operands[-1].type.size
    elif op.name in _FUSED or (op.name in _UNFUSED and all(map(is_elementwise, op.regions))):
        size = largest
    elif op.name in ("stablehlo.sort", "chlo.top_k") and all(map(is_elementwise, op.regions)):
        length = op.operands[0].type.dims[op.attributes.get("dimension", -1)]
        if length > MAX_SORTED or not op.results[0].type.size:
            return f"it sorts {length} elements, and not 1 to {MAX_SORTED}"
        if op.name == "chlo.top_k" and _is_a_short_list(op):
            return f"XLA's own code finds {op.attributes['k']} of {length} elements faster"
        size = largest * length
    elif can_expand_linalg(op):
        if (order := max(op.operands[0].type.dims[-2:])) > MAX_ORDER:
            return f"its matrix has {order} rows or columns, and the limit is {MAX_ORDER}"
        size = largest
    else:
        return "it needs XLA's runtime"
    if size > MAX_ELEMENTS:
        return f"it works on {size} elements, and the limit is {MAX_ELEMENTS}"
    return None


def _is_a_short_list(top_k: Operation) -> bool:
    """For f32, XLA takes a time that grows with k, and ranking one that grows with the row."""
    type = top_k.operands[0].type
    return type.element.name == "f32" and type.dims[-1] > 2 * (top_k.attributes["k"] + 2)


def is_inexact_root(op: Operation) -> bool:
    is_wide = op.name == "stablehlo.cbrt" and op.results[0].type.element.name == "f64"
    return is_wide and jaxlib_has_quirk("inexact_f64_cbrt_in_kernels")


def is_slow_update(op: Operation) -> bool:
    """Whether `op` updates part of a large array, which this jaxlib copies if outlined."""
    is_update = op.name in ("stablehlo.dynamic_update_slice", "stablehlo.scatter")
    is_large = is_update and op.results[0].type.size > MAX_REWRITTEN_ELEMENTS
    return is_large and jaxlib_has_quirk("kernels_rewrite_updated_arrays")


def _why_not_dot(op: Operation) -> str | None:
    if not can_expand_dot(op):
        return "it needs XLA's runtime"
    size, terms = op.results[0].type.size, dot_terms(op)
    limit = MAX_MULTIPLIES if terms <= MAX_UNROLLED_TERMS else MAX_ELEMENTS
    limit = MAX_MATRIX_TIMES_VECTOR if is_matrix_times_vector(op) else limit
    if size * terms > limit or size > MAX_ELEMENTS:
        return f"its {size * terms} multiplies are faster in a library"
    return None


def is_matrix_times_vector(op: Operation) -> bool:
    """Whether XLA has vector code of its own for this product, which needs no runtime."""
    dtypes = {value.type.dtype for value in op.operands + op.results}
    if (
        len(dtypes) > 1
        or dtypes.isdisjoint(WIDE_FLOATS)
        or op.attributes["lhs_batching_dimensions"]
    ):
        return False
    vector, matrix = sorted((operand.type for operand in op.operands), key=lambda type: type.size)
    is_plain = matrix.rank == 2 and len(op.attributes["lhs_contracting_dimensions"]) == 1
    return is_plain and vector.size == dot_terms(op) and min(matrix.dims) > 1
