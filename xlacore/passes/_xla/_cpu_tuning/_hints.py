"""Calls that tell XLA how to compile their function."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from xlacore.ir import Function, Location, Operation, Value

HINTS = "mhlo.frontend_attributes"
NOT_INLINED = MappingProxyType({"inlineable": "false"})
COMPILED_WHOLE = MappingProxyType({**NOT_INLINED, "xla_cpu_small_call": "true"})


def hinted_call(
    callee: Function,
    operands: Sequence[Value],
    results: Sequence[Value],
    hints: Mapping[str, str],
    location: Location | None = None,
) -> Operation:
    attributes = {"callee": callee, HINTS: hints}
    return Operation(
        "func.call", tuple(operands), tuple(results), MappingProxyType(attributes), (), location
    )
