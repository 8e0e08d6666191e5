"""Every elementwise op over its dtypes, on ordinary values and on every mix of hard ones."""

import functools
import itertools
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from xlacore.conformance._cases._case import Case, GoldenCheck
from xlacore.conformance._forms import DOMAINS, ELEMENTWISE, takes
from xlacore.conformance._oracles import (
    ELEMENTARY,
    SPECIAL,
    elementwise,
    is_well_conditioned,
    tolerance_for,
)
from xlacore.conformance._programs import (
    COMMON_DTYPES,
    Generator,
    array_of,
    dtypes,
    hard_values,
    is_subnormal,
    mixed_values,
    subnormal_values,
)
from xlacore.ir import (
    BY_DTYPE,
    ELEMENT_TYPES,
    Array,
    DType,
    ElementType,
    TensorType,
    integer_range,
)

_IN_EVERY_SMALL_FLOAT = ("add", "compare", "multiply", "select")
_COMMON_SMALL_FLOATS = ("f8e4m3fn", "f8e5m2")
_WITH_SUBNORMALS = ("abs", "add", "ceil", "compare", "floor", "log", "multiply", "negate", "sqrt")
_CONVERTED = dtypes("pred s4 s8 s32 s64 u4 u8 u32 u64 f8e4m3fn bf16 f16 f32 f64 c64 c128")


def cases() -> Iterator[Case]:
    for (name, (arity, _)), element in itertools.product(ELEMENTWISE.items(), ELEMENT_TYPES):
        is_rare = (
            element.kind == "float"
            and element.bits <= 8
            and element.name not in _COMMON_SMALL_FLOATS
        )
        if takes(name, element.dtype) and (
            not is_rare or name.partition(".")[2] in _IN_EVERY_SMALL_FLOAT
        ):
            for variant in _variants(name, element):
                make = functools.partial(_check, name, [element.dtype] * arity, variant)
                yield Case(name, element.name, variant, make, is_open=variant == "open")
    for source, target in itertools.product(dict.fromkeys(_CONVERTED + COMMON_DTYPES), repeat=2):
        is_optional = source not in _CONVERTED or target not in _CONVERTED
        for variant in ("limits", "open")[: 1 + _can_lose(source, target)]:
            make = functools.partial(_check, "stablehlo.convert", [source], variant, dtype=target)
            yield Case(
                "stablehlo.convert",
                BY_DTYPE[source].name,
                f"{variant}_to_{BY_DTYPE[target].name}",
                make,
                is_open=variant == "open",
                is_optional=is_optional,
            )
    for element in ELEMENT_TYPES:
        make = functools.partial(_constants, element.dtype)
        yield Case("stablehlo.constant", element.name, "limits", make)


def _constants(dtype: DType) -> GoldenCheck:
    g = Generator(str(dtype))
    # Programs write short constants as numbers, and long ones as bytes.
    arrays = [mixed_values(g.rng, TensorType(dtype, dims)) for dims in ((), (3, 7), (1000,))]
    return GoldenCheck(g.program([g.constant(array) for array in arrays]), arrays)


def _variants(name: str, element: ElementType) -> Iterator[str]:
    label = name.partition(".")[2]
    yield "ordinary"
    if element.kind == "complex":  # where the spec is silent on infinities and on cuts
        yield from ["limits"] * (label in ("compare", "maximum", "minimum", "multiply", "sign"))
    elif name not in ("chlo.polygamma", "chlo.zeta"):
        yield "limits"
    if element.kind in ("signed", "unsigned") and label in ("divide", "remainder"):
        yield "open"
    if element.kind == "float" and element.bits > 8 and label in _WITH_SUBNORMALS:
        yield "subnormal"
    if element.name == "f32":
        yield "empty"


@functools.cache
def _can_lose(source: DType, target: DType) -> bool:
    g = Generator(0)
    g("convert", g.given(hard_values(source)), dtype=target)
    return bool(elementwise(g.operations[0], [hard_values(source)])[1].any())


def _check(name: str, types: Sequence[DType], variant: str, **attrs: Any) -> GoldenCheck:
    label = name.partition(".")[2]
    operands = _operands(label, types, variant, random.Random(f"{name} {types[0]}"))
    if label == "select":
        operands[0] = np.arange(operands[0].size).reshape(operands[0].shape) % 3 == 0
    g = Generator(0)
    _apply(g, name, operands, attrs)
    outcomes = [elementwise(op, operands) for op in g.operations]
    keep = np.logical_or.reduce([is_open for _, is_open in outcomes]) == (variant == "open")
    if variant != "subnormal" and types[0].itemsize > 1:
        keep &= ~np.logical_or.reduce([is_subnormal(result) for result, _ in outcomes])
    if label == "multiply" and types[0].name == "float8_e8m0fnu":  # it has no 0 to underflow to
        keep &= ~(operands[0].astype(float) * operands[1].astype(float) < 2.0**-127)
    if name in ELEMENTARY | SPECIAL and variant == "limits":
        keep &= is_well_conditioned(operands, outcomes[0][0])
    if variant != "empty":
        operands, g = [operand[keep] for operand in operands], Generator(0)
        _apply(g, name, operands, attrs)
    expected = [result if variant == "empty" else result[keep] for result, _ in outcomes]
    results = [op.results[0] for op in g.operations]
    return GoldenCheck(g.program(results), expected, tolerance_for(g.operations[0]))


def _apply(g: Generator, name: str, operands: Sequence[Array], attrs: dict[str, Any]) -> None:
    values = [g.given(operand) for operand in operands]
    if name == "stablehlo.compare":
        orders = [None, "TOTALORDER"] if values[0].type.kind == "float" else [None]
        for direction, order in itertools.product(("EQ", "NE", "GE", "GT", "LE", "LT"), orders):
            g(name, *values, comparison_direction=direction, compare_type=order)
    elif name == "stablehlo.reduce_precision":
        for exponent_bits, mantissa_bits in ((3, 1), (2, 2)):
            g(name, *values, exponent_bits=exponent_bits, mantissa_bits=mantissa_bits)
    else:
        g(name, *values, **attrs)


def _operands(label: str, types: Sequence[DType], variant: str, rng: random.Random) -> list[Array]:
    dtype = types[0]
    if variant == "empty":
        return [np.zeros((2, 0), dtype) for _ in types]
    if variant == "ordinary":
        domains = DOMAINS.get(label, [(-4, 4)] * len(types))
        operands = [_ordinary(rng, dtype, *domain) for domain in domains]
        if label == "polygamma":
            operands[0] = np.floor(operands[0].astype(np.float64)).astype(dtype)
        return operands
    pool = hard_values(dtype)
    if variant == "subnormal":
        pool = np.concatenate([subnormal_values(dtype), array_of([0, 2], dtype)])
    if len(types) == 3:
        pool = pool[:: 1 + len(pool) // 10]
    return [pool[index.ravel()] for index in np.indices((len(pool),) * len(types))]


def _ordinary(rng: random.Random, dtype: DType, low: float, high: float) -> Array:
    kind, count = BY_DTYPE[dtype].kind, 67  # enough for vector code and its remainder
    if kind == "complex":
        values = [complex(rng.uniform(-3, 3), rng.uniform(-3, 3)) for _ in range(count)]
    elif kind == "float":
        values = [rng.uniform(low, high) for _ in range(count)]
    else:
        least, most = integer_range(dtype)
        bits = most.bit_length()
        values = [rng.randint(least, most) >> rng.randrange(bits) for _ in range(count)]
    return array_of(values, dtype)
