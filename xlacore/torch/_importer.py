"""From a graph of ATen's ops to the IR, at one set of sizes."""

import contextlib
import dataclasses
import functools
import operator
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from xlacore._support import UnsupportedError, XlaError
from xlacore.ir import (
    DType,
    Emitter,
    Location,
    Module,
    Operation,
    Region,
    Tensor,
    TensorType,
    Value,
    as_array,
    live_operations,
)
from xlacore.ir import tensor as xp
from xlacore.torch._higher_order import lower_higher_order
from xlacore.torch._ops import F32, IGNORED, S32, S64, Call, Draw, lowering_of
from xlacore.torch._sizes import SYMBOLIC, Sizes, torch_dtype
from xlacore.torch._tensors import Node, TorchTensor, numpy_dtype

aten = torch.ops.aten

# What Python does with a number that `item` took from a tensor.
_SCALAR_OPS = {
    **{
        getattr(operator, n): getattr(aten, n).Tensor
        for n in "add sub mul eq ne lt le gt ge".split()
    },
    operator.and_: aten.bitwise_and.Tensor,
    operator.floordiv: aten.floor_divide.default,
    operator.mod: aten.remainder.Tensor,
    operator.neg: aten.neg.default,
    operator.or_: aten.bitwise_or.Tensor,
    operator.pow: aten.pow.Tensor_Tensor,
    operator.truediv: aten.div.Tensor,
    torch.sym_float: aten._to_copy.default,
    torch.sym_ite: aten.where.self,
    torch.sym_max: aten.maximum.default,
    torch.sym_min: aten.minimum.default,
    torch.sym_not: aten.logical_not.default,
}

# On a device without s64, integers are held in s32 and must stay below this limit. An op that can
# pass it is repeated in f32 to find out. The margin covers the rounding in that.
_MAX_NARROWED = 2**30
_GROWING = frozenset(
    "__lshift__ _to_copy add addbmm addmm avg_pool2d avg_pool3d baddbmm bitwise_left_shift bmm "
    "convert_element_type convolution copy cumprod cumsum index_add index_put index_reduce linear "
    "mm mul pow prod put scatter scatter_add scatter_reduce sub sum".split()
)
_TOO_LARGE = "an integer needs more than 30 bits, and the backend lacks s64; set fallback=cpu"

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_TORCH = str(Path(torch.__file__).parent / "_")[:-1]


