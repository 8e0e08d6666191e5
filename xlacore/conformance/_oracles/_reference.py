"""What one op gives in its own dtype, and whether a backend's results for it are right."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import ml_dtypes
import numpy as np

from xlacore.conformance._oracles import _tolerance as tolerances
from xlacore.conformance._oracles._bounds import bound_of, declared_epsilons, term_count
from xlacore.conformance._oracles._evaluation import Expectation, excess
from xlacore.conformance._oracles._numerical import NUMERICAL
from xlacore.conformance._oracles._ops import apply, wide_dtype
from xlacore.conformance._oracles._scalars import Open, scalar_function
from xlacore.conformance._programs import array_of, is_subnormal, python_values
from xlacore.ir import ELEMENTWISE_OP_NAMES, Array, Operation, TensorType, Value, real_dtype
from xlacore.ir.tensor.composites import declared_name
from xlacore.runtime import Accuracy, epsilon

Arrays = Sequence[Array]
Declared = Sequence[Accuracy]
Finding = tuple[str | None, float | None]
"""How a result is wrong, if it is, and the worst error of a float in epsilons."""


def evaluate(
    operations: Sequence[Operation], known: Mapping[Value, Array], is_exact: bool = False
) -> dict[Value, Array]:
    """Return `known` and the results of the ops, each rounded to its dtype.

    If every result `is_exact`, NumPy works them out, which is far faster.
    """
    values = dict(known)
    with np.errstate(all="ignore"):
        for op in operations:
            operands = [values[operand] for operand in op.operands]
            results = apply(op, _widened(operands)) if is_exact else _results(op, operands)
            for value, array in zip(op.results, results, strict=True):
                values[value] = np.asarray(array, value.type.dtype)
    return values


def _results(op: Operation, operands: Arrays) -> Sequence[Array]:
    if op.name in ELEMENTWISE_OP_NAMES:
        return elementwise(op, operands)[:1]
    if declared_name(op) in NUMERICAL:
        return _numerical(op, operands, ())[:1]
    return apply(op, _widened(operands))


def _widened(arrays: Sequence[Array]) -> list[Array]:
    return [array.astype(wide_dtype(array.dtype), copy=False) for array in arrays]


def _fits_f64(type: TensorType) -> bool:
    return type.kind == "float" or (type.kind != "complex" and type.element.bits <= 32)


def _distinct(flat: Array) -> Array:
    """Like ``np.unique``, whose hash table takes several times as long."""
    ordered = np.sort(flat)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def elementwise(op: Operation, operands: Arrays) -> tuple[Array, Array]:
    """Return the result, and where the spec leaves it open. Equal elements are worked out once."""
    function, type = scalar_function(op), op.results[0].type
    flats = [np.broadcast_to(array, type.dims).ravel() for array in operands]
    if op.name == "stablehlo.convert" and type.kind == "float" and _fits_f64(op.operands[0].type):
        with np.errstate(all="ignore"):  # in one step, since a large array has millions of values
            exact = flats[0].astype(np.float64).reshape(type.dims)
            back = (rounded := exact.astype(type.dtype)).astype(np.float64)
        return rounded, np.asarray((back != exact) & ~(np.isnan(back) & np.isnan(exact)))
    codes = np.zeros(type.size, np.int64)
    for flat in flats:
        bits = flat.view(f"{'u' if flat.itemsize < 16 else 'V'}{flat.itemsize}")
        distinct = _distinct(bits)
        codes = codes * len(distinct) + np.searchsorted(distinct, bits)
    places = np.searchsorted(distinct := _distinct(codes), codes)
    firsts = np.zeros(len(distinct), int)
    firsts[places] = np.arange(type.size)
    values, is_open = [], []
    for xs in zip(*(python_values(flat[firsts]) for flat in flats), strict=True):
        try:
            values.append(function(*xs))
            is_open.append(False)
        except Open as choice:
            values.append(choice.args[0])
            is_open.append(True)
    result = array_of(values, type.dtype)[places].reshape(type.dims)
    return result, np.array(is_open, bool)[places].reshape(type.dims)


def is_well_conditioned(operands: Arrays, result: Array) -> Array:
    """Leave out a finite, nonzero result of the largest float: the spec sets no accuracy there."""
    if TensorType(result.dtype).kind != "float":
        return np.ones(result.shape, bool)
    sizes = [np.abs(array.astype(np.float64)) for array in (result, *operands)]
    is_huge = np.logical_or.reduce([(size > 100) & (size < math.inf) for size in sizes[1:]])
    return np.asarray(~(is_huge & (sizes[0] > 0) & (sizes[0] < math.inf) & (sizes[0] != 1)))


def judge(
    op: Operation, operands: Arrays, actual: Arrays, declared: Declared, signed_zeros: bool = True
) -> Finding:
    """Hold a backend's results of `op` to what the spec settles for these operands."""
    with np.errstate(all="ignore"):
        if op.name in ELEMENTWISE_OP_NAMES:
            return _judge_elements(op, operands, actual[0], declared, signed_zeros)
        if declared_name(op) in NUMERICAL:
            return excess(actual[0], _numerical(op, operands, declared))
        found = _judge_whole(op, operands, actual, declared)
        if found[0] and op.name == "stablehlo.scatter":  # the spec's meaning is right too
            clipping = dataclasses.replace(op, attributes={**op.attributes, "clips": True})
            return found if _judge_whole(clipping, operands, actual, declared)[0] else (None, None)
    return found


