"""A program as kernels are put into it: who makes each value, who uses it, and what it costs."""

import collections
import dataclasses
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from xlacore import ir, passes
from xlacore_cpu._kernels.llvm import is_float
from xlacore_cpu._kernels.loops import COMMUTATIVE, VIEWS, can_hold, cost_of, in_register, label_of

MAX_UNROLLED_TERMS = 8
MAX_TINY = 256
MIN_GROWTH = 4
"""XLA never stores an array that is so many times larger than all that it is made from."""

_EXACT_IN_EVERY_FLOAT = frozenset(range(-256, 257))
_SOURCES = ("stablehlo.constant", "stablehlo.iota")
FUSED_BY_XLA = frozenset(
    {*ir.ELEMENTWISE_OP_NAMES, *VIEWS, *_SOURCES}
    | {f"stablehlo.{n}" for n in "bitcast_convert concatenate dynamic_slice gather pad".split()}
)


def bytes_of(value: ir.Value) -> int:
    return value.type.size * value.type.dtype.itemsize


def commutative_reducer(op: ir.Operation) -> str | None:
    """Return the label of the one op in the region of a reduction, if any order suits it."""
    label = (passes.reducer_of(op) or "").removeprefix("stablehlo.")
    return label if label in COMMUTATIVE and can_hold(op.operands[0].type) else None


def _kind(op: ir.Operation) -> Hashable:
    return op.name, *(value.type for value in op.operands + op.results)


