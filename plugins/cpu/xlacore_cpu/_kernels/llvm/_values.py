"""Scalars and vectors in registers, whose operators write LLVM's instructions."""

from __future__ import annotations

import dataclasses
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from xlacore_cpu._kernels.llvm._text import BOOL, F32, S64, DType, Text, is_float, type_name

Like: TypeAlias = "Var | float"

_U16, _U32 = np.dtype(np.uint16), np.dtype(np.uint32)


class Var:
    """A vector, or with one lane a scalar. A scalar or a number beside a vector fills its lanes."""

    __slots__ = ("dtype", "lanes", "name", "text")

    def __init__(self, text: Text, name: str, dtype: DType, lanes: int = 1) -> None:
        self.text, self.name, self.dtype, self.lanes = text, name, dtype, lanes

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def _new(self, expression: str, dtype: DType | None = None) -> Var:
        own = self.dtype if dtype is None else dtype
        return Var(self.text, self.text.value(expression), own, self.lanes)

    def like(self, number: float) -> Var:
        return constant(self.text, number, self.dtype, self.lanes)

    def _binary(self, other: Like, names: str, dtype: DType | None = None) -> Var:
        """`names` has the instruction for floats, for signed and for unsigned integers."""
        a, b = matched(self, other)
        name = names.split(",")[0 if is_float(a.dtype) else 1 if a.dtype.kind == "i" else 2]
        return a._new(f"{name} {a}, {b.name}", dtype)

    def __add__(self, other: Like) -> Var:
        return self._binary(other, "fadd,add,add")

    def __sub__(self, other: Like) -> Var:
        return self._binary(other, "fsub,sub,sub")

    def __rsub__(self, other: float) -> Var:
        return self.like(other) - self

    def __mul__(self, other: Like) -> Var:
        return self._binary(other, "fmul,mul,mul")

    def __truediv__(self, other: Like) -> Var:
        return self._binary(other, "fdiv")

    def __rtruediv__(self, other: float) -> Var:
        return self.like(other) / self

    def __and__(self, other: Like) -> Var:
        return self._binary(other, ",and,and")

    def __or__(self, other: Like) -> Var:
        return self._binary(other, ",or,or")

    def __xor__(self, other: Like) -> Var:
        return self._binary(other, ",xor,xor")

    def __lshift__(self, other: Like) -> Var:
        return self._binary(other, ",shl,shl")

    def __rshift__(self, other: Like) -> Var:
        return self._binary(other, ",ashr,lshr")

    def __lt__(self, other: Like) -> Var:
        return self._binary(other, "fcmp olt,icmp slt,icmp ult", BOOL)

    def __le__(self, other: Like) -> Var:
        return self._binary(other, "fcmp ole,icmp sle,icmp ule", BOOL)

    def __gt__(self, other: Like) -> Var:
        return self._binary(other, "fcmp ogt,icmp sgt,icmp ugt", BOOL)

    def __ge__(self, other: Like) -> Var:
        return self._binary(other, "fcmp oge,icmp sge,icmp uge", BOOL)

    def equals(self, other: Like) -> Var:
        return self._binary(other, "fcmp oeq,icmp eq,icmp eq", BOOL)

    def is_nan(self) -> Var:
        return self._binary(self, "fcmp uno", BOOL)

    def __invert__(self) -> Var:
        return self ^ -1

    def __neg__(self) -> Var:
        return self._new(f"fneg {self}") if is_float(self.dtype) else 0 - self

    def __abs__(self) -> Var:
        return intrinsic("fabs", self) if is_float(self.dtype) else where(self < 0, -self, self)

    def view(self, dtype: DType | str) -> Var:
        """Return the same bits as another type of the same width."""
        dtype = np.dtype(dtype)
        if (type := type_name(dtype, self.lanes)) == self.type:
            return Var(self.text, self.name, dtype, self.lanes)
        return self._new(f"bitcast {self} to {type}", dtype)

    def bits(self, kind: str = "i") -> Var:
        return self.view(f"{kind}{self.dtype.itemsize}")

    def astype(self, dtype: DType | str) -> Var:
        """A float must be within the range of an integer that it becomes, and exact as a bf16."""
        old, new = self.dtype, np.dtype(dtype)
        if old == new:
            return self
        if old.kind == "V":
            return (self.view(_U16).astype(_U32) << 16).view(F32).astype(new)
        if new.kind == "V":
            return (self.astype(F32).view(_U32) >> 16).astype(_U16).view(new)
        if new == BOOL:
            return ~self.equals(0)
        sign = "s" if old.kind == "i" else "u"
        if is_float(old) and is_float(new):
            name = "fpext" if new.itemsize > old.itemsize else "fptrunc"
        elif is_float(old) or is_float(new):
            name = f"{sign}itofp" if is_float(new) else "fptosi" if new.kind == "i" else "fptoui"
        elif old == BOOL or new.itemsize > old.itemsize:
            name = "sext" if sign == "s" else "zext"
        else:
            name = "trunc" if new.itemsize < old.itemsize else "bitcast"
        return self._new(f"{name} {self} to {type_name(new, self.lanes)}", new)

    def spread(self, lanes: int) -> Var:
        """Return a scalar in each of `lanes`, or a vector as it is."""
        if self.lanes == lanes:
            return self
        type = type_name(self.dtype, lanes)
        if not self.name.startswith("%"):
            return Var(self.text, f"splat ({self})", self.dtype, lanes)
        first = self.text.value(f"insertelement {type} poison, {self}, i32 0")
        return Var(self.text, first, self.dtype, lanes).shuffle([0] * lanes)

    def shuffle(self, lanes: Iterable[int], other: Var | None = None) -> Var:
        """Pick lanes of this vector, and from its length on those of `other`, by default zeros."""
        picked = list(lanes)
        if len(picked) == 1:
            name = self.text.value(f"extractelement {self}, i32 {picked[0]}")
        else:
            second = f"{self.type} zeroinitializer" if other is None else other
            mask = vector(self.text, picked, np.dtype(np.int32))
            name = self.text.value(f"shufflevector {self}, {second}, {mask}")
        return Var(self.text, name, self.dtype, len(picked))


