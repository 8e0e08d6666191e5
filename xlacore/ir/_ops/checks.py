"""The constraints that many shape rules share."""

from collections.abc import Sequence, Sized

import numpy as np

from xlacore.ir._arrays import TOO_MANY_ELEMENTS, count_overflows
from xlacore.ir._definition import Violation
from xlacore.ir._dtypes import Kind
from xlacore.ir._graph import Region
from xlacore.ir._types import Ints, Pairs, TensorType, format_types

Kinds = tuple[Kind, ...]

INTEGER: Kinds = ("signed", "unsigned")
LOGICAL: Kinds = ("bool", *INTEGER)
FLOAT: Kinds = ("float",)
INEXACT: Kinds = ("float", "complex")
NUMBER: Kinds = (*INTEGER, *INEXACT)
ANY_KIND: Kinds = ("bool", *NUMBER)

PRED = TensorType(np.dtype(bool))
S32 = TensorType(np.dtype(np.int32))


def check_kind(type: TensorType, kinds: Kinds = ANY_KIND, what: str = "the operand") -> None:
    if type.kind in kinds:
        return
    if type.kind == "token":
        raise Violation(f"{what} must be an array, not a token")
    raise Violation(
        f"{what} must have {' or '.join(kinds)} elements, but is {type}; convert it first"
    )


def check_same_dtype(types: Sequence[TensorType], what: str = "the operands") -> None:
    for type in types:
        check_kind(type, ANY_KIND, f"each of {what}")
        if type.dtype != types[0].dtype:
            raise Violation(
                f"{what} must have one element type, but are {format_types(types)}; "
                "nothing is promoted, so convert them to one"
            )


def check_same_dims(types: Sequence[TensorType], what: str = "the operands") -> None:
    if not types:
        raise Violation("there must be at least one operand")
    for type in types:
        check_kind(type, ANY_KIND, f"each of {what}")
        if type.dims != types[0].dims:
            raise Violation(
                f"{what} must have the same dimensions, but are {format_types(types)}; "
                "broadcast or reshape them"
            )


def check_scalar(type: TensorType, what: str) -> None:
    if type.rank:
        raise Violation(f"{what} must be a scalar, but is {type}")


def check_sizes(dims: Ints) -> None:
    if any(size < 0 for size in dims):
        raise Violation(f"sizes cannot be negative, but got {dims}")
    if count_overflows(dims):
        raise Violation(f"the sizes {dims} are too large; {TOO_MANY_ELEMENTS}")


def check_positive(**named: Ints) -> None:
    for name, values in named.items():
        if any(value <= 0 for value in values):
            raise Violation(f"{name} must be positive, but got {values}")


def check_lengths(count: int, each: str, **named: Sized) -> None:
    for name, values in named.items():
        if len(values) != count:
            raise Violation(f"{name} needs {count} entries, one for each {each}, but is {values}")


def check_axes(axes: Sequence[int], of: TensorType | int, what: str) -> None:
    """Check that `axes` are distinct axes of a type, or of an array of the given rank."""
    rank, owner = (of, f"a rank-{of} array") if isinstance(of, int) else (of.rank, str(of))
    for position, axis in enumerate(axes):
        if not 0 <= axis < rank:
            valid = f"use 0 to {rank - 1}" if rank else "a scalar has no axes"
            raise Violation(f"{what} names axis {axis}, which {owner} lacks; {valid}")
        if axis in axes[:position]:
            raise Violation(
                f"{what} {tuple(axes)} repeats axis {axis} of {owner}; list each axis once"
            )


def check_sorted(**named: Ints) -> None:
    for name, values in named.items():
        if list(values) != sorted(values):
            raise Violation(f"{name} must be in increasing order, but is {values}")


def check_signature(
    region: Region, arguments: Sequence[TensorType], results: Sequence[TensorType], what: str
) -> None:
    if region.argument_types != tuple(arguments) or region.result_types != tuple(results):
        raise Violation(
            f"{what} must have the signature {format_types(arguments)} -> {format_types(results)}, "
            f"but has {format_types(region.argument_types)} -> {format_types(region.result_types)}"
        )


def check_reducer(region: Region, inputs: Sequence[TensorType]) -> list[TensorType]:
    """Check a region that folds `inputs`, and return its scalar types, which may be wider."""
    scalars = [type.with_dims(()) for type in inputs]
    for index, given in enumerate(region.result_types[: len(scalars)]):
        own = scalars[index]
        same_kind = given.kind == own.kind or (given.kind in LOGICAL and own.kind in LOGICAL)
        if same_kind and given.element.bits >= own.element.bits:
            scalars[index] = given.with_dims(())
    check_signature(region, scalars * 2, scalars, "the computation")
    return scalars


def other_axes(rank: int, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(rank) if axis not in axes]


def dilated(size: int, dilation: int) -> int:
    return (size - 1) * dilation + 1 if size else 0


def window_counts(
    dims: Ints, window: Ints, strides: Ints, padding: Pairs, dilation: Ints, window_dilation: Ints
) -> Ints:
    """Return how many windows fit along each axis."""
    counts = []
    for axis, (low, high) in enumerate(padding):
        padded = low + dilated(dims[axis], dilation[axis]) + high
        extent = dilated(window[axis], window_dilation[axis])
        counts.append(
            0 if padded == 0 or extent > padded else (padded - extent) // strides[axis] + 1
        )
    return tuple(counts)
