"""Outlining loops and runs of small ops, each into a function that XLA compiles whole.

XLA's runtime otherwise calls each op separately, which costs more than a small op does.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from xlacore.ir import (
    NO_ATTRIBUTES,
    Emitter,
    Function,
    Location,
    Module,
    Operation,
    Region,
    Trait,
    Value,
    grid_of,
    has_trait,
    live_operations,
)
from xlacore.passes._decompose import can_expand_linalg
from xlacore.passes._xla._cpu_tuning._hints import COMPILED_WHOLE, HINTS, NOT_INLINED, hinted_call
from xlacore.passes._xla._cpu_tuning._outlined_bodies import expand_dots_of, expand_outlined
from xlacore.passes._xla._cpu_tuning._outlining_limits import (
    MAX_ELEMENTS,
    MAX_OPS,
    WORK_OF_A_CALL,
    Costs,
    is_inexact_root,
    is_slow_update,
)
from xlacore.passes._xla._flags import with_cpu_flag, without_xla_passes

MIN_WORK = 160
MIN_WORK_IN_A_LOOP = 32
MAX_ELEMENTS_IN_A_RUN = 256
MAX_ELEMENTS_OUTSIDE = 2**16
MAX_REPEATS = 6
MAX_CONSTANT_DEPTH = 8


class LoopReport(NamedTuple):
    location: Location | None
    depth: int
    """How many loops it is in."""
    outcome: str


def fuse_small_ops(module: Module) -> Module:
    """Compile each loop of small ops, and each long run of them, into one piece of code."""
    if not _may_outline(module):
        return module
    harmed = (is_slow_update(op) or is_inexact_root(op) for op in module.walk())
    if "stablehlo.while" in module.op_names and any(harmed):
        module = without_xla_passes(module, "small-while-loop-hoisting")  # XLA's own outlining
    main = _Outliner(module).function(module.main, in_loop=False)
    if main is module.main:
        return module
    fused = dataclasses.replace(module, main=main)
    has_linalg = any(map(can_expand_linalg, module.walk()))
    if has_linalg and _is_mostly_outlined(main.body, set()):
        # Their nests of loops compile nearly twice as fast so, and run no slower.
        return with_cpu_flag(fused, "xla_backend_optimization_level", 1)
    return fused


def _is_mostly_outlined(region: Region, seen: set[Region]) -> bool:
    """Whether outside the outlined functions there is no loop, and no large array is computed."""
    seen.add(region)
    for op in region.operations:
        if op.attributes.get(HINTS) is COMPILED_WHOLE:
            continue
        sizes = (value.type.size for value in op.operands + op.results)
        if op.name == "stablehlo.while" or max(sizes, default=0) > MAX_ELEMENTS_OUTSIDE:
            return False
        inner = (*op.regions, *(callee.body for callee in op.callees()))
        if not all(own in seen or _is_mostly_outlined(own, seen) for own in inner):
            return False
    return True


def report_loops(module: Module) -> list[LoopReport]:
    """Say what `fuse_small_ops` makes of each loop, and what stops it from outlining one."""
    costs, seen = Costs(module), set()
    is_possible = grid_of(module) == (1, 1) and all(type.is_static for type in module.types)

    def outcome(loop: Operation, depth: int) -> str:
        cost = costs.of(loop)
        if not is_possible:
            return "left to XLA: the program has dynamic sizes or runs on several devices"
        if cost.obstacle:
            op, reason = cost.obstacle
            name = op.attributes.get("call_target_name", op.name)
            return f"stopped by {name} at {op.location or Location()}: {reason}"
        return "compiled whole" if cost.work >= _min_work(depth > 0) else "too short to gain"

    def visit(region: Region, depth: int, is_inside: bool) -> Iterator[LoopReport]:
        for op in region.operations:
            inner = [*op.regions, *(callee.body for callee in op.callees())]
            if op.name == "stablehlo.while":
                said = "compiled with the loop around it" if is_inside else outcome(op, depth)
                yield LoopReport(op.location, depth, said)
                for own in inner:
                    yield from visit(own, depth + 1, is_inside or said == "compiled whole")
            else:
                for own in inner:
                    if (own, depth, is_inside) not in seen:
                        seen.add((own, depth, is_inside))
                        yield from visit(own, depth, is_inside)

    return list(visit(module.main.body, 0, False))


def _min_work(in_loop: bool) -> int:
    return MIN_WORK_IN_A_LOOP if in_loop else MIN_WORK


def _may_outline(module: Module) -> bool:
    if grid_of(module) != (1, 1):
        return False
    is_straight = module.op_names.isdisjoint({"stablehlo.while", "func.call"})
    if is_straight and sum(1 for _ in module.walk()) * WORK_OF_A_CALL < MIN_WORK:
        return False
    return all(type.is_static for type in module.types)


class _Outliner:
    def __init__(self, module: Module) -> None:
        self._costs = Costs(module)
        self._functions: dict[tuple[Function, bool], Function] = {}
        self._constant_depths: dict[Value, int] = {}

    def function(self, function: Function, in_loop: bool) -> Function:
        if (function, in_loop) not in self._functions:
            body = self._region(function.body, in_loop)
            new = function if body is function.body else dataclasses.replace(function, body=body)
            self._functions[function, in_loop] = new
        return self._functions[function, in_loop]

    def _region(self, region: Region, in_loop: bool) -> Region:
        groups = list(self._groups(region, in_loop))
        needed = set(region.results)
        operations: list[Operation] = []
        for group, is_outlined in reversed(groups):
            results = [value for op in group for value in op.results if value in needed]
            ops = self._outline(group, results, in_loop) if is_outlined else group
            operations += reversed(ops)
            needed.update(Region((), tuple(ops), ()).captures)
        operations.reverse()
        if not any(is_outlined for _, is_outlined in groups) and set(operations) == set(
            region.operations
        ):
            return region
        return dataclasses.replace(region, operations=live_operations(operations, region.results))

    def _groups(self, region: Region, in_loop: bool) -> Iterator[tuple[list[Operation], bool]]:
        """Yield the ops in an order that can run, in groups, with whether to outline each.

        A small op waits in the current run, which ends when another op needs one of its results.
        """
        run: list[Operation] = []
        made: set[Value] = set()
        ops = work = 0
        enough = _min_work(in_loop)
        for op in region.operations:
            cost = self._costs.of(op)
            if self._is_constant(op):
                yield [op], False
                continue
            is_long_loop = cost.has_loop and cost.work >= enough
            joins = not cost.obstacle and cost.largest <= MAX_ELEMENTS_IN_A_RUN and not is_long_loop
            used = [*op.operands, *(value for inner in op.regions for value in inner.captures)]
            if ops + cost.ops > MAX_OPS if joins else not made.isdisjoint(used):
                yield run, work >= enough
                run, made, ops, work = [], set(), 0, 0
            if joins:
                run.append(op)
                made.update(op.results)
                ops, work = ops + cost.ops, work + cost.work
            elif op.name == "stablehlo.while" and is_long_loop and not cost.obstacle:
                yield [op], True
            else:
                yield [self._outline_inside(op, in_loop)], False
        yield run, work >= enough

    def _is_constant(self, op: Operation) -> bool:
        """Whether `op` depends on no argument. It is then copied to its users, for XLA to fold."""
        cost = self._costs.of(op)
        if cost.obstacle or cost.work > 1 or cost.largest > MAX_ELEMENTS or op.regions:
            return False
        depths = (self._constant_depths.get(x, MAX_CONSTANT_DEPTH) for x in op.operands)
        depth = 1 + max(depths, default=0)
        if depth > MAX_CONSTANT_DEPTH:
            return False
        self._constant_depths.update(dict.fromkeys(op.results, depth))
        return True

    def _outline_inside(self, op: Operation, in_loop: bool) -> Operation:
        if not has_trait(op, Trait.CONTROL_FLOW):
            return op
        in_loop |= op.name == "stablehlo.while"
        regions = tuple(self._region(region, in_loop) for region in op.regions)
        attributes = {
            name: self.function(value, in_loop) if isinstance(value, Function) else value
            for name, value in op.attributes.items()
        }
        if regions == op.regions and all(attributes[k] is v for k, v in op.attributes.items()):
            return op
        return dataclasses.replace(op, regions=regions, attributes=MappingProxyType(attributes))

    def _is_repetitive(self, group: Sequence[Operation]) -> bool:
        """Whether `group` is slow to compile whole, since apart XLA compiles like ops once."""
        if any(self._costs.of(op).has_loop for op in group):
            return False
        unfused = [op for op in group if self._costs.of(op).work >= WORK_OF_A_CALL]
        kinds = {(op.name, *(value.type for value in op.operands)) for op in unfused}
        return len(unfused) > MAX_REPEATS * len(kinds)

    def _outline(
        self, group: Sequence[Operation], results: Sequence[Value], in_loop: bool
    ) -> list[Operation]:
        if not results:
            return []
        constants: dict[Operation, None] = {}

        def copy_constants(values: Sequence[Value]) -> None:
            for value in values:
                if value in self._constant_depths:
                    if (source := self._costs.producers[value]) not in constants:
                        copy_constants(source.operands)
                        constants[source] = None

        copy_constants(Region((), tuple(group), ()).captures)
        whole = Region((), (*constants, *group), tuple(results))
        emit, inputs = Emitter(), whole.captures
        arguments = [Value(value.type) for value in inputs]
        returned = emit.inline(whole, (), dict(zip(inputs, arguments, strict=True)))
        if not in_loop and self._is_repetitive(group):
            plain = expand_dots_of(Function("small_ops", emit.region(arguments, returned)))
            return [hinted_call(plain, inputs, results, NO_ATTRIBUTES, group[0].location)]
        if len(returned) == 1:  # XLA fails if threads would share the last op
            returned = *returned, emit.constant(0, np.int32)
            results = *results, Value(returned[1].type)
        body = expand_outlined(Function("outlined_body", emit.region(arguments, returned)))
        return [hinted_call(_wrapped(body), inputs, results, COMPILED_WHOLE, group[0].location)]


def _wrapped(body: Function) -> Function:
    """Pass every argument on to `body`, since XLA aborts if this function leaves one unused."""
    arguments = tuple(map(Value, body.body.argument_types))
    call = hinted_call(body, arguments, list(map(Value, body.body.result_types)), NOT_INLINED)
    return Function("outlined", Region(arguments, (call,), call.results))
