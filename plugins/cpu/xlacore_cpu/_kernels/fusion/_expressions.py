"""Making nodes, in the cheapest form that means the same."""

import math
from collections.abc import Sequence

import numpy as np

from xlacore_cpu._kernels.llvm import DType, is_float
from xlacore_cpu._kernels.loops import Axis, Index, Node, Reducer, in_register, size_of

MIN_TERMS_FOR_KEYS = 8

_EXTREMES = Reducer("maximum"), Reducer("minimum")


def constant(number: float, dtype: DType) -> Node:
    return Node("constant", dtype, data=np.array(number).astype(dtype).tobytes())


def reduction(reducer: Reducer, terms: Sequence[Node], axes: Sequence[Axis]) -> Node:
    """Narrow floats are combined as f32, and rounded once."""
    dtype = in_register(terms[0].dtype)
    operands = tuple(x.converted(in_register(x.dtype)) for x in terms)
    if reducer in _EXTREMES and is_float(dtype) and size_of(axes) >= MIN_TERMS_FOR_KEYS:
        keys = Node(f"to_{reducer.label}_key", np.dtype(f"i{dtype.itemsize}"), operands)
        return Node(f"from_{reducer.label}_key", dtype, (reduction(reducer, [keys], axes),))
    return Node("reduce", dtype, operands, Index.along(*axes), reducer)


def with_start(total: Node, label: str, start: Node) -> Node:
    """Return the result of a ``reduce`` op, which takes in its initial value too."""
    return elementwise(label, total.dtype, total, start.converted(total.dtype)).converted(
        start.dtype
    )


def elementwise(label: str, dtype: DType, *operands: Node) -> Node:
    """Return the node of an op, or of a cheaper one."""
    if label == "clamp":
        low, x, high = operands
        return elementwise("minimum", dtype, elementwise("maximum", dtype, x, low), high)
    if label in ("maximum", "minimum") and is_float(dtype):
        for x, limit in (operands, operands[::-1]):
            if (number := _number(limit)) is not None and repr(number) not in ("nan", "-0.0"):
                return Node("at_least" if label == "maximum" else "at_most", dtype, (x, limit))
    if label == "power" and _number(operands[1]) == 2:
        return Node("square", dtype, operands[:1])
    if label == "exponential" and operands[0].op == "subtract":  # as in a softmax
        if _is_maximum(*operands[0].operands):
            return Node("exponential_of_nonpositive", dtype, operands)
    if label == "divide" and _is_softmax(*operands):  # each term is 1, or is rounded already
        share = Node("divide", dtype, (constant(1, dtype), operands[1]))
        return Node("multiply", dtype, (operands[0], share))
    return Node(label, dtype, operands)


def _is_softmax(term: Node, total: Node) -> bool:
    if term.op != "exponential_of_nonpositive" or total.op != "add":
        return False
    terms, start = total.operands
    is_sum = terms.op == "reduce" and terms.data == Reducer("add") and terms.operands == (term,)
    return is_sum and _number(start) == 0


def _is_maximum(x: Node, node: Node) -> bool:
    """Whether `node` is the greatest `x` of a row."""
    if node is x:
        return True
    match node.op:
        case "convert":
            keeps_it = is_float(node.dtype) and np.can_cast(x.dtype, node.dtype)
        case "at_least":
            keeps_it = _number(node.operands[1]) == -math.inf
        case "reduce":
            keeps_it = node.data == Reducer("maximum")
        case label:
            keeps_it = label in ("from_maximum_key", "to_maximum_key")
    return keeps_it and _is_maximum(x, node.operands[0])


def _number(node: Node) -> float | None:
    if node.op == "convert" and node.dtype.itemsize > node.operands[0].dtype.itemsize:
        node = node.operands[0]
    return float(np.frombuffer(node.data, node.dtype)[0]) if node.op == "constant" else None