def constant(text: Text, number: Any, dtype: DType, lanes: int = 1) -> Var:
    """Floats must be f32 or f64."""
    if is_float(dtype):
        name = f"0x{struct.pack('>d', float(dtype.type(number))).hex()}"
    elif dtype == BOOL:
        name = "true" if number else "false"
    else:
        half = 2 ** (8 * dtype.itemsize - 1)
        name = str((int(number) + half) % (2 * half) - half)
    return Var(text, name, dtype).spread(lanes)


def vector(text: Text, numbers: Sequence[Any], dtype: DType) -> Var:
    """The numbers must be integers or booleans."""
    if len(numbers) == 1:
        return constant(text, numbers[0], dtype)
    type = type_name(dtype)
    return Var(text, f"<{', '.join(f'{type} {int(n)}' for n in numbers)}>", dtype, len(numbers))


def matched(*operands: Like, lanes: int = 1) -> list[Var]:
    """Give all the operands the type of the first that is not a number, and the most lanes."""
    typed = [x for x in operands if isinstance(x, Var)]
    lanes = max(lanes, *(x.lanes for x in typed))
    text, dtype = typed[0].text, typed[0].dtype
    return [(x if isinstance(x, Var) else constant(text, x, dtype)).spread(lanes) for x in operands]


def where(condition: Var, if_true: Like, if_false: Like) -> Var:
    a, b = matched(if_true, if_false, lanes=condition.lanes)
    return a._new(f"select {condition}, {a}, {b}")


def intrinsic(name: str, *operands: Like) -> Var:
    """Call one of LLVM's functions whose operands and result have one type."""
    given = matched(*operands)
    return given[0]._new(f"call {given[0].type} @llvm.{name}({', '.join(map(str, given))})")


def fma(a: Like, b: Like, c: Like) -> Var:
    return intrinsic("fma", a, b, c)


def can_scale(x: Var) -> bool:
    """Whether there is an instruction for `scaled`."""
    return x.text.has_avx512 and x.lanes * x.dtype.itemsize == 64


def scaled(x: Var, n: Var, zero_where: Var) -> Var:
    """Return ``x * 2 ** n``, for a float n that is a whole number."""
    mask = x.text.value(f"bitcast {~zero_where} to i{x.lanes}")
    name = f"llvm.x86.avx512.mask.scalef.p{'s' if x.dtype == F32 else 'd'}.512"
    return x._new(f"call {x.type} @{name}({x}, {n}, {x.like(0)}, i{x.lanes} {mask}, i32 4)")


