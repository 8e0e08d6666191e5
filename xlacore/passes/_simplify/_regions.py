"""Inlining functions, and tidying what goes into regions."""

from collections.abc import Sequence

from xlacore.ir import (
    DEFINITIONS,
    Function,
    Module,
    Operation,
    Region,
    Trait,
    Value,
    live_operations,
    op_names_with,
)
from xlacore.passes._engine import Op, Replacement, Rewriter, rewrites

MAX_INLINED_OPS = 10_000

_APPLY_TO_ELEMENTS = {
    name for name, definition in DEFINITIONS.items() if "regions" in definition.needs
} - op_names_with(Trait.CONTROL_FLOW)


@rewrites("func.call")
def inline_calls(op: Operation, emit: Rewriter) -> Replacement:
    """Replace each call with the body of its function."""
    return emit.inline(op.attributes["callee"].body, op.operands)


def inlined_size(module: Module) -> int:
    """Return how many ops the program would have with every call inlined."""
    sizes: dict[Function, int] = {}

    def size_of(function: Function) -> int:
        if function not in sizes:
            operations = function.body.walk()
            sizes[function] = sum(1 + sum(map(size_of, op.callees())) for op in operations)
        return sizes[function]

    return size_of(module.main)


def has_instructions(call: Operation) -> bool:
    """Whether a call or its function says something to the compiler, such as not to inline it."""
    return len(call.attributes) > 1 or bool(call.attributes["callee"].attributes)


@rewrites("func.call", when=lambda module: inlined_size(module) <= MAX_INLINED_OPS)
def inline_small_programs(op: Operation, emit: Rewriter) -> Replacement:
    """Inline every call if the program then stays small, so that patterns see through calls."""
    if has_instructions(op):
        return None
    return emit.inline(op.attributes["callee"].body, op.operands)


@rewrites(Op(_APPLY_TO_ELEMENTS, where=lambda op: any(region.captures for region in op.regions)))
def sink_constants(op: Operation, emit: Rewriter) -> Replacement:
    """Copy the constants that a reducer or a comparator uses into it.

    A portable artifact has them outside, and text has them inside.
    """
    captured = (value for region in op.regions for value in region.captures)
    known = {v: data for v in captured if (data := emit.constant_value(v)) is not None}
    if not known:
        return None

    def with_constants(region: Region) -> Region:
        def build(inner: Rewriter, *arguments: Value) -> tuple[Value, ...]:
            copies = {v: inner.constant(known[v]) for v in region.captures if v in known}
            return inner.inline(region, arguments, copies)

        return emit.build_region(region.argument_types, build)

    regions, types = list(map(with_constants, op.regions)), [r.type for r in op.results]
    return emit.again(op, *op.operands, regions=regions, result_types=types)


@rewrites(Op("while", where=lambda op: not op.attributes))
def prune_loop_state(op: Operation, emit: Rewriter) -> Replacement:
    """Drop from a loop what nothing reads, such as residuals that a gradient does not need."""
    condition, body = op.regions
    kept = {i for i, result in enumerate(op.results) if emit.users(result)}
    kept |= _arguments_read(condition, condition.results)
    while more := _arguments_read(body, [body.results[i] for i in kept]) - kept:
        kept |= more
    if not 0 < len(kept) < len(op.results):
        return None

    def only_kept(values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(values[i] for i in sorted(kept))

    regions = [
        Region(only_kept(own.arguments), live_operations(own.operations, results), results)
        for own, results in [(condition, condition.results), (body, only_kept(body.results))]
    ]
    new = iter(emit.emit(op.name, *only_kept(op.operands), regions=regions))
    return [next(new) if i in kept else unread for i, unread in enumerate(op.operands)]


def _arguments_read(region: Region, results: Sequence[Value]) -> set[int]:
    read = Region((), live_operations(region.operations, results), tuple(results)).captures
    return {i for i, argument in enumerate(region.arguments) if argument in read}
