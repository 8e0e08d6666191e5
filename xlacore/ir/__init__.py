"""The intermediate representation: what a plugin receives, walks and rewrites."""

from xlacore.ir import _ops  # noqa: F401  (fills the table of definitions)
from xlacore.ir._definition import DEFINITIONS as _DEFINITIONS
from xlacore.ir._dtypes import ELEMENT_TYPES, ElementType, element_type
from xlacore.ir._emitter import Emitter
from xlacore.ir._graph import (
    Function,
    Location,
    Module,
    OpaqueAttribute,
    Operation,
    Region,
    Value,
)
from xlacore.ir._groups import COLLECTIVE_OP_NAMES, process_groups
from xlacore.ir._printer import to_stablehlo
from xlacore.ir._sort_keys import sort_key
from xlacore.ir._types import TOKEN, TensorType

OP_NAMES = frozenset(_DEFINITIONS)
"""The ops whose attributes are decoded as the op reference says."""
ELEMENTWISE_OP_NAMES = frozenset(name for name, op in _DEFINITIONS.items() if op.elementwise)

__all__ = [
    "COLLECTIVE_OP_NAMES",
    "ELEMENTWISE_OP_NAMES",
    "ELEMENT_TYPES",
    "OP_NAMES",
    "TOKEN",
    "ElementType",
    "Emitter",
    "Function",
    "Location",
    "Module",
    "OpaqueAttribute",
    "Operation",
    "Region",
    "TensorType",
    "Value",
    "element_type",
    "process_groups",
    "sort_key",
    "to_stablehlo",
]