class Graph:
    def __init__(self, module: ir.Module) -> None:
        self.producers: dict[ir.Value, ir.Operation] = {}
        self.users: dict[ir.Value, list[ir.Operation | None]] = collections.defaultdict(list)
        """None stands for a region that returns the value."""
        self.position: dict[ir.Operation, int] = {}
        """In running order, with room for one new op before each."""
        self.region: dict[ir.Operation, ir.Region] = {}
        self.claimed: set[ir.Operation] = set()
        """The ops whose results come from a kernel."""
        self.declined: set[ir.Operation] = set()
        """Those that were weighed for the kernel of an elementary function, and left to XLA."""
        self.inner_reductions: set[ir.Operation] = set()
        """Short sums that the kernel of a later reduction computes as it goes."""
        self.arguments = frozenset(module.main.body.arguments)
        self.fixed = {module.main.body.arguments[i] for i in ir.fixed_arguments(module)}
        self.made_of_constants: set[ir.Value] = set()
        self.has_fixed_arguments = bool(self.fixed)
        self.rewritten: dict[ir.Operation, ir.Operation] = {}
        """The loops, branches and calls that have got kernels inside."""
        self.stored: set[ir.Value] = set()
        """Views that are made so that a kernel finds an array in another order."""
        self.packed: dict[Any, ir.Value] = {}
        """Weights in the form that a kernel reads, for the next kernel that needs the same."""
        self._latest: dict[ir.Value, int] = {}
        self._origin: dict[ir.Value, int] = {}
        self._traffic: dict[ir.Value, int] = {}
        for function in module.functions:
            self._note_users(function.body)
        for op, position in self.position.items():
            self._analyze(op, position)
        self._alike = collections.Counter(map(_kind, self.position))
        self._with_kernels: set[ir.Region] = set()

    def _note_users(self, region: ir.Region) -> None:
        for op in region.operations:
            self.position[op], self.region[op] = 2 * len(self.position), region
            for operand in op.operands:
                self.users[operand].append(op)
            for inner in op.regions:
                self._note_users(inner)
        for result in region.results:
            self.users[result].append(None)

    def _analyze(self, op: ir.Operation, position: int) -> None:
        self.producers.update(dict.fromkeys(op.results, op))
        is_plain = op.name in FUSED_BY_XLA or op.name == "stablehlo.reduce"
        if is_plain and self.made_of_constants.issuperset(op.operands):
            self.made_of_constants.update(op.results)
        if op.name == "stablehlo.reduce" and self._is_inner(op):
            self.inner_reductions.add(op)
        elif op.name not in FUSED_BY_XLA:
            self._latest.update(dict.fromkeys(op.results, position))
            return
        (result,) = op.results
        self._latest[result] = max(map(self.latest, op.operands), default=-1)
        if op.name != "stablehlo.iota" and self.fixed.issuperset(op.operands):
            self.fixed.add(result)
        if op.name == "stablehlo.constant" and self.number(result) is None:
            return
        self._origin[result] = max(map(self.origin, op.operands), default=0)
        traffic = sum(self._traffic.get(x, bytes_of(x)) for x in set(op.operands))
        if op.name in VIEWS or op.name in _SOURCES:
            self._traffic[result] = min(traffic, bytes_of(result))
        elif self._is_exact_and_cheap(op) and traffic <= 1.25 * bytes_of(result):
            self._traffic[result] = traffic

    def _is_inner(self, op: ir.Operation) -> bool:
        x, result = op.operands[0], op.results[0]
        if x.type.size > MAX_UNROLLED_TERMS * result.type.size or not self.is_virtual(x):
            return False
        if not commutative_reducer(op) or in_register(x.type.dtype) != x.type.dtype:
            return False
        pending, seen = [result], set()
        for user in (user for value in pending for user in self.users[value]):
            if user and user.name == "stablehlo.reduce":
                return True
            if user and user not in seen and (user.name in VIEWS or label_of(user)):
                seen.add(user)
                pending += user.results
        return False

    def _is_exact_and_cheap(self, op: ir.Operation) -> bool:
        """Whether XLA is sure to give the bits that a kernel does, so that both may compute it."""
        label, dtype = label_of(op), op.results[0].type.dtype
        if label is None or (cost_of(label) > 1 and label not in ("maximum", "minimum")):
            return False
        if label == "convert":
            return dtype.itemsize > op.operands[0].type.dtype.itemsize
        sources = (self.producers.get(self.behind_views(x)) for x in op.operands)
        may_contract = any(s and label_of(s) in ("multiply", "negate", "square") for s in sources)
        is_sum = label in ("add", "subtract") and is_float(dtype)
        return in_register(dtype) == dtype and not (is_sum and may_contract)

    def repeats(self, op: ir.Operation) -> int:
        """Return how many ops would share the kernel of a small one, as the layers of a model do.

        They count only between other kernels. Elsewhere XLA may compile them whole.
        """
        is_between = self.region[op] in self._with_kernels
        return self._alike[_kind(op)] if is_between and op.operands[0].type.size > MAX_TINY else 1

    def is_reduction(self, value: ir.Value) -> bool:
        return value in self.producers and self.producers[value].name == "stablehlo.reduce"

    def is_only_reduced(self, value: ir.Value) -> bool:
        """Whether all uses of `value` end in sums or extremes, which YNNPACK joins into one."""
        pending = [value]
        for user in (user for own in pending for user in self.users[own]):
            if user and (user.name in VIEWS or label_of(user)):
                pending += {*user.results}.difference(pending)
            elif not (user and user.name == "stablehlo.reduce" and commutative_reducer(user)):
                return False
        return is_float(value.type.dtype)

    def latest(self, value: ir.Value) -> int:
        """Return the position of the last op that `value` needs, of those that XLA cannot fuse."""
        return self._latest.get(value, -1)

    def fused_after(self, value: ir.Value) -> set[ir.Value]:
        """Return `value` and what is made from it, as far as `latest` does not tell them apart."""
        found, pending, position = {value}, [value], self.position[self.producers[value]]
        for user in (user for own in pending for user in self.users[own]):
            for result in user.results if user else ():
                if result not in found and self.latest(result) < position:
                    found.add(result)
                    pending.append(result)
        return found

    def origin(self, value: ir.Value) -> int:
        """Return the number of elements of the largest stored array that `value` is made from."""
        return self._origin.get(value, value.type.size)

    def is_virtual(self, value: ir.Value) -> bool:
        return value.type.size >= MIN_GROWTH * self.origin(value)

    def may_recompute(self, value: ir.Value) -> bool:
        """Whether computing `value` again gives the same bits, and costs no more than reading."""
        return value in self._traffic

    def shrinks_if_recomputed(self, value: ir.Value) -> bool:
        return self._traffic.get(value, bytes_of(value)) < bytes_of(value)

    def behind_views(self, value: ir.Value) -> ir.Value:
        while (op := self.producers.get(value)) and op.name in VIEWS:
            value = op.operands[0]
        return value

    def users_past_views(self, value: ir.Value) -> list[ir.Operation | None]:
        users = list(self.users[value])
        for user in users:
            if user and user.name in VIEWS:
                users += self.users[user.results[0]]
        return [user for user in users if not user or user.name not in VIEWS]

    def data(self, value: ir.Value) -> np.ndarray[Any, Any] | None:
        op = self.producers.get(value)
        return op.attributes["value"] if op and op.name == "stablehlo.constant" else None

    def number(self, value: ir.Value) -> Any:
        """Return the NumPy scalar that all of `value` is known to be, or None."""
        source, dtype = self.behind_views(value), value.type.dtype
        if (op := self.producers.get(source)) and label_of(op) == "convert" and is_float(dtype):
            number = self.number(op.operands[0])  # JAX leaves ``clip(x, 0, 6)`` so
            return dtype.type(number) if number in _EXACT_IN_EVERY_FLOAT else None
        data = self.data(source)
        is_uniform = data is not None and (data.size == 1 or (data.size and not any(data.strides)))
        return data.flat[0] if data is not None and is_uniform else None

    def add(self, ops: Iterable[ir.Operation], beside: ir.Operation, before: bool = False) -> None:
        """Add ops at the place of another, or just before. One may define an old value anew."""
        position = self.position[beside] - before
        for op in ops:
            for result in op.results:
                self._origin.pop(result, None)
                self._traffic.pop(result, None)
            self.position[op], self.region[op] = position, self.region[beside]
            self._analyze(op, position)

    def replace(
        self, emit: ir.Emitter, anchor: ir.Operation, new: Mapping[ir.Value, ir.Value]
    ) -> None:
        """Add the ops of `emit`, and define each key of `new` anew as the value that it maps to."""
        for old, value in new.items():
            self.claimed.add(self.producers[old])
            emit("reshape", value, dims=old.type.dims)
            emit.operations[-1] = dataclasses.replace(emit.operations[-1], results=(old,))
        self.claimed.add(anchor)
        self._with_kernels.add(self.region[anchor])
        self.add(emit.operations, anchor)

    def operations(self, region: ir.Region) -> Sequence[ir.Operation]:
        """Return the ops that `region` needs by now, in an order that can run."""
        gone = self.claimed | self.inner_reductions
        current = (self.rewritten.get(op, op) for op in region.operations)
        roots = [op for op in current if op.name not in FUSED_BY_XLA and op not in gone]
        needed = self._with_inputs(roots + self._producers_in(region, region.results), region)
        return self._with_inputs(sorted(needed, key=self.position.__getitem__), region)

    def _with_inputs(self, ops: list[ir.Operation], region: ir.Region) -> list[ir.Operation]:
        done: dict[ir.Operation, None] = {}
        stack = ops[::-1]
        while stack:
            op = stack[-1]
            inputs = [*op.operands, *(x for inner in op.regions for x in inner.captures)]
            missing = [own for own in self._producers_in(region, inputs) if own not in done]
            stack += missing
            if not missing:
                done[stack.pop()] = None
        return list(done)

    def _producers_in(self, region: ir.Region, values: Iterable[ir.Value]) -> list[ir.Operation]:
        ops = map(self.producers.get, values)
        return [op for op in ops if op and self.region[op] is region]
