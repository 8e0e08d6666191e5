"""Seeing through a comparator to the key that it sorts by."""

from typing import NamedTuple

import numpy as np

from xlacore.ir._graph import Operation, Region, Value


class SortKey(NamedTuple):
    value: Value
    """What the comparator computes from the first element of each pair of its arguments."""
    is_descending: bool
    is_total_order: bool
    """Without this, floats compare as usual: zeros tie, and NaN has no place."""


def sort_key(comparator: Region) -> SortKey | None:
    """Return the key, if the comparator has the form ``key(a) < key(b)`` or ``>``."""
    producers = {result: op for op in comparator.operations for result in op.results}
    compare = producers.get(comparator.results[0])
    if not compare or compare.name != "stablehlo.compare":
        return None
    direction, (left, right) = compare.attributes["comparison_direction"], compare.operands
    if direction not in ("LT", "GT") or left.type.kind == "complex":
        return None
    is_total_order = compare.attributes["compare_type"] == "TOTALORDER"
    for first, second, descending in ((left, right, "GT"), (right, left, "LT")):
        if _are_mirror_images(comparator, producers, first, second):
            return SortKey(first, direction == descending, is_total_order)
    return None


def _are_mirror_images(
    region: Region, producers: dict[Value, Operation], left: Value, right: Value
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
        elif first.regions or _description(first, pair[0]) != _description(second, pair[1]):
            return False
        else:
            pending += zip(first.operands, second.operands, strict=True)
    return True


def _description(op: Operation, result: Value) -> object:
    attributes = {
        k: v.tobytes() if isinstance(v, np.ndarray) else v for k, v in op.attributes.items()
    }
    return op.name, attributes, len(op.operands), result.type, op.results.index(result)
