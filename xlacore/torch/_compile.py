"""The back end of ``torch.compile``."""

import contextlib
import functools
import operator
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import TensorProperty, TensorPropertySource
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.nn.attention import SDPBackend, sdpa_kernel

from xlacore._support import ArgumentError, UnsupportedError, as_instance
from xlacore.ir import Ints, Tensor, TensorType
from xlacore.runtime import Backend, resolve_backend
from xlacore.torch._importer import Importer
from xlacore.torch._ops import decompositions
from xlacore.torch._sizes import SYMBOLIC, Sizes, torch_dtype
from xlacore.torch._tensors import Node, TorchTensor, inverse, numpy_dtype
from xlacore.torch._transfers import transfers_to

MAX_EXECUTABLES = 64
"""How many sets of shapes a graph keeps compiled."""


class CheckError(ArgumentError, IndexError):
    """The data broke a rule of an op. For an index out of range, PyTorch raises `IndexError`."""


def compile_graph(
    graph: Any, examples: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str = ""
) -> Any:
    """Compile what ``torch.compile(model, backend="xlacore")`` has traced."""
    settings = dict(options or {})
    backend = resolve_backend(settings.pop("backend", None))
    hashes = as_instance(settings.pop("hash_weights", True), bool, "hash_weights")
    if settings or mode:
        raise ArgumentError(
            f"xlacore has the options backend and hash_weights, and no mode; got {settings or mode}"
        )

    def compiler(lowered: Any, _: object, is_forward: bool = True) -> _Graph:
        facts = torch._guards.TracingContext.try_get() if is_forward else None
        weights = facts.fw_metadata.static_input_indices if facts and facts.fw_metadata else ()
        return _Graph(lowered, backend, frozenset(weights), hashes)

    _guard_storage_offsets(graph)
    # The kernels that PyTorch picks for attention on a card have results of their own.
    is_on_host = all(x.device.type == "cpu" for x in examples if torch.is_tensor(x))
    with contextlib.nullcontext() if is_on_host else sdpa_kernel(SDPBackend.MATH):
        return aot_autograd(
            fw_compiler=compiler,
            bw_compiler=functools.partial(compiler, is_forward=False),
            partition_fn=min_cut_rematerialization_partition,
            decompositions=decompositions(for_export=False),
        )(graph, examples)


def _guard_storage_offsets(graph: Any) -> None:
    """``as_strided`` counts from the start of a storage, yet PyTorch has no guard on the offset."""
    if not any("as_strided" in str(node.target) for node in graph.graph.nodes):
        return
    for node in graph.graph.find_nodes(op="placeholder"):
        example, source = node.meta.get("example_value"), getattr(node, "_dynamo_source", None)
        if source and torch.is_tensor(example) and isinstance(example.storage_offset(), int):
            offset = TensorPropertySource(source, TensorProperty.STORAGE_OFFSET)
            install_guard(offset.make_guard(GuardBuilder.EQUALS_MATCH))


class _Graph:
    """A graph of ATen's ops as a function, which compiles when it first meets a set of shapes."""

    def __init__(self, graph: Any, backend: Backend, weights: frozenset[int], hashes: bool):
        self._examples = [node.meta.get("val") for node in graph.graph.find_nodes(op="placeholder")]
        self._dynamic = [i for i, example in enumerate(self._examples) if _is_dynamic(example)]
        self._lock = threading.Lock()
        self._boxed_call = True  # PyTorch then passes one list of arguments

        @functools.lru_cache(MAX_EXECUTABLES)
        def program_for(*given: Any) -> _Program:
            pairs: list[tuple[Any, Any]] = []
            for index, own in zip(self._dynamic, given, strict=True):
                example = self._examples[index]
                is_tensor = torch.is_tensor(example)
                pairs += zip(example.shape, own, strict=True) if is_tensor else [(example, own)]
            return _Program(graph, Sizes(pairs), backend, weights, hashes)

        self._program_for = program_for

    def __call__(self, arguments: list[Any]) -> list[Any]:
        sizes = [getattr(arguments[i], "shape", arguments[i]) for i in self._dynamic]
        with self._lock:
            program = self._program_for(*sizes)
        results = program(arguments)
        arguments.clear()
        return results


def _is_dynamic(example: Any) -> bool:
    sizes = example.shape if torch.is_tensor(example) else [example]
    return any(isinstance(size, SYMBOLIC) for size in sizes)


class _Result(NamedTuple):
    node: Node
    order: Ints | None
    """The permutation that undoes the order in which the axes lie in memory."""
    device: Any


