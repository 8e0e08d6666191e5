"""The forms of reductions, pools and sorts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xlacore.conformance._forms._form import FORMS, Form, forms_of
from xlacore.conformance._forms._roles import FINITE_TERMS, KEYS, RANKED, TERMS, fixed, folded_by
from xlacore.conformance._forms._windows import Window, window_over
from xlacore.conformance._programs import ops
from xlacore.ir import Emitter, Ints, Region, Tensor, TensorType, Value, binary_region

_IN_TOTAL_ORDER = KEYS._replace(is_fragile=True)
"""A producer that computes may change the sign of a NaN, and so its place."""
_S32 = np.dtype(np.int32)


def combiners(type: TensorType) -> list[str]:
    """Return the ops whose result does not depend on the order, and that have an identity."""
    if type.kind == "complex" or (type.kind == "float" and type.element.bits < 16):
        return ["add"]
    return ["add", "maximum", "minimum", "multiply", *("and", "or", "xor") * (type.kind != "float")]


def folding_region(labels: Sequence[str], inputs: Sequence[Value]) -> Region:
    """Return the region that folds each input by itself."""
    emit, arguments = Emitter(), [Value(x.type.with_dims(())) for x in [*inputs, *inputs]]
    pairs = zip(labels, arguments, arguments[len(inputs) :], strict=False)
    results = [new if label == "overwrite" else emit(label, old, new) for label, old, new in pairs]
    return emit.region(arguments, results)


def _fold(f: Form, name: str, label: str, shape: Ints, **attrs: Any) -> None:
    # The spec lets a backend use the start any number of times, so it must be the identity.
    start, role = f.attribute("start", "constant", "argument"), fixed(ops.identity(label, f.dtype))
    inputs, labels = f.values(f.operand("x", shape, folded_by(label, f.type))), [label]
    starts = [f.produce(f.operand("", (), role), start)]
    if f.attribute("arrays", 1, 2, rare=[2]) == 2:
        inputs.append(f.produce(f.operand("", shape, TERMS, _S32)))
        starts.append(f.g.constant(0, _S32))
        labels.append("add")
    f.g.emit(name, *inputs, *starts, regions=[folding_region(labels, inputs)], **attrs)


@forms_of
def _reduce(f: Form) -> None:
    labels = combiners(f.type)
    label = f.pick(
        "reducer", *labels, *("argmax", "argmin") * (len(labels) > 1), rare=["xor", "argmin"]
    )
    if label.startswith("arg"):
        shape, axis = f.shape_along()
        x = Tensor(f.g, *f.values(f.operand("x", shape, KEYS)))
        ops.arg_reduce(x, "maximum" if label == "argmax" else "minimum", axis, nan_wins=True)
        return
    rank = f.rank()
    axes = f.axes(rank, none=[], descending=[rank - 1, 0] if rank > 1 else None)
    shape = f.shape(["reduced" if axis in axes else "kept" for axis in range(rank)])
    _fold(f, "stablehlo.reduce", label, shape, dimensions=axes)


def _pool(f: Form, may_dilate: bool) -> tuple[Ints, Window]:
    """Return the sizes of an array, and a window that is 1 along all but up to three axes."""
    rank = f.rank()
    count = f.pick("window axes", *range(1, min(rank, 3) + 1))
    places = {"last": rank - count, "first": 0 if rank > count else None}
    at = f.among("window place", places | {"before the last": max(rank - count - 1, 0) or None})
    behind = rank - count - at
    shape = f.shape(["before"] * at + ["along"] * count + ["behind"] * behind, share=2)
    window = window_over(f, shape[at : at + count], 300, may_dilate)
    usual: Any = (1, 1, 1, 1, (0, 0))
    pairs: Any = zip(window, usual, strict=True)
    return shape, Window(*([n] * at + [*own] + [n] * behind for own, n in pairs))


@forms_of
def _reduce_window(f: Form) -> None:
    label = f.pick("reducer", *combiners(f.type), rare=["multiply", "and", "or", "xor"])
    shape, w = _pool(f, may_dilate=True)
    attrs = {"base_dilations": w.holes, "window_dilations": w.dilations, "padding": w.padding}
    _fold(f, f.name, label, shape, window_dimensions=w.sizes, window_strides=w.strides, **attrs)


@forms_of
def _select_and_scatter(f: Form) -> None:
    direction, (shape, w) = f.pick("selects", "GE", "LE", "GT"), _pool(f, may_dilate=False)
    # The spec does not say what a window of nothing but padding selects.
    axes = list(zip(w.padding, w.sizes, shape, w.strides, strict=True))
    padding = [[min(edge, size - 1) if n else 0 for edge in edges] for edges, size, n, _ in axes]
    spans = [sum(edges) + n - size for edges, (_, size, n, _) in zip(padding, axes, strict=True)]
    counts = [max(span // stride + 1, 0) for span, stride in zip(spans, w.strides, strict=True)]
    operands = f.values(f.operand("x", shape, RANKED), f.operand("source", counts, FINITE_TERMS))
    attrs = {"window_dimensions": w.sizes, "window_strides": w.strides, "padding": padding}
    select = binary_region("compare", f.dtype, comparison_direction=direction)
    regions = [select, binary_region("add", f.dtype)]
    f.g("select_and_scatter", *operands, f.g.constant(0, f.dtype), regions=regions, **attrs)


@forms_of
def _sort(f: Form) -> None:
    (shape, axis), direction = f.shape_along(share=2), f.pick("direction", "LT", "GT")
    order = f.attribute("order", "TOTALORDER", "FLOAT") if f.type.kind == "float" else None
    others = f.pick("other arrays", "none", "iota", "payload", "second key", "unstable")
    role = _IN_TOTAL_ORDER if order == "TOTALORDER" else RANKED
    inputs = f.values(f.operand("x", shape, FINITE_TERMS if f.type.kind == "complex" else role))
    if others == "iota":
        inputs.append(f.g.iota(_S32, shape, axis))
    elif others in ("payload", "second key"):
        inputs += [f.produce(f.operand("", shape, FINITE_TERMS, own)) for own in (_S32, f.dtype)]
    emit, scalars = Emitter(), [Value(x.type.with_dims(())) for x in inputs for _ in range(2)]
    first = emit("compare", *scalars[:2], comparison_direction=direction, compare_type=order)
    if others == "second key":
        tied = emit("compare", *scalars[:2], comparison_direction="EQ", compare_type=order)
        second = emit.compare(scalars[2], direction, scalars[3])
        first = emit("or", first, emit("and", tied, second))
    attrs = {"dimension": axis - len(shape) * f.g.chance(0.2), "is_stable": others != "unstable"}
    f.g.emit(f.name, *inputs, regions=[emit.region(scalars, [first])], **attrs)


def _top_k(f: Form) -> None:
    shape, _ = f.shape_along(is_last=True)
    k = f.among("k", {"few": 3, "1": 1, "all": shape[-1], "over half": shape[-1] // 2 + 1})
    role = _IN_TOTAL_ORDER if f.type.kind == "float" else RANKED
    f.g.emit(f.name, *f.values(f.operand("x", shape, role)), k=min(k, shape[-1]))


FORMS["chlo.top_k"] = _top_k
