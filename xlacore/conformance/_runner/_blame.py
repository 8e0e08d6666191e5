"""Finding the op of a device that is wrong, when a case reached it in other ops than its own."""

import contextlib
import functools
from collections.abc import Iterator, Sequence

from xlacore._support import XlaError
from xlacore.conformance import _oracles as oracles
from xlacore.conformance._programs import (
    CONTROL_FLOW,
    Program,
    all_values,
    inner_programs,
    program_of,
)
from xlacore.ir import ELEMENTWISE_OP_NAMES, Array, has_effect, leaves, to_stablehlo
from xlacore.passes import inline_calls, record_passes
from xlacore.runtime import Accuracy, Backend, get_local_backend


def blame(backend: Backend, program: Program, declared: Sequence[Accuracy]) -> dict[str, str]:
    """Return the program that the device got and, if one is, its first wrong op."""
    evidence = {}
    with contextlib.suppress(XlaError), record_passes() as records:  # the case reports an error
        backend.compile(program.module)
        if any(record.name == "decompose" for record in records):
            module = inline_calls(records[-1].module)
            evidence["device program"] = to_stablehlo(module)
            # The device may hold an argument in another dtype.
            pairs = zip(program.inputs, module.main.body.arguments, strict=False)
            inputs = [x if x.dtype.kind == "c" else x.astype(v.type.dtype) for x, v in pairs]
            if found := next(_wrong_ops(backend, Program(module, inputs), declared), None):
                evidence["device op"] = found
    return evidence


def _wrong_ops(backend: Backend, program: Program, declared: Sequence[Accuracy]) -> Iterator[str]:
    """Check each op on the operands that it really got, so that no error is passed on."""
    values = all_values(functools.partial(_run, backend), program)
    interpret = functools.partial(_run, get_local_backend("interpreter"))
    for op in program.module.main.body.operations:
        actual, problem = [values[result] for result in op.results], None
        is_open = op.name == "stablehlo.custom_call" or has_effect(op)
        if op.name in CONTROL_FLOW:
            for part in inner_programs(op, values, functools.partial(all_values, interpret)):
                yield from _wrong_ops(backend, part, declared)
        elif op.name in ELEMENTWISE_OP_NAMES:
            problem, _ = oracles.judge(op, [values[v] for v in op.operands], actual, declared)
        elif not is_open and not oracles.is_declared(op, declared):
            units, right = (
                oracles.declared_epsilons(op, declared),
                program_of([op], op.results, values),
            )
            tolerance = oracles.tolerance_with(oracles.tolerance_for(op), units)
            problem = oracles.first_difference(actual, interpret(right), tolerance)
        if problem:
            yield f"{repr(op)[1:-1][:120]}: {problem}"


def _run(backend: Backend, program: Program) -> Sequence[Array]:
    return leaves(backend.compile(program.module)(*program.inputs))