def round_to_bf16(x: Var) -> Var:
    """Return the nearest bf16 as an f32."""
    bits = x.view(_U32)
    rounded = where(x.is_nan(), bits | 0x400000, bits + ((bits >> 16) & 1) + 0x7FFF)
    return (rounded & 0xFFFF0000).view(F32)


def interleaved(function: Callable[..., Var], most: int, *operands: Sequence[Var]) -> Iterator[Var]:
    """Like `map`, but join up to `most` vectors into one, so that their instructions alternate."""
    for first in range(0, len(operands[0]), most):
        parts = [own[first : first + most] for own in operands]
        result, count, lanes = function(*map(_joined, parts)), len(parts[0]), parts[0][0].lanes
        for start in range(0, count * lanes, lanes):
            yield result.shuffle(range(start, start + lanes)) if count > 1 else result


def _joined(parts: Sequence[Var]) -> Var:
    while len(parts) > 1:
        pairs = zip(parts[::2], [*parts[1::2], None], strict=False)
        parts = [a.shuffle(range(2 * a.lanes), b) for a, b in pairs]
    return parts[0]


def transposed(rows: Sequence[Var]) -> list[Var]:
    """Transpose a square of vectors, by exchanging ever smaller blocks across its diagonal."""
    rows, size = list(rows), len(rows)
    for block in (size >> level for level in range(1, size.bit_length())):
        upper = [size + i - block if i & block else i for i in range(size)]
        lower = [size + i if i & block else i + block for i in range(size)]
        for i in (i for i in range(size) if not i & block):
            a, b = rows[i], rows[i + block]
            rows[i], rows[i + block] = a.shuffle(upper, b), a.shuffle(lower, b)
    return rows


@dataclasses.dataclass(frozen=True, slots=True)
class Int:
    """A position or a count that is known only at run time: a register plus a number.

    The number is kept apart, so that neighbouring elements share the arithmetic of an address.
    """

    text: Text
    name: str
    offset: int = 0

    @property
    def var(self) -> Var:
        base = Var(self.text, self.name, S64)
        return base + self.offset if self.offset else base

    def _new(self, instruction: str, other: str | int, offset: int) -> Int:
        return Int(self.text, self.text.value(f"{instruction} i64 {self.name}, {other}"), offset)

    def __add__(self, other: Scalar) -> Int:
        if isinstance(other, int):
            return Int(self.text, self.name, self.offset + other)
        return self._new("add", other.name, self.offset + other.offset)

    __radd__ = __add__

    def __sub__(self, other: Scalar) -> Scalar:
        if isinstance(other, Int) and other.name == self.name:
            return self.offset - other.offset
        return self + other * -1

    def __rsub__(self, other: int) -> Scalar:
        return self * -1 + other

    def __mul__(self, factor: int) -> Scalar:
        if factor in (0, 1):
            return self if factor else 0
        return self._new("mul", factor, self.offset * factor)

    __rmul__ = __mul__

    def __floordiv__(self, divisor: int) -> Int:
        """It must not be negative, here and for `%`."""
        return self if divisor == 1 else as_int(self.var)._new("udiv", divisor, 0)

    def __mod__(self, divisor: int) -> Scalar:
        return 0 if divisor == 1 else as_int(self.var)._new("urem", divisor, 0)


Scalar: TypeAlias = int | Int


def as_int(x: Var) -> Int:
    return Int(x.text, x.astype(S64).name)


def lane_bits(mask: Var) -> Var:
    """Return an s64 with a bit for each lane of a vector of booleans, the first lowest."""
    name = mask.text.value(f"bitcast {mask} to i{mask.lanes}")
    if mask.lanes < 64:
        name = mask.text.value(f"zext i{mask.lanes} {name} to i64")
    return Var(mask.text, name, S64)


def count_lanes(mask: Var) -> Int:
    return as_int(intrinsic("ctpop", lane_bits(mask)))


def least(a: Scalar, b: Scalar) -> Scalar:
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b)
    return as_int(intrinsic("smin", *(x if isinstance(x, int) else x.var for x in (a, b))))


def greatest(a: Scalar, b: Scalar) -> Scalar:
    if isinstance(a, int) and isinstance(b, int):
        return max(a, b)
    return as_int(intrinsic("smax", *(x if isinstance(x, int) else x.var for x in (a, b))))
