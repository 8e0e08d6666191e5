"""The pass that puts kernels into a program."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType

from xlacore import ir, passes
from xlacore.pjrt import Processor
from xlacore_cpu._kernels import (
    _convolutions,
    _dots,
    _maps,
    _pools,
    _reductions,
    _scans,
    _sorts,
    attention,
)
from xlacore_cpu._kernels.fusion import Graph
from xlacore_cpu._kernels.llvm import Target, target_for


def _put_window(graph: Graph, op: ir.Operation, target: Target) -> None:
    if not _scans.put_scan(graph, op, target):
        _pools.put_pool(graph, op, target)


Rules = Mapping[str, Callable[[Graph, ir.Operation, Target], None]]

RULES: Rules = {
    "chlo.top_k": _sorts.put_top_k,
    "stablehlo.composite": attention.put_attention,
    "stablehlo.convolution": _convolutions.put_convolution,
    "stablehlo.dot_general": _dots.put_dot,
    "stablehlo.reduce": _reductions.put_reduction,
    "stablehlo.reduce_window": _put_window,
    "stablehlo.select_and_scatter": _pools.put_pool_gradient,
    "stablehlo.sort": _sorts.put_sort,
}
"""For each op that a kernel may be made for, what does so if that is right and pays."""
LAST_RULES: Rules = {
    "stablehlo.exponential": _maps.put_function,
    "stablehlo.log": _maps.put_function,
    "stablehlo.power": _maps.put_power,
}
"""For the ops that the other kernels would rather take in."""

_RUN_ON_WHOLE_ARRAYS = ("func.call", "stablehlo.case", "stablehlo.if", "stablehlo.while")


@passes.rewrites(passes.Op("composite", where=lambda op: not attention.suits_a_kernel(op)))
def _expand_other_composites(op: ir.Operation, emit: passes.Rewriter) -> Sequence[ir.Value]:
    return emit.inline(op.attributes["decomposition"].body, op.operands)


def _with_whole_attention(module: ir.Module) -> ir.Module:
    found = passes.recognize_fused_ops(module, [attention.ATTENTION], attention.suits_a_kernel)
    expanded = _expand_other_composites(found)
    return module if expanded is module else passes.canonicalize(expanded)


def with_kernels(module: ir.Module, target: Target) -> ir.Module:
    module = _with_whole_attention(module)
    return _applied(LAST_RULES, _applied(RULES, module, target), target)


def _applied(rules: Rules, module: ir.Module, target: Target) -> ir.Module:
    if module.op_names.isdisjoint(rules):
        return module
    prepared = _reductions.combine_single_terms(module)
    main = _Rewriter(Graph(prepared), rules, target).function(prepared.main)
    return module if main is prepared.main else dataclasses.replace(prepared, main=main)


def with_kernels_for_host(module: ir.Module, threads: int) -> ir.Module:
    if module.op_names.isdisjoint({*RULES, *LAST_RULES}):
        return module
    target = target_for(Processor.host(), threads)
    return with_kernels(module, target) if target else module


class _Rewriter:
    def __init__(self, graph: Graph, rules: Rules, target: Target) -> None:
        self._graph, self._rules, self._target = graph, rules, target
        self._functions: dict[ir.Function, ir.Function] = {}

    def function(self, function: ir.Function) -> ir.Function:
        if function not in self._functions:
            body = self._region(function.body)
            same = body is function.body
            self._functions[function] = (
                function if same else dataclasses.replace(function, body=body)
            )
        return self._functions[function]

    def _region(self, region: ir.Region) -> ir.Region:
        """Go in running order, so that each kernel sees the layouts that earlier ones chose."""
        graph = self._graph
        if region.op_names.isdisjoint(self._rules):
            return region
        for op in region.operations:
            is_annotated = any("." in name for name in op.attributes)
            if op.name in _RUN_ON_WHOLE_ARRAYS:
                if (new := self._inside(op)) is not op:
                    graph.claimed.add(op)
                    graph.add([new], op)
                    graph.rewritten[op] = new
            elif op.name in self._rules and op not in graph.claimed and not is_annotated:
                self._rules[op.name](graph, op, self._target)
        if graph.claimed.isdisjoint(region.operations):
            return region
        return dataclasses.replace(region, operations=tuple(graph.operations(region)))

    def _inside(self, op: ir.Operation) -> ir.Operation:
        regions, attributes = tuple(map(self._region, op.regions)), op.attributes
        if (callee := attributes.get("callee")) and self.function(callee) is not callee:
            attributes = MappingProxyType({**attributes, "callee": self.function(callee)})
        if regions == op.regions and attributes is op.attributes:
            return op
        return dataclasses.replace(op, regions=regions, attributes=attributes)
