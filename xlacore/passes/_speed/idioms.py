"""Pieces of graph that several of these passes emit."""

from collections.abc import Sequence

import numpy as np

from xlacore.ir._emitter import Emitter
from xlacore.ir._graph import Value

WIDE_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


def combine_in_pairs(emit: Emitter, name: str, terms: Sequence[Value]) -> Value:
    """Fold as a balanced tree, which rounds less and waits less than a chain."""
    if len(terms) == 1:
        return terms[0]
    halves = terms[: len(terms) // 2], terms[len(terms) // 2 :]
    return emit(name, *(combine_in_pairs(emit, name, half) for half in halves))


def fenced(emit: Emitter, value: Value) -> Value:
    """Return `value` unchanged, by way of an op that costs nothing and that YNNPACK lacks.

    That keeps XLA from handing to YNNPACK, along with an op, all that leads up to it.
    """
    info = np.finfo(value.type.dtype)
    return emit("reduce_precision", value, exponent_bits=info.nexp, mantissa_bits=info.nmant)


def unstack(emit: Emitter, value: Value, axis: int) -> list[Value]:
    dims = value.type.dims
    rest = dims[:axis] + dims[axis + 1 :]
    return [emit.reshape(emit.slice(value, axis, i, i + 1), rest) for i in range(dims[axis])]
