"""Rewriting the body of an outlined function, so that nothing in it needs XLA's runtime."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from xlacore._jaxlib import jaxlib_has_quirk
from xlacore.ir import (
    Emitter,
    Function,
    Module,
    Operation,
    Region,
    Trait,
    Value,
    flat_tree,
    op_names_with,
)
from xlacore.ir import tensor as xp
from xlacore.passes._analysis import WIDE_FLOATS, trip_count
from xlacore.passes._decompose import (
    apply_elementwise,
    dot_as_outer_products,
    dot_as_reduction,
    dot_terms,
    expand_composites,
    expand_linalg,
    scatter_as_loop,
    scatter_as_selects,
    scatter_selects,
    sort_by_ranking,
    top_k_by_ranking,
)
from xlacore.passes._engine import Op, Replacement, Rewriter, Uses, rewrites
from xlacore.passes._simplify import canonicalize, inline_calls
from xlacore.passes._xla._cpu_tuning._hints import NOT_INLINED, hinted_call
from xlacore.passes._xla._cpu_tuning._outlining_limits import (
    MAX_UNROLLED_TERMS,
    is_matrix_times_vector,
)
from xlacore.passes._xla._cpu_tuning._powers import expand_powers
from xlacore.passes._xla._cpu_tuning._random import unrolled_rounds
from xlacore.passes._xla._fusion import (
    FUSIBLE_OPS,
    bytes_of,
    materialize,
    recomputed_values,
    stored_operands,
)

MAX_REDUCED_MULTIPLIES = 512  # LLVM unrolls a reduction of up to about this size
MIN_UNFUSED_MATRIX = 128
MIN_LARGE_BYTES = 2**16
MIN_OPS_FOR_CALLS = 24
MAX_SELECTED_ELEMENTS = 64
MAX_RECOMPUTED_DEPTH = 16
MAX_SLICES = 8
MIN_LANES = 4
MAX_UNROLLED_STEPS = 8

_ACCESSES = ("dynamic_slice", "dynamic_update_slice", "gather")
_FREE = {"stablehlo.constant", *op_names_with(Trait.VIEW)}


def expand_outlined(function: Function) -> Function:
    """Return `function`, in which `Costs` finds no obstacle, in ops that XLA can compile whole."""
    module = _inlined(function)
    if "stablehlo.power" in module.op_names:
        module = expand_powers(_forward_constants(module))
    unrolled = _unroll(module)
    if unrolled is not module or "stablehlo.sort" in module.op_names:
        module = canonicalize(unrolled)
    module = _expand(_unroll_arg_reductions(module))
    return _call_large_accesses(_store_shared_values(module)).main


def expand_dots_of(function: Function) -> Function:
    """Like `expand_outlined`, but write out only the products."""
    return _expand_dot_alone(_inlined(function)).main


def _inlined(function: Function) -> Module:
    trees = flat_tree(len(function.body.arguments)), flat_tree(len(function.body.results))
    return inline_calls(expand_composites(Module(function.name, function, *trees)))


@rewrites("while")
def _forward_constants(op: Operation, emit: Rewriter) -> Replacement:
    """Let a loop read the scalars that it only carries along from outside, to find exponents."""
    body = op.regions[1]
    triples = enumerate(zip(op.operands, body.arguments, body.results, strict=True))
    if "stablehlo.power" not in body.op_names:
        return None
    fixed = {
        i: x for i, (x, old, new) in triples if old is new and emit.producer(x) and not x.type.rank
    }
    if not fixed:
        return None

    def forwarded(index: int) -> object:
        def build(inner: Rewriter, *state: Value) -> Sequence[Value]:
            return inner.inline(op.regions[index], [fixed.get(i, x) for i, x in enumerate(state)])

        return emit.build_region(body.argument_types, build)

    return emit.again(op, *op.operands, regions=[forwarded(0), forwarded(1)])


@rewrites("while")
def _unroll(op: Operation, emit: Rewriter) -> Replacement:
    """Unroll the rounds of JAX's random bits, and other short loops over integers."""
    count = trip_count(op, emit.producer)
    if not count or count > MAX_UNROLLED_STEPS or not (state := unrolled_rounds(op, emit)):
        return None
    used = [i for i, result in enumerate(op.results) if emit.users(result)]
    stored = dict(zip(used, _store_together(emit, [state[i] for i in used]), strict=True))
    return [stored.get(i, value) for i, value in enumerate(state)]


def _store_together(emit: Emitter, values: Sequence[Value]) -> Sequence[Value]:
    """Store `values`: two words as one, since XLA would compute all that they share for each."""
    if len(values) != 2 or values[0].type != values[1].type or values[0].type.dtype != np.uint32:
        return [emit.barrier(value) for value in values]
    high, low = (emit.convert(value, np.uint64) for value in values)
    bits = emit.full(high.type, 32)
    both = emit.barrier(emit("or", emit("shift_left", high, bits), low))
    return [emit.convert(x, np.uint32) for x in (emit("shift_right_logical", both, bits), both)]