class Importer:
    """Builds one program: give it the arguments, `run` the graph, and take the `module`."""

    def __init__(self, sizes: Sizes, has_s64: bool, default_dtype: Any, can_draw: bool) -> None:
        self.emit, self.sizes, self.has_s64 = Emitter(), sizes, has_s64
        self.default_dtype = default_dtype
        """PyTorch's, when it traced the graph."""
        self.values: dict[Node, Any] = {}
        self.draws: list[Draw] | None = [] if can_draw else None
        """What PyTorch must draw before each run, as further arguments."""
        self.codes: dict[str, int] = {}
        """The messages of the checks, numbered from 1."""
        self.status = Tensor(self.emit, self.emit.constant(0, S32))
        """The code of the first check that fails, or 0."""
        self._main = self.emit
        self._arguments: list[Value] = []
        self._producers: dict[Value, Operation] = {}
        self._checked: set[Hashable] = set()
        self._place = "an argument"

    def argument(self, type: TensorType) -> Tensor:
        self._arguments.append(Value(type))
        x = Tensor(self._main, self._arguments[-1])
        if type.dtype != S64 or self.has_s64:
            return x
        narrow = xp.clip(x, -_MAX_NARROWED, _MAX_NARROWED).astype(S32)
        self.check(x.value, lambda: abs(narrow) < _MAX_NARROWED, _TOO_LARGE)
        return narrow

    def run(self, graph: Any, arguments: Sequence[Any]) -> list[Any]:
        """Import the ops of a ``GraphModule``, and return its results."""
        self.values.update(zip(graph.graph.find_nodes(op="placeholder"), arguments, strict=True))
        for node in graph.graph.nodes:
            if node.op == "get_attr":
                value = operator.attrgetter(node.target)(graph)
                self.values[node] = self.constant(value) if torch.is_tensor(value) else value
            elif node.op == "call_function":
                with self._at(node):
                    self.values[node] = self._call(node)
        results = self.given(graph.graph.output_node().args[0])
        return list(results) if isinstance(results, tuple | list) else [results]

    def module(self, name: str, results: Sequence[tuple[Any, Any]]) -> Module:
        """Finish the program. Each result comes with PyTorch's dtype for it."""
        self.emit.location = None
        typed = [xp.asarray(x, dtype=numpy_dtype(dtype)) for x, dtype in results]
        values = tuple(x._value_in(self.emit) for x in typed)
        body = Region(tuple(self._arguments), live_operations(self.emit.operations, values), values)
        return Module.from_region(name, body)

    # What lowerings use.

    def dtype(self, dtype: Any) -> DType:
        return S32 if dtype == torch.int64 and not self.has_s64 else numpy_dtype(dtype)

    def producer(self, value: Value) -> Operation | None:
        return self._producers.get(value)

    def check(self, key: Hashable, holds: Callable[[], Tensor], message: str) -> None:
        """Record the first check that fails. One with the `key` of an earlier one is left out."""
        if key not in self._checked:
            self._checked.add(key)
            code = self.codes.setdefault(f"{self._place}: {message}", len(self.codes) + 1)
            self.status = xp.where((self.status == 0) & ~holds().all(), code, self.status)

    def draw(self, function: Callable[[], TorchTensor], example: TorchTensor) -> Tensor:
        """Return what `function` gives before each run, which is like `example`."""
        if self.draws is None:
            raise UnsupportedError("only torch.compile has these random numbers")
        if self.emit is not self._main:
            raise UnsupportedError("it draws random numbers inside a loop or a branch")
        self.draws.append(lambda _: function())
        return self.argument(TensorType(numpy_dtype(example.dtype), self.sizes.of(example.shape)))

    @contextlib.contextmanager
    def nested(self) -> Iterator[Emitter]:
        """Put the ops that follow, with their checks, into a region of their own."""
        outer = self.emit, self.status, self._checked
        self.emit, self._checked = Emitter(self.emit.location), set(self._checked)
        yield self.emit
        self.emit, self.status, self._checked = outer

    # One op.

    @contextlib.contextmanager
    def _at(self, node: Node) -> Iterator[None]:
        emit, count = self.emit, len(self.emit.operations)
        emit.location = _location(node)
        self._place = place = place_of(node)
        try:
            yield
        except XlaError as error:
            raise UnsupportedError(f"cannot run {place}: {error}") from None
        self._producers.update((op.results[0], op) for op in emit.operations[count:] if op.results)

    def given(self, arguments: Any) -> Any:
        return torch.fx.map_arg(arguments, self.values.__getitem__)

    def constant(self, value: TorchTensor) -> Tensor:
        array = as_array(value.cpu(), "a constant")
        if array.dtype != self.dtype(value.dtype) and (abs(array) >= _MAX_NARROWED).any():
            raise UnsupportedError(f"a constant: {_TOO_LARGE}")
        return Tensor(self.emit, self.emit.constant(array, self.dtype(value.dtype)))

    def _call(self, node: Node) -> Any:
        example = node.meta.get("val")
        if isinstance(example, int | float) and node.target is not aten._assert_scalar.default:
            return example
        if isinstance(example, SYMBOLIC) and (number := self.sizes.get(example)) is not None:
            return number
        if node.target is operator.getitem:
            result = operator.getitem(*self.given(node.args))
            if result is None and torch.is_tensor(example) and node.users:
                raise UnsupportedError(
                    f"xlacore lacks result {node.args[1]} of {node.args[0].target}"
                )
            return result
        if isinstance(node.target, torch._ops.HigherOrderOperator):
            return lower_higher_order(self, node)
        return self.lower(node)

    def lower(self, node: Node) -> Any:
        target, example = _SCALAR_OPS.get(node.target, node.target), node.meta.get("val")
        if (lowering := lowering_of(target)) is None:
            self._type(example if torch.is_tensor(example) else None)  # a better reason, if any
            raise UnsupportedError("xlacore lacks this op")
        has_several = isinstance(example, tuple | list)
        types = [self._type(own) for own in (example if has_several else [example])]
        wanted = [type for type in types if type is not None] or [TensorType(np.dtype(bool))]
        op = Call(self, node, wanted[0].dims, wanted[0].dtype)
        arguments = _by_position(target, *self.given((node.args, node.kwargs)))
        if example is None or any(type.size for type in wanted):
            results = lowering(op, *arguments)
            self._check_width(op, lowering, arguments)
        else:
            results = [0] * len(types) if has_several else 0
        if example is None:
            return None
        pairs = zip(results if has_several else [results], types, strict=True)
        fitted = [None if x is None else type and self._fit(op, x, type) for x, type in pairs]
        return fitted if has_several else fitted[0]

    def _type(self, example: Any) -> TensorType | None:
        if example is None:
            return None
        if torch.is_tensor(example) and example.layout != torch.strided:
            raise UnsupportedError(f"its result is {example.layout}")
        dims = self.sizes.of(getattr(example, "shape", ()))
        return TensorType(self.dtype(torch_dtype(example)), dims)

    def _fit(self, op: Call, result: Any, type: TensorType) -> Tensor:
        """A number stands for a tensor full of it, and a vector of one element for a scalar."""
        x = op.cast(result, type.dtype)
        if not isinstance(result, Tensor):
            x = xp.broadcast_to(x, type.dims)
        elif not type.rank and x.size == 1:
            x = x.reshape(())
        if x.type != type:
            raise UnsupportedError(f"xlacore's formula gives {x.type}, and PyTorch {type}")
        return Tensor(self.emit, x._value_in(self.emit))

    def _check_width(self, op: Call, lowering: Callable[..., Tensor], arguments: list[Any]) -> None:
        example, name = op.node.meta.get("val"), op.node.target.__name__.split(".")[0]
        is_narrowed = op.dtype == S32 and getattr(example, "dtype", torch.int64) == torch.int64
        if is_narrowed and not self.has_s64 and name in _GROWING:
            estimate = lowering(dataclasses.replace(op, dtype=F32), *arguments)
            op.check(~(abs(estimate) >= _MAX_NARROWED), _TOO_LARGE)


def _by_position(target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    return [
        args[position] if position < len(args) else kwargs.get(name, default)
        for position, name, default in _parameters(target)
    ]


@functools.cache
def _parameters(target: Any) -> list[tuple[int, str, Any]]:
    listed = enumerate(target._schema.arguments)
    return [(i, own.name, own.default_value) for i, own in listed if own.name not in IGNORED]


def place_of(node: Node) -> str:
    location = _location(node)
    return f"{node.target} at {location}" if location.file else str(node.target)


def _location(node: Node) -> Location:
    """Return the innermost line that is not PyTorch's own."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "") or [("", 0)]
    file, line = next((f for f in reversed(frames) if not f[0].startswith(_TORCH)), frames[-1])
    return Location(file, int(line), op_type=str(node.target))
