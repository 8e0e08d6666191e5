"""The table of NumPy evaluations, and giving one the facts of a particular op."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy.typing as npt

from xlacore import ir

Array: TypeAlias = npt.NDArray[Any]
Ints: TypeAlias = tuple[int, ...]
Pairs: TypeAlias = tuple[tuple[int, int], ...]
Kernel: TypeAlias = Callable[..., Any]
"""Takes the operands, which it must not change, and returns one array or a list of them."""

K = TypeVar("K", bound=Kernel)

KERNELS: dict[str, Callable[[ir.Operation], Kernel]] = {}
"""For each op name, a function that makes the kernel of one op, when it is compiled."""


def kernel(*names: str) -> Callable[[K], K]:
    """Register a kernel. By keyword it gets what it names of the op's attributes, the ``dtype``
    and ``dims`` of the last result, ``result_types``, the ``op`` itself and its ``regions``.
    """

    def register(function: K) -> K:
        for name in names:
            KERNELS[name] = functools.partial(bind, function)
        return function

    return register


def bind(function: Kernel, op: ir.Operation, **more: Any) -> Kernel:
    types = [result.type for result in op.results]
    facts = {**op.attributes, "op": op, "result_types": types, **more}
    if types:
        facts.update(dtype=types[-1].dtype, dims=types[-1].dims)
    wanted = {name: facts[name] for name in _keywords(function) if name in facts}
    return functools.partial(function, **wanted) if wanted else function


@functools.cache
def _keywords(function: Kernel) -> list[str]:
    if not inspect.isfunction(function):
        return []
    parameters = inspect.signature(function).parameters.values()
    return [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