@rewrites(
    "cholesky", "chlo.top_k", "custom_call", "dot_general", "scatter", "sort", "triangular_solve"
)
def _expand(op: Operation, emit: Rewriter) -> Replacement:
    match op.name:
        case "stablehlo.dot_general":
            return _expand_dot(op, emit)
        case "stablehlo.scatter":
            is_batch = bool(op.attributes["input_batching_dims"])  # or an update in place is faster
            if is_batch and scatter_selects(op) * op.results[0].type.size <= MAX_SELECTED_ELEMENTS:
                return scatter_as_selects(op, *emit.operands(op))
            is_lacking = jaxlib_has_quirk("kernels_lack_scatter")
            return scatter_as_loop(op, *emit.operands(op)) if is_lacking else None
        case "stablehlo.sort":
            return sort_by_ranking(op, *stored_operands(op, emit))
        case "chlo.top_k":
            return top_k_by_ranking(op, *stored_operands(op, emit))
    return expand_linalg(op, *emit.operands(op))


def _expand_dot(op: Operation, emit: Rewriter) -> Replacement:
    is_large = max(x.type.size for x in op.operands) >= MIN_UNFUSED_MATRIX
    if is_matrix_times_vector(op) and (is_large or not emit.analysis(_multiplies_matrices)):
        return None
    if _is_outer_product(op):
        return _without_summed_axes(op, emit)
    (lhs, rhs), terms = stored_operands(op, emit), dot_terms(op)
    if terms > MAX_UNROLLED_TERMS or terms * op.results[0].type.size <= MAX_REDUCED_MULTIPLIES:
        return dot_as_reduction(op, lhs, rhs)
    return xp.barrier(dot_as_outer_products(op, lhs, rhs))


def _is_outer_product(op: Operation) -> bool:
    dtype, *others = {value.type.dtype for value in op.operands + op.results}
    is_plain = not others and dtype in WIDE_FLOATS and not op.attributes["lhs_batching_dimensions"]
    return is_plain and dot_terms(op) == 1


def _without_summed_axes(op: Operation, emit: Rewriter) -> Replacement:
    """XLA writes out such a product itself, in a form that it vectorises where ours is not."""
    names = "lhs_contracting_dimensions", "rhs_contracting_dimensions"
    if not op.attributes[names[0]]:
        return None
    pairs = zip(emit.operands(op), names, strict=True)
    factors = (xp.squeeze(x, op.attributes[name]).value for x, name in pairs)
    return emit.again(op, *factors, **dict.fromkeys(names, ()))


def _multiplies_matrices(module: Module) -> bool:
    """Writing out a small matrix times a vector gains only where it fuses with such products."""
    products = (op for op in module.walk() if op.name == "stablehlo.dot_general")
    return any(dot_terms(op) > 1 and not is_matrix_times_vector(op) for op in products)


@rewrites("reduce", when=lambda _: jaxlib_has_quirk("kernels_reduce_tuples_slowly"))
def _unroll_arg_reductions(op: Operation, emit: Rewriter) -> Replacement:
    """Fold the slices along a short axis, so that the reductions run side by side in a vector."""
    count, axes, (reducer,) = len(op.results), op.attributes["dimensions"], op.regions
    dims, starts = op.operands[0].type.dims, op.operands[count:]
    if count == 1 or len(axes) != 1 or not 1 < dims[axes[0]] <= MAX_SLICES:
        return None
    if op.results[0].type.size < MIN_LANES or reducer.result_types != tuple(x.type for x in starts):
        return None
    operands = stored_operands(op, emit)
    totals = operands[count:]
    for row in zip(*(xp.unstack(x, axis=axes[0]) for x in operands[:count]), strict=True):
        totals = apply_elementwise(reducer, [*totals, *row])
    return list(map(xp.barrier, totals))


_expand_dot_alone = rewrites("dot_general")(_expand_dot)


def _may_be_refused(module: Module) -> bool:
    """XLA accepts any loop of a few fusions, where the calls would cost a fifth of the time."""
    is_long = sum(op.name not in _FREE for op in module.walk()) >= MIN_OPS_FOR_CALLS
    return is_long and jaxlib_has_quirk("kernels_refuse_independent_accesses")


@rewrites(
    Op(_ACCESSES, where=lambda op: bytes_of(op.operands[0]) >= MIN_LARGE_BYTES),
    when=_may_be_refused,
)
def _call_large_accesses(op: Operation, emit: Rewriter) -> Replacement:
    """Put each in a function of its own, where XLA does not see that threads could share them."""
    arguments, results = (tuple(Value(x.type) for x in own) for own in (op.operands, op.results))
    alone = dataclasses.replace(op, operands=arguments, results=results)
    access = Function("access", Region(arguments, (alone,), results))
    call = hinted_call(
        access, op.operands, [Value(x.type) for x in results], NOT_INLINED, op.location
    )
    emit.operations.append(call)
    return call.results


def _store_shared_values(module: Module) -> Module:
    """Store the end of each long elementwise chain that XLA would compute again for each user."""
    recomputed, uses = recomputed_values(module), Uses(module)
    depths: dict[Value, int] = {}
    stored = set()
    for op in module.walk():
        if op.name in FUSIBLE_OPS:
            (result,), own = op.results, MAX_RECOMPUTED_DEPTH if op.name.startswith("chlo.") else 1
            depth = own + max(depths.get(operand, 0) for operand in op.operands)
            if depth >= MAX_RECOMPUTED_DEPTH and result in recomputed and len(uses.of(result)) > 1:
                stored.add(result)
            else:
                depths[result] = depth
    return materialize(module, stored)
