"""Ops that apply a scalar region across arrays: reductions, windows, map and sort."""

from collections.abc import Sequence

from xlacore.ir._attributes import FLAG, INT, INTS, PAIRS
from xlacore.ir._definition import Violation, op
from xlacore.ir._graph import Region
from xlacore.ir._ops.checks import (
    PRED,
    S32,
    check_axes,
    check_kind,
    check_lengths,
    check_positive,
    check_reducer,
    check_same_dims,
    check_same_dtype,
    check_scalar,
    check_signature,
    other_axes,
    window_counts,
)
from xlacore.ir._types import Ints, Pairs, TensorType, format_types

_ONES = INTS.optional(lambda operand, *_: (1,) * operand.rank)
_NO_PADDING = PAIRS.optional(lambda operand, *_: ((0, 0),) * operand.rank)


def _check_fold(operands: Sequence[TensorType], region: Region) -> list[TensorType]:
    count, odd = divmod(len(operands), 2)
    if odd:
        raise Violation("there must be one initial value for each input")
    inputs, initial_values = operands[:count], operands[count:]
    check_same_dims(inputs, "the inputs")
    for index, (input, initial) in enumerate(zip(inputs, initial_values, strict=True)):
        check_scalar(initial, "each initial value")
        is_promoted = initial.element.bits >= input.element.bits
        if not is_promoted or (initial,) != region.result_types[index : index + 1]:
            check_same_dtype((input, initial), "an input and its initial value")
    return check_reducer(region, inputs)


@op("stablehlo.reduce", dimensions=INTS)
def _reduce(*operands: TensorType, regions: Sequence[Region], dimensions: Ints) -> list[TensorType]:
    scalars = _check_fold(operands, regions[0])
    input = operands[0]
    check_axes(dimensions, input, "dimensions")
    dims = [input.dims[axis] for axis in other_axes(input.rank, dimensions)]
    return [scalar.with_dims(dims) for scalar in scalars]


def _windows(input: TensorType, padding: Pairs, **steps: Ints) -> Ints:
    check_lengths(input.rank, f"axis of {input}", padding=padding, **steps)
    check_positive(**steps)
    ones = (1,) * input.rank
    return window_counts(
        input.dims,
        steps["window_dimensions"],
        steps["window_strides"],
        padding,
        steps.get("base_dilations", ones),
        steps.get("window_dilations", ones),
    )


@op(
    "stablehlo.reduce_window",
    window_dimensions=INTS,
    window_strides=_ONES,
    base_dilations=_ONES,
    window_dilations=_ONES,
    padding=_NO_PADDING,
)
def _reduce_window(
    *operands: TensorType,
    regions: Sequence[Region],
    window_dimensions: Ints,
    window_strides: Ints,
    base_dilations: Ints,
    window_dilations: Ints,
    padding: Pairs,
) -> list[TensorType]:
    scalars = _check_fold(operands, regions[0])
    dims = _windows(
        operands[0],
        padding,
        window_dimensions=window_dimensions,
        window_strides=window_strides,
        base_dilations=base_dilations,
        window_dilations=window_dilations,
    )
    return [scalar.with_dims(dims) for scalar in scalars]


@op(
    "stablehlo.select_and_scatter",
    window_dimensions=INTS,
    window_strides=_ONES,
    padding=_NO_PADDING,
)
def _select_and_scatter(
    operand: TensorType,
    source: TensorType,
    initial: TensorType,
    *,
    regions: Sequence[Region],
    window_dimensions: Ints,
    window_strides: Ints,
    padding: Pairs,
) -> TensorType:
    check_same_dtype((operand, source, initial), "the operand, the source and the initial value")
    select, scatter = regions
    check_signature(select, [operand.with_dims(())] * 2, [PRED], "select")
    (scalar,) = _check_fold((source, initial), scatter)
    dims = _windows(
        operand, padding, window_dimensions=window_dimensions, window_strides=window_strides
    )
    if source.dims != dims:
        raise Violation(f"the source needs one element for each window, {dims}, but is {source}")
    return scalar.with_dims(operand.dims)


@op("stablehlo.map", dimensions=INTS)
def _map(*inputs: TensorType, regions: Sequence[Region], dimensions: Ints) -> TensorType:
    check_same_dims(inputs)
    if dimensions != tuple(range(inputs[0].rank)):
        raise Violation(
            f"dimensions must list every axis of {inputs[0]} in order, not {dimensions}"
        )
    results = regions[0].result_types
    if len(results) != 1 or results[0].rank:
        raise Violation(f"the computation must return one scalar, not {format_types(results)}")
    check_signature(regions[0], [i.with_dims(()) for i in inputs], results, "the computation")
    return results[0].with_dims(inputs[0].dims)


@op("stablehlo.sort", dimension=INT.optional(-1), is_stable=FLAG)
def _sort(*inputs: TensorType, regions: Sequence[Region], dimension: int) -> Sequence[TensorType]:
    check_same_dims(inputs)
    if not -inputs[0].rank <= dimension < inputs[0].rank:
        raise Violation(f"{inputs[0]} has no axis {dimension} to sort along")
    pairs = [input.with_dims(()) for input in inputs for _ in range(2)]
    check_signature(regions[0], pairs, [PRED], "the comparator")
    return inputs


@op("chlo.top_k", k=INT)
def _top_k(operand: TensorType, *, k: int) -> tuple[TensorType, TensorType]:
    check_kind(operand, ("bool", "signed", "unsigned", "float"))
    if not operand.rank or not 0 <= k <= operand.dims[-1]:
        raise Violation(f"the last axis of {operand} does not have {k} elements to take")
    dims = (*operand.dims[:-1], k)
    return operand.with_dims(dims), S32.with_dims(dims)
