"""`Call`, which a lowering is given, and the table of lowerings."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
import torch

from xlacore._support import UnsupportedError
from xlacore.ir import DType, Emitter, Ints, Operation, Tensor, Value, widened_dtype
from xlacore.ir import tensor as xp
from xlacore.torch._sizes import Sizes
from xlacore.torch._tensors import Node, TorchTensor

Operand: TypeAlias = Tensor | complex
Lowering: TypeAlias = Callable[..., Any]
"""Takes a `Call`, then the arguments of the op in the order of its schema, but for `IGNORED`. The
importer converts what it returns to PyTorch's dtypes. None stands for a result that it lacks."""
Draw: TypeAlias = Callable[[Sequence[Any]], TorchTensor]
"""Has PyTorch draw random numbers, given the arguments of the run."""
F = TypeVar("F", bound=Lowering)

IGNORED = frozenset(
    "device dtype generator implicit layout memory_format non_blocking pin_memory "
    "sparse_grad".split()
)
S32, S64, F32 = np.dtype(np.int32), np.dtype(np.int64), np.dtype(np.float32)

_LOWERINGS: dict[str, Lowering] = {}


def lowers(names: str) -> Callable[[F], F]:
    """Register a lowering. ``add`` names all overloads, ``max.dim`` one, ``prims::var`` a prim."""

    def register(function: F) -> F:
        _LOWERINGS.update({n if "::" in n else f"aten::{n}": function for n in names.split()})
        return function

    return register


@functools.cache
def lowering_of(target: Any) -> Lowering | None:
    if not isinstance(target, torch._ops.OpOverload) or target._schema.is_mutable:
        return None
    name = target._schema.name
    return _LOWERINGS.get(f"{name}.{target._overloadname}") or _LOWERINGS.get(name)


class Program(Protocol):
    """The importer, as far as a lowering needs it."""

    emit: Emitter
    sizes: Sizes
    has_s64: bool
    default_dtype: Any
    draws: list[Draw] | None
    status: Tensor
    values: dict[Node, Any]

    def dtype(self, dtype: Any) -> DType: ...
    def producer(self, value: Value) -> Operation | None: ...
    def check(self, key: Hashable, holds: Callable[[], Tensor], message: str) -> None: ...
    def draw(self, function: Callable[[], TorchTensor], example: TorchTensor) -> Tensor: ...
    def constant(self, value: TorchTensor) -> Tensor: ...
    def given(self, arguments: Any) -> Any: ...
    def lower(self, node: Node) -> Any: ...
    def run(self, graph: Any, arguments: Sequence[Any]) -> list[Any]: ...
    def nested(self) -> AbstractContextManager[Emitter]: ...


@dataclasses.dataclass(frozen=True)
class Call:
    """One op of the graph, with the type that PyTorch gives its first result."""

    program: Program
    node: Node
    shape: Ints
    dtype: DType

    @property
    def wide(self) -> DType:
        """The dtype that PyTorch computes in: f32 for the narrower floats."""
        return widened_dtype(self.dtype)

    def cast(self, x: Operand, dtype: DType | None = None) -> Tensor:
        """Convert a tensor or a number as PyTorch does, by default to the dtype of the result."""
        dtype = self.dtype if dtype is None else dtype
        if isinstance(x, Tensor):
            if x.type.kind == "complex" and dtype.kind not in "bc":
                x = x.real
            wraps = x.type.kind == "float" and dtype.kind in "iu" and dtype.itemsize < 4
            return (x.astype(S32) if wraps else x).astype(dtype)
        if dtype == S32 and not self.program.has_s64 and abs(x) >= 2**31:
            raise UnsupportedError(f"{x} needs 64 bits, and the backend lacks s64")
        with np.errstate(all="ignore"):
            data = np.array(x).astype(dtype)
        return Tensor(self.program.emit, self.program.emit.constant(data))

    def widen(self, x: Operand) -> Tensor:
        """Convert an operand to `wide`. A tensor is first rounded to the dtype of the result."""
        return self.cast(self.cast(x) if isinstance(x, Tensor) else x, self.wide)

    def full(self, value: Operand) -> Tensor:
        return xp.broadcast_to(self.cast(value), self.shape)

    def check(self, holds: Tensor, message: str) -> None:
        """Make the call fail, as PyTorch's would, unless `holds` is true everywhere."""
        self.program.check(holds.value, lambda: holds, message)

    def index(self, indices: Tensor, size: int, may_be_negative: bool = False) -> Tensor:
        """Check indices into an axis of `size`, and return them counted from its front."""
        low = -size * may_be_negative
        wide = indices if indices.dtype == S64 else indices.astype(S32)
        self.program.check(
            (indices.value, low, size),
            lambda: (wide >= low) & (wide < size),
            f"an index is out of range for an axis of size {size}",
        )
        places = wide.astype(S32) if size < 2**31 else wide
        return xp.where(places < 0, places + size, places) if may_be_negative else places


def at_least_1d(x: Tensor) -> Tensor:
    """PyTorch lets a scalar stand for a vector where an op takes an axis."""
    return x if x.ndim else x.reshape(1)


def axes_of(x: Tensor, dims: int | Sequence[int] | None) -> Ints:
    """Return the axes that a reduction's `dims` mean. None and no axes mean all."""
    listed = [dims] if isinstance(dims, int) else dims
    return tuple(sorted(dim % x.ndim for dim in listed) if listed and x.ndim else range(x.ndim))
