"""Expressions that a compiler may simplify by a rule that holds for real numbers only."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from xlacore.conformance._cases._case import Case, GoldenCheck
from xlacore.conformance._cases._table import COMBINED, Results
from xlacore.conformance._oracles import evaluate
from xlacore.conformance._programs import Generator, dtypes, hard_values, is_subnormal
from xlacore.ir import (
    BY_DTYPE,
    DType,
    Tensor,
)
from xlacore.ir import tensor as xp
from xlacore.runtime import Tolerance

Expressions = Callable[[Tensor, Tensor], Results]


def _cancelling(x: Tensor, y: Tensor) -> Results:
    return [x - x, x * 0, x / x, x + -x, (x + y) - y, (x - y) + y, x * y / y, 0 / x]


def _regrouping(x: Tensor, y: Tensor) -> Results:
    info = xp.finfo(x.dtype)
    large, rounder = 2.0 ** (info.maxexp * 3 // 4), 1.5 * 2.0**info.nmant
    yield from ((x + rounder) - rounder, x / large / large, x * large * large)
    yield from (x * 0.5 + y * 0.5, x / y / y)


def _comparing(x: Tensor, y: Tensor) -> Results:
    yield from (x == x, x != x, x <= x, ~(x < y), abs(x) >= 0, x * x >= 0, x - y == 0, x + 1 > x)
    yield from (xp.where(x > y, x, y), xp.where(x < y, x, y), xp.where(x < 0, -x, x))
    yield from (xp.where(x == y, x, y), xp.maximum(x, 0))
    yield from (xp.where(x < y, x, 0), xp.where(x < y, 0, x))


def _undoing(x: Tensor, y: Tensor) -> Results:
    """Apply functions and their inverses. Nothing overflows, so only signs and NaN can differ."""
    small = xp.where(abs(x) < 8, x, -3)
    return [xp.sqrt(small * small), xp.square(xp.sqrt(small)), xp.exp(xp.log(small))]


def _converting(x: Tensor, y: Tensor) -> Results:
    small = xp.where(abs(x) < 100, x, 0)
    return [small.astype(np.int32).astype(x.dtype), x.astype(bool).astype(x.dtype)]


def _bounding(x: Tensor, y: Tensor) -> Results:
    """Apply every pair of the exact functions that a compiler merges or cancels."""

    def clamp(low: int, high: int) -> Callable[[Tensor], Tensor]:
        return lambda x: xp.full_like(x, low).apply("clamp", x, xp.full_like(x, high))

    steps: list[Any] = [operator.neg, abs, xp.sign, clamp(-1, 1), clamp(2, 3), clamp(3, 2)]
    steps += [lambda x: xp.maximum(x, 0), lambda x: xp.minimum(x, -1), lambda x: xp.maximum(x, y)]
    steps += [lambda x: xp.where(~(x < y), x, y), lambda x: y - x]
    for narrow in (xp.float16, xp.bfloat16) if x.type.kind == "float" else ():
        steps.append(lambda x, narrow=narrow: x.astype(narrow).astype(x.dtype))
    return [xp.stack([second(first(x)) for second in steps], axis=1) for first in steps]


def _by_constants(x: Tensor, y: Tensor) -> Results:
    """Divide by constants. A compiler shifts or multiplies instead, which rounds down."""
    pairs = itertools.product(("divide", "remainder"), (2, 8, 3, 7, 100))
    divided = [xp.elementwise(label, x, n) for label, n in pairs]
    return [*divided, divided[0] * 2, (x << 3) >> 3, (x >> 3) << 3, x * 8, x * 1, x & 0]


def _wrapping(x: Tensor, y: Tensor) -> Results:
    yield from (xp.elementwise("divide", x * 2, 2), x + 1 > x, x - y < 0, x * x >= 0, -x < 0)
    yield from (x.astype(narrow).astype(x.dtype) for narrow in (xp.int8, xp.bool))


_EXPRESSIONS: Sequence[tuple[Expressions, str]] = [
    (_cancelling, "f32 f64"),
    (_regrouping, "f32 f64"),
    (_comparing, "f32 f64 bf16"),
    (_undoing, "f32"),
    (_converting, "f32 f64"),
    (_bounding, "f32 s32"),
    (_by_constants, "s8 s32 s64 u8 u32"),
    (_wrapping, "s32 s64 u32"),
]


def cases() -> Iterator[Case]:
    for expressions, names in _EXPRESSIONS:
        for dtype in dtypes(names):
            make = functools.partial(_check, expressions, dtype)
            yield Case(COMBINED, BY_DTYPE[dtype].name, expressions.__name__.lstrip("_"), make)


def _check(expressions: Expressions, dtype: DType) -> GoldenCheck:
    pool = hard_values(dtype)
    if is_float := BY_DTYPE[dtype].kind == "float":
        # Some devices flush subnormal numbers, which the least and the largest would lead to.
        sizes = np.abs(pool.astype(float))
        pool = pool[~((sizes > 0) & (sizes < 0.5))]
        pool = np.concatenate([pool, np.array([2**-30, 2**40, -(2**40), -7.25]).astype(dtype)])
    operands = [pool[index.ravel()] for index in np.indices((len(pool),) * 2)]
    for _ in range(2):
        g = Generator(0)
        results = list(expressions(*(g.argument(operand, dtype) for operand in operands)))
        program = g.program([result.value for result in results])
        values = evaluate(program.module.main.body.operations, program.known)
        expected = [values[result.value] for result in results]
        rows = (is_subnormal(array).reshape(len(array), -1) for array in expected)
        is_normal = ~np.concatenate(list(rows), 1).any(1)
        operands = [operand[is_normal] for operand in operands]
    return GoldenCheck(program, expected, Tolerance(2 * is_float, signed_zeros=False))
