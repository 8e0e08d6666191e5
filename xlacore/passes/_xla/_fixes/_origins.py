"""What XLA may find behind a value, once it has inlined calls and moved views aside."""

import collections
import functools
from collections.abc import Callable, Hashable

from xlacore.ir import ELEMENTWISE_OP_NAMES, Array, Module, Operation, Trait, Value, op_names_with
from xlacore.passes._analysis import Flow

LOOKED_THROUGH = frozenset({*op_names_with(Trait.VIEW), "stablehlo.convert"})
_OPAQUE = frozenset({*op_names_with(Trait.CONTROL_FLOW), "stablehlo.custom_call"})
_ARITHMETIC = {
    *LOOKED_THROUGH,
    *ELEMENTWISE_OP_NAMES,
    *(f"stablehlo.{label}" for label in ("convolution", "dot_general", "reduce")),
} - {f"stablehlo.{label}" for label in ("complex", "imag", "power", "real")}

Test = Callable[..., object]


class Origins:
    def __init__(self, module: Module) -> None:
        self._module, self._flow = module, Flow(module, LOOKED_THROUGH)
        self._by_label: dict[str, list[Operation]] = collections.defaultdict(list)
        for op in module.walk():
            self._by_label[op.name.removeprefix("stablehlo.")].append(op)
        self._found: dict[Hashable, set[Value]] = {}

    def made_by(self, labels: str, where: Test | None = None, *facts: Hashable) -> set[Value]:
        """Return the values that may come from an op in `labels` with ``where(op, *facts)``."""
        key = labels, where, facts
        if key not in self._found:
            named = (op for label in labels.split() for op in self._by_label[label])
            chosen = [op.results[0] for op in named if not where or where(op, *facts)]
            self._found[key] = self._flow.downstream(chosen)
        return self._found[key]

    def constants_where(self, users: str, where: Test, *facts: Hashable) -> set[Value]:
        """Like `made_by`, for the constants that reach an op in `users`. Others may be large."""
        if users not in self._found:
            named = (op for label in users.split() for op in self._by_label[label])
            self._found[users] = self._flow.upstream(v for op in named for v in op.operands)
        return self.made_by("constant", self._reaches, users, where, facts)

    def _reaches(self, op: Operation, users: str, where: Test, facts: tuple[object, ...]) -> object:
        return op.results[0] in self._found[users] and where(op.attributes["value"], *facts)

    def may_fold(self, value: Value) -> bool:
        """Whether `value` may become a constant."""
        return value in self._derived_from("constant get_dimension_size iota", self._folds)

    def may_simplify(self, value: Value) -> bool:
        """Whether anything but arithmetic on floats leads to `value`.

        XLA has too many rules to list by which the rest drops an operand, and so leaves a constant
        or a broadcast: ``pad(x, 3)[0]``, ``x ** 0``, ``n % 1`` and the sum of no elements are some.
        """
        return value in self._simplifiable

    @functools.cached_property
    def _simplifiable(self) -> set[Value]:
        starts: list[Value] = []
        for op in self._module.walk():
            if op.name not in _OPAQUE and op.operands and not _is_float_arithmetic(op):
                starts += op.results
                starts += (value for region in op.regions for value in region.arguments)
        return Flow(self._module, self._module.op_names - _OPAQUE).downstream(starts)

    def may_be_broadcast(self, value: Value) -> bool:
        """Whether XLA may compute `value` on smaller arrays, and broadcast it last."""
        return value in self._derived_from("broadcast_in_dim constant", self._keeps_broadcasts)

    def _derived_from(self, labels: str, joins: Test) -> set[Value]:
        """Extend `made_by` with the results of each op for which ``joins(op, found)`` holds."""
        if joins not in self._found:
            found = self._found[joins] = set(self.made_by(labels))
            count = 0
            while count < len(found):  # once more for each call that a value goes through
                count = len(found)
                for op in self._module.walk():
                    if op.operands and joins(op, found):
                        found.update(op.results)
                found |= self._flow.downstream(found)
        return self._found[joins]

    @functools.cached_property
    def _spreads(self) -> dict[Value, Hashable]:
        return {
            op.results[0]: (op.operands[0].type.dims, op.attributes["broadcast_dimensions"])
            for op in self._by_label["broadcast_in_dim"]
            if op.operands[0].type.size > 1
        }

    def _keeps_broadcasts(self, op: Operation, found: set[Value]) -> bool:
        """A row and a column make a full array."""
        if op.name not in ELEMENTWISE_OP_NAMES or not found.issuperset(op.operands):
            return False
        return len({self._spreads[v] for v in op.operands if v in self._spreads}) < 2

    def _folds(self, op: Operation, found: set[Value]) -> bool:
        if op.name == "stablehlo.select":  # the choice may be known, or both sides the same
            return sum(operand in found for operand in op.operands) >= 2
        if op.name in ("stablehlo.dynamic_slice", "stablehlo.gather"):  # all may be the same
            return op.operands[0] in found
        if op.name == "stablehlo.concatenate":  # a slice may take the constant out again
            return not found.isdisjoint(op.operands)
        if op.name == "stablehlo.dynamic_update_slice" and op.operands[1] in found:
            return op.operands[0] in found or op.operands[1].type == op.results[0].type
        return found.issuperset(op.operands) or self._cancels(op)

    def _cancels(self, op: Operation) -> bool:
        """Whether `op` is an integer that is 0 for any input, as ``n - n`` and ``n * 0`` are."""
        if op.operands[0].type.kind in ("float", "complex"):
            return False
        if op.name in ("stablehlo.multiply", "stablehlo.and"):
            return not self.constants_where("multiply and", _is_zero).isdisjoint(op.operands)
        return op.name in ("stablehlo.subtract", "stablehlo.xor") and len(set(op.operands)) == 1


def unrepeated(data: Array) -> Array:
    """Return the data of a constant without the copies along its broadcast axes."""
    return data[tuple(slice(None) if stride else slice(1) for stride in data.strides)]


def _is_float_arithmetic(op: Operation) -> bool:
    types = (operand.type for operand in op.operands)
    has_floats = all(type.kind in ("float", "complex") and 0 not in type.dims for type in types)
    return has_floats and op.name in _ARITHMETIC and len(op.results) == 1


def _is_zero(data: Array) -> bool:
    return not unrepeated(data).any()