class _Program:
    """A graph at one set of shapes.

    Tensors cross as they lie in memory, and the program transposes them. A result that is a view
    is made by PyTorch, so that it shares memory with what it would in eager PyTorch.
    """

    def __init__(
        self, graph: Any, sizes: Sizes, backend: Backend, weights: frozenset[int], hashes: bool
    ) -> None:
        importer = Importer(sizes, backend._has_s64, torch.get_default_dtype(), can_draw=True)
        placeholders = graph.graph.find_nodes(op="placeholder")
        self._inputs: list[tuple[int, Ints | None, bool]] = []
        arguments = []
        for index, node in enumerate(placeholders):
            if not torch.is_tensor(example := node.meta.get("val")):
                arguments.append(sizes.get(example))
                continue
            if example.layout != torch.strided:
                raise UnsupportedError(f"argument {index} is {example.layout}; make it dense")
            dims, order = sizes.of(example.shape), sizes.order(example)
            if 0 in dims:  # such as the token of an op with effects, for which PyTorch passes None
                arguments.append(
                    importer.constant(torch.empty(dims, dtype=example.dtype, device="cpu"))
                )
                continue
            type = TensorType(numpy_dtype(example.dtype), tuple(dims[axis] for axis in order))
            arguments.append(importer.argument(type).transpose(inverse(order)))
            self._inputs.append((index, _unless_identity(order), index in weights))
        importer.run(graph, arguments)

        self._results: list[_Result] = []
        results: list[tuple[Tensor, Any]] = []
        known: dict[Node, int] = {}

        def maker(node: Any) -> Callable[[Sequence[Any], Sequence[Any]], Any]:
            """Return what makes a result of the graph from the arguments and the raw results."""
            value = importer.values[node] if isinstance(node, torch.fx.Node) else node
            if value is None or isinstance(value, int | float):
                return lambda *_: value
            if node.op == "placeholder":
                position = placeholders.index(node)
                return lambda arguments, _: arguments[position]
            if view := _view_of(node, importer):
                base = maker(node.args[0])
                return lambda *given: view(base(*given))
            is_tensor = torch.is_tensor(example := node.meta["val"])
            if node not in known:
                known[node], order = len(results), sizes.order(example) if is_tensor else ()
                device = example.device if is_tensor else torch.device("cpu")
                results.append((value.transpose(order), torch_dtype(example)))
                self._results.append(_Result(node, _unless_identity(inverse(order)), device))
            index = known[node]
            return lambda _, raw: raw[index] if is_tensor else raw[index].item()

        self._makers = list(map(maker, graph.graph.output_node().args[0]))
        self._messages, self._draws = list(importer.codes), importer.draws or []
        results += [(importer.status, torch.int32)] * bool(self._messages)
        self._executable = backend.compile(importer.module("forward", results))
        self._transfers, self._hashes = transfers_to(backend), hashes

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        transfers, executable = self._transfers, self._executable
        buffers = [
            transfers.send_weight(arguments[index], order, self._hashes)
            if is_weight
            else transfers.send(arguments[index], order)
            for index, order, is_weight in self._inputs
        ]
        buffers += [transfers.send(draw(arguments), None) for draw in self._draws]
        result = executable.Execute(buffers)
        parts = result.destructure() if result.shape().is_tuple() else [result]
        if parts:  # the run reads PyTorch's memory, which may change once this returns
            parts[0].block_host_until_ready()
        if self._messages and (code := int(parts.pop().to_py())):
            raise CheckError(self._messages[code - 1])
        raw = []
        for buffer, (_, order, device) in zip(parts, self._results, strict=True):
            tensor = transfers.receive(buffer, executable, device)
            raw.append(tensor if order is None else tensor.permute(order))
        return [make(arguments, raw) for make in self._makers]


def _unless_identity(order: Ints) -> Ints | None:
    return None if order == tuple(range(len(order))) else order


def _view_of(node: Node, importer: Importer) -> Callable[[Any], TorchTensor] | None:
    """Return the function that makes `node` from its first argument, if it is a view of that."""
    source = node.args[0] if node.target is operator.getitem else node
    if not getattr(source.target, "is_view", False):
        return None
    args, kwargs = torch.fx.map_arg((node.args[1:], node.kwargs), importer.values.__getitem__)
    if not all(isinstance(importer.values[own], int) for own in source.all_input_nodes[1:]):
        return None
    target = node.target
    return lambda base: target(base, *args, **kwargs)
