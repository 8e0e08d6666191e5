"""The body of a kernel: its loops, its variables and its memory."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from xlacore.pjrt import MachineKernel
from xlacore_cpu._kernels.llvm._target import Target
from xlacore_cpu._kernels.llvm._text import BOOL, S32, S64, DType, Text, type_name
from xlacore_cpu._kernels.llvm._values import Int, Scalar, Var, constant, vector

CACHE_LINE = 64
MAX_STRIDE_TO_SHUFFLE = 8
"""Up to this stride it is quicker to load all that lies between the elements than to gather."""

_U8 = np.dtype(np.uint8)


class Code:
    """Writing to it and to its values makes the function that does one task."""

    def __init__(self, target: Target) -> None:
        self.target, self.text = target, Text(target.has_avx512)
        self.task = Int(self.text, "%task")
        self.previous = Int(self.text, "%previous")
        """The task that this thread did last, or -1."""
        self._scratch_bytes = 0

    def kernel(self, name: str, tasks: int, threads: int, flops: int = 0) -> MachineKernel:
        head = (
            "define void @kernel(ptr %arrays, ptr %scratch, i64 %task, i64 %previous) nounwind "
            f'"min-legal-vector-width"="{self.target.vector_bits}" {{'
        )
        assembly = "\n".join([head, *self.text.prologue, *self.text.lines, "ret void", "}"])
        return MachineKernel(name, assembly, tasks, threads, self._scratch_bytes, flops)

    def array(self, number: int, dtype: DType) -> Pointer:
        """Return an operand or, counting on from those, a result."""
        at, name = self.text.name(), self.text.name()
        self.text.prologue.append(f"{at} = getelementptr ptr, ptr %arrays, i64 {number}")
        self.text.prologue.append(f"{name} = load ptr, ptr {at}")
        return Pointer(self, name, dtype)

    def scratch(self, count: int, dtype: DType) -> Pointer:
        """Return memory of the thread's own. A vector that starts within it fits too."""
        start, size = self._scratch_bytes, count * dtype.itemsize
        self._scratch_bytes += size + -size % CACHE_LINE + CACHE_LINE
        return Pointer(self, "%scratch", dtype, start // dtype.itemsize)

    def constant(self, number: Any, dtype: DType, lanes: int = 1) -> Var:
        return constant(self.text, number, dtype, lanes)

    def vector(self, numbers: Any, dtype: DType) -> Var:
        return vector(self.text, numbers, dtype)

    def var(self, scalar: Scalar) -> Var:
        return self.constant(scalar, S64) if isinstance(scalar, int) else scalar.var

    def first_lanes(self, count: int, lanes: int) -> Var:
        return self.vector([lane < count for lane in range(lanes)], BOOL)

    def access_mask(self, count: int, lanes: int) -> Var:
        """Like `first_lanes`, for a load or a store.

        LLVM is kept from seeing the mask, since it miscompiles a narrowing store of one lane.
        """
        if count == lanes or not self.target.has_avx512:
            return self.first_lanes(count, lanes)
        numbers = self.vector(range(lanes), S32)
        return numbers < (self.task.var >> 63).astype(S32) + count

    def cell(self, initial: Var) -> Cell:
        """Return a variable. LLVM keeps it in a register."""
        self.text.prologue.append(f"{(name := self.text.name())} = alloca {initial.type}")
        cell = Cell(name, initial)
        cell.value = initial
        return cell

    def range(self, start: Scalar, stop: Scalar, step: int = 1) -> Iterator[Scalar]:
        """Make a loop of the ops that a ``for`` statement writes in its one turn."""
        if isinstance(length := stop - start, int) and length <= step:
            yield from [start] * (length > 0)
            return
        counter = self.cell(self.var(start))
        enters = "true" if isinstance(length, int) else (self.var(start) < self.var(stop)).name
        for body, end in self.text.block(enters):
            yield Int(self.text, (current := counter.value).name)
            counter.value = after = current + step
            self.text.write(f"br {after < self.var(stop)}, label {body}, label {end}")

    def repeat(self) -> Iterator[Cell]:
        """Make a loop that ends after the turn in which the cell that this yields is set false."""
        goes_on = self.cell(self.constant(True, BOOL))
        for body, end in self.text.block("true"):
            yield goes_on
            self.text.write(f"br {goes_on.value}, label {body}, label {end}")

    def while_(self, condition: Callable[[], Var]) -> Iterator[None]:
        """Make a loop that tests a condition, which is made of cells, before each turn."""
        for body, end in self.text.block(condition().name):
            yield
            self.text.write(f"br {condition()}, label {body}, label {end}")

    def set_bits(self, bits: Var) -> Iterator[Int]:
        """Make a loop over the places of the bits that are set, from the lowest."""
        left = self.cell(bits)
        for _ in self.while_(lambda: left.value.astype(BOOL)):
            now = left.value
            left.value = now & (now - 1)
            yield Int(self.text, self.text.value(f"call i64 @llvm.cttz.i64({now}, i1 true)"))

    @contextlib.contextmanager
    def when(self, condition: Var) -> Iterator[None]:
        for _, end in self.text.block(condition.name):
            yield
            self.text.write(f"br label {end}")

    def if_equal(self, a: Scalar, b: Scalar) -> Iterator[None]:
        """Like `when`, as a ``for`` statement, so that it can be decided now if both are known."""
        if isinstance(a, int) and isinstance(b, int):
            yield from [None] * (a == b)
        else:
            with self.when(self.var(a).equals(self.var(b))):
                yield


@dataclasses.dataclass(eq=False)
class Cell:
    _address: str
    _like: Var

    @property
    def value(self) -> Var:
        like = self._like
        name = like.text.fresh(f"load {like.type}, ptr {self._address}")
        return Var(like.text, name, like.dtype, like.lanes)

    @value.setter
    def value(self, new: Var) -> None:
        new.text.lines.append(f"store {new.spread(self._like.lanes)}, ptr {self._address}")


@dataclasses.dataclass(frozen=True)
class Pointer:
    """The address of an element. A boolean takes a byte."""

    code: Code
    base: str
    dtype: DType
    offset: int = 0

    @property
    def _stored(self) -> DType:
        return _U8 if self.dtype == BOOL else self.dtype

    def _moved(self, base: str, by: str) -> str:
        return self.code.text.value(f"getelementptr {type_name(self._stored)}, ptr {base}, {by}")

    def __add__(self, count: Scalar) -> Pointer:
        if isinstance(count, int):
            return Pointer(self.code, self.base, self.dtype, self.offset + count)
        base = self._moved(self.base, f"i64 {count.name}")
        return Pointer(self.code, base, self.dtype, self.offset + count.offset)

    def __str__(self) -> str:
        return self._moved(self.base, f"i64 {self.offset}") if self.offset else self.base

    def unless(self, condition: Var, other: Pointer) -> Pointer:
        """Return this address, or `other` if `condition` holds."""
        name = self.code.text.value(f"select {condition}, ptr {other}, ptr {self}")
        return Pointer(self.code, name, self.dtype)

    def load(self, lanes: int = 1, count: int | None = None, stride: int = 1) -> Var:
        """Read `count` elements, by default one for each lane. The other lanes are zero."""
        count, text = lanes if count is None else count, self.code.text
        type, size = type_name(self._stored, lanes), self.dtype.itemsize
        if stride == 1 or count == 1:
            if count == lanes:
                name = text.read(f"load {type}, ptr {self}, align {size}")
            elif self.code.target.has_avx512:
                name = text.read(self._masked("load", f"ptr {self}", count, lanes))
            else:
                return _widened(self.load(count), range(count), lanes)
            return Var(text, name, self._stored, lanes).astype(self.dtype)
        if abs(stride) <= min(MAX_STRIDE_TO_SHUFFLE, lanes // 2):
            return self._picked(range(0, count * stride, stride), lanes)
        name = text.read(self._masked("gather", self._each(lanes, stride), count, lanes))
        return Var(text, name, self._stored, lanes).astype(self.dtype)

    def _picked(self, places: range, lanes: int) -> Var:
        """Load all that lies between `places`, a vector at a time, and keep only those."""
        picked = Var(self.code.text, "zeroinitializer", self._stored, lanes)
        for start in range(min(places), end := max(places) + 1, lanes):
            raw = dataclasses.replace(self + start, dtype=self._stored)
            mask = list(range(lanes))
            for lane, place in enumerate(places):
                mask[lane] = lanes + place - start if 0 <= place - start < lanes else lane
            picked = picked.shuffle(mask, raw.load(lanes, min(lanes, end - start)))
        return picked.astype(self.dtype)

    def load_once(self) -> Var:
        """Read one element by an instruction of its own, which LLVM will not merge with others."""
        type = type_name(self.dtype)
        return Var(
            self.code.text, self.code.text.fresh(f"load volatile {type}, ptr {self}"), self.dtype
        )

    def gather(self, places: Var) -> Var:
        """Read the element at each of a vector of places."""
        each = f"<{places.lanes} x ptr> {self._moved(str(self), str(places))}"
        name = self.code.text.read(self._masked("gather", each, places.lanes, places.lanes))
        return Var(self.code.text, name, self._stored, places.lanes).astype(self.dtype)

    def store(self, value: Var, count: int | None = None, stride: int = 1) -> None:
        """Write the first `count` lanes of `value`, by default all."""
        value, text = value.astype(self.dtype).astype(self._stored), self.code.text
        count, size = value.lanes if count is None else count, self.dtype.itemsize
        if stride != 1 and count > 1:
            to = f"scatter({value}, {self._each(value.lanes, stride)}"
        elif count < value.lanes and self.code.target.has_avx512:
            to = f"store({value}, ptr {self}"
        else:
            value = value if count == value.lanes else value.shuffle(range(count))
            text.write(f"store {value}, ptr {self}, align {size}")
            return
        mask = self.code.access_mask(count, value.lanes)
        text.write(f"call void @llvm.masked.{to}, i32 {size}, {mask})")

    def prefetch(self, writes: bool = False) -> None:
        """Start bringing the address into the second-level cache. Any address is allowed."""
        call = f"call void @llvm.prefetch(ptr {self}, i32 {int(writes)}, i32 2, i32 1)"
        self.code.text.lines.append(call)

    def _each(self, lanes: int, stride: int) -> str:
        steps = self.code.vector(range(0, lanes * stride, stride), S64)
        return f"<{lanes} x ptr> {self._moved(str(self), str(steps))}"

    def _masked(self, how: str, source: str, count: int, lanes: int) -> str:
        type, mask = type_name(self._stored, lanes), self.code.access_mask(count, lanes)
        arguments = f"{source}, i32 {self.dtype.itemsize}, {mask}, {type} zeroinitializer"
        return f"call {type} @llvm.masked.{how}({arguments})"


def _widened(x: Var, picked: range, lanes: int) -> Var:
    x = x.spread(2) if x.lanes == 1 else x
    return x.shuffle([*picked, *[x.lanes] * (lanes - len(picked))])