def _judge_elements(
    op: Operation, operands: Arrays, actual: Array, declared: Declared, signed_zeros: bool
) -> Finding:
    right, is_free = elementwise(op, operands)
    source, target = op.operands[-1].type, op.results[0].type
    if op.name == "stablehlo.convert" and target.kind == "float" and target.element.bits > 8:
        # It must round to the nearest, as `right` is if it was rounded only once.
        is_free &= source.element.bits > 32 or (source.kind != "float" and target.element.bits < 32)
    usual = tolerances.tolerance_with(tolerances.tolerance_for(op), declared_epsilons(op, declared))
    usual = dataclasses.replace(usual, signed_zeros=usual.signed_zeros and signed_zeros)
    for array in (right, *operands):  # some devices flush these, which other cases tell
        is_free = is_free | is_subnormal(array)
    if op.name in tolerances.ELEMENTARY | tolerances.SPECIAL:
        is_free = is_free | ~is_well_conditioned(operands, right)
    compared = np.where(is_free, right, actual), right, usual
    return tolerances.describe_difference(*compared), tolerances.worst_error(*compared)


def _judge_whole(op: Operation, operands: Arrays, actual: Arrays, declared: Declared) -> Finding:
    exact, problem, error = _results(op, operands), None, None
    if bound := bound_of(op, _widened(operands), exact[0], declared):
        # Equal terms, as a broadcast gives, round alike, so their errors grow faster than √n.
        allowed = bound.allowed * max(math.sqrt(term_count(op)) / 4, 1)
        may_overflow = bound.size > float(ml_dtypes.finfo(real_dtype(actual[0].dtype)).max) / 2
        allowed = np.where(may_overflow, math.inf, allowed)
        problem, error = excess(actual[0], Expectation(exact[0], allowed, bound.size))
        actual, exact = actual[1:], exact[1:]
    rounded = [np.asarray(right, own.dtype) for own, right in zip(actual, exact, strict=True)]
    usual = tolerances.EQUAL if op.name in tolerances.ACCUMULATING else tolerances.EXACT
    return problem or tolerances.first_difference(actual, rounded, usual), error


def _numerical(op: Operation, operands: Arrays, declared: Declared) -> Expectation:
    name, dtype = declared_name(op), op.results[0].type.dtype
    attributes = op.attributes.get("composite_attributes", op.attributes)
    exact, size = NUMERICAL[name](attributes, *_widened(operands))
    # A fused op computes narrow floats in f32, but attention rounds its shares as well.
    units = max(
        2 if name != op.name and dtype.itemsize == 2 else 32, declared_epsilons(op, declared)
    )
    least = float(ml_dtypes.finfo(real_dtype(dtype)).smallest_normal)
    return Expectation(np.asarray(exact), units * epsilon(dtype) * size + least, size)
