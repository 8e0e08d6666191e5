"""Sorting with any comparator. Every sort here is stable."""

from collections.abc import Sequence

import numpy as np

from xlacore import ir
from xlacore_interpreter._kernels import Array, kernel
from xlacore_interpreter._numerics import ELEMENTS, total_order_key, widened
from xlacore_interpreter._plan import Closure


@kernel("stablehlo.sort")
def sort(*inputs: Array, regions: Sequence[Closure], dimension: int) -> list[Array]:
    if inputs[0].size == 0:
        return list(inputs)
    rows = [np.moveaxis(input, dimension, -1) for input in inputs]
    order = _order_by_key(regions[0], rows)
    if order is None:
        order = _order_by_merging(regions[0], rows)
    return [np.moveaxis(np.take_along_axis(row, order, -1), -1, dimension) for row in rows]


@kernel("chlo.top_k")
def _top_k(operand: Array, *, k: int) -> list[Array]:
    is_float = ELEMENTS[operand.dtype].kind == "float"
    key = total_order_key(operand) if is_float else widened(operand)
    order = np.argsort(~key, kind="stable")[..., :k]
    return [np.take_along_axis(operand, order, -1), order.astype(np.int32)]


def _order_by_key(comparator: Closure, rows: Sequence[Array]) -> Array | None:
    """Let NumPy sort, if the comparator has the form ``key(a) < key(b)`` or ``>``."""
    region = comparator.plan.region
    producers = {result: op for op in region.operations for result in op.results}
    compare = producers.get(region.results[0])
    if compare is None or compare.name != "stablehlo.compare" or not comparator.plan.is_elementwise:
        return None
    direction, (left, right) = compare.attributes["comparison_direction"], compare.operands
    if direction not in ("LT", "GT") or left.type.kind == "complex":
        return None
    if not _mirror_images(region, producers, left, right):
        if not _mirror_images(region, producers, right, left):
            return None
        direction = "GT" if direction == "LT" else "LT"
    key = _evaluate(comparator, left, [row for row in rows for _ in range(2)])
    if compare.attributes["compare_type"] == "TOTALORDER":
        key = total_order_key(key)
    elif (key := widened(key)).dtype.kind == "f" and np.isnan(key).any():
        return None
    if direction == "GT":
        key = -key if key.dtype.kind == "f" else ~key
    return np.argsort(key, kind="stable")


def _mirror_images(
    region: ir.Region, producers: dict[ir.Value, ir.Operation], left: ir.Value, right: ir.Value
) -> bool:
    """Whether `left` is to the first element of each pair what `right` is to the second."""
    pairs = set(zip(region.arguments[::2], region.arguments[1::2], strict=True))
    seen, pending = set(pairs), [(left, right)]
    while pending:
        if (pair := pending.pop()) in seen:
            continue
        seen.add(pair)
        first, second = map(producers.get, pair)
        if first is None or second is None:
            if pair[0] is not pair[1] or pair[0] in region.arguments:
                return False
        elif _description(first, pair[0]) != _description(second, pair[1]):
            return False
        else:
            pending += zip(first.operands, second.operands, strict=True)
    return True


def _description(op: ir.Operation, result: ir.Value) -> object:
    attributes = {
        k: v.tobytes() if isinstance(v, np.ndarray) else v for k, v in op.attributes.items()
    }
    return op.name, attributes, result.type, op.results.index(result)


def _evaluate(comparator: Closure, value: ir.Value, arguments: Sequence[Array]) -> Array:
    plan = comparator.plan.giving(value)
    captured = dict(zip(comparator.plan.region.captures, comparator.captured, strict=True))
    return Closure(plan, [captured[v] for v in plan.region.captures]).map(*arguments)[0]


def _order_by_merging(comparator: Closure, rows: Sequence[Array]) -> Array:
    """Merge all pairs of sorted runs at once, finding each element's place by bisection."""
    length = rows[0].shape[-1]
    flat = [row.reshape(-1) for row in rows]
    order = np.arange(flat[0].size).reshape(-1, length)
    positions = np.arange(length)
    run = 1
    while run < length:
        left = positions[positions & run == 0]
        right_start = np.minimum((left | run - 1) + 1, length)
        right_size = np.minimum(run, length - right_start)
        own = [array[order[:, left]] for array in flat]
        passed = np.zeros((len(order), len(left)), np.intp)  # right elements that go before
        step = run
        while step:
            probe = np.take_along_axis(
                order, np.minimum(right_start + passed + step, length) - 1, 1
            )
            pairs = (
                side for array, mine in zip(flat, own, strict=True) for side in (array[probe], mine)
            )
            passed += step * (comparator.map(*pairs)[0] & (passed + step <= right_size))
            step //= 2
        # Keeps the result a permutation even if the comparator is no ordering.
        offsets = left // (2 * run) * length
        passed = np.maximum.accumulate(passed + offsets, axis=1) - offsets
        from_left = np.zeros(order.shape, bool)
        np.put_along_axis(from_left, left + passed, True, 1)
        merged = np.empty_like(order)
        merged[from_left] = order[:, left].ravel()
        merged[~from_left] = order[:, positions & run != 0].ravel()
        order, run = merged, run * 2
    return np.reshape(order % length, rows[0].shape)
