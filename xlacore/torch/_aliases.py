"""Finding a write that shows in another tensor only because a copy has become a view.

PyTorch traces a dynamic size as 2 or more, where ``x.T.reshape(-1)`` is a copy. At 1 it is a view.
"""

import collections
import contextlib
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from xlacore._support import UnsupportedError
from xlacore.torch._sizes import Sizes
from xlacore.torch._tensors import Node, TorchTensor

_BLOCKS = ("wrap_with_autocast", "wrap_with_set_grad_enabled")
_MAY_RETURN_ITS_ARGUMENT = torch.Tag.maybe_aliasing_or_mutating  # as dropout does
_MAX_WORK_FOR_AN_OVERLAP: Any = 10_000  # NumPy takes any number, though its stubs do not


def on_meta(example: Any, sizes: Sizes) -> Any:
    """Return what stands for `example` at `sizes`, among tensors without data."""
    if not torch.is_tensor(example):
        return torch.device("meta") if isinstance(example, torch.device) else sizes.get(example)
    layout = sizes.of(example.shape), sizes.of(example.stride())
    return torch.empty_strided(*layout, dtype=example.dtype, device="meta")


def copy_that_hides_a_write(
    graph: Any, sizes: Sizes, exported: Sizes, is_main: bool
) -> Node | None:
    """Find a copy that is a view at `sizes`, so that a read sees a write that was hidden."""
    steps = list(_steps(graph))
    if not any(_written(node) for node, _ in steps):
        return None
    traced, actual = _Memory(exported), _Memory(sizes)
    # For each actual storage, the traced ones that lie in it, and the nodes that made those.
    sharing = collections.defaultdict[int, dict[int, Node]](dict)
    # For each traced storage, the writes that it misses, and the copies that hide them.
    missed = collections.defaultdict[int, list[tuple[TorchTensor, Node]]](list)

    def tensors(nodes: list[Node]) -> Iterator[tuple[int, TorchTensor]]:
        for node in nodes:
            for old, new in zip(traced.leaves(node), actual.leaves(node), strict=False):
                if torch.is_tensor(old) and torch.is_tensor(new):
                    yield _storage(old), new

    for node, given in steps:
        traced.run(node, given)
        actual.run(node, given)
        is_view = False
        for storage, x in tensors([node]):
            is_view = sharing[_storage(x)].setdefault(storage, node) is not node
        read = [] if given is not None or (is_view and not _written(node)) else node.all_input_nodes
        if node.op == "output" and is_main:  # the caller keeps the arguments and the state
            read = [*read, *graph.graph.find_nodes(op="placeholder")]
        for storage, x in tensors(read):
            for written, copy in missed[storage]:
                if _overlap(x, written):
                    return copy
        for storage, x in tensors(_written(node)):
            makers = sharing[_storage(x)]
            source = next(iter(makers))
            for other in makers.keys() - {storage}:
                missed[other].append((x, makers[other if storage == source else storage]))
    return None


class _Memory:
    """The values of a graph's nodes without their data, which share storage as real ones would."""

    def __init__(self, sizes: Sizes) -> None:
        self._sizes, self._values = sizes, dict[Node, Any]()

    def leaves(self, node: Node) -> list[Any]:
        return list(pytree.tree_leaves(self._values.get(node)))

    def run(self, node: Node, given: Any) -> None:
        written, tags = _written(node), getattr(node.target, "tags", ())
        returns = node.target._schema.returns if hasattr(node.target, "_schema") else ()
        may_alias = any(own.alias_info for own in returns)
        if may_alias and written and torch.Tag.inplace_view not in tags:
            given = written[0] if len(returns) == 1 else written
        if given is not None:
            self._values[node] = torch.fx.map_arg(given, self._values.get)
            return
        if may_alias or node.target is operator.getitem or _MAY_RETURN_ITS_ARGUMENT in tags:
            with contextlib.suppress(Exception):  # not every op runs without data
                arguments = torch.fx.map_arg((node.args, node.kwargs), self._values.get)
                args, kwargs = pytree.tree_map_only(torch.device, self._fresh, arguments)
                self._values[node] = node.target(*args, **kwargs)
                return
        self._values[node] = pytree.tree_map(self._fresh, node.meta.get("val"))

    def _fresh(self, example: Any) -> Any:
        try:
            return on_meta(example, self._sizes)
        except (UnsupportedError, RuntimeError):  # its size depends on the data, or it is sparse
            return None


def _steps(graph: Any) -> Iterator[tuple[Node, Any]]:
    """Yield the nodes, with those in blocks like ``no_grad``, and the nodes that one stands for."""
    for node in graph.graph.nodes:
        if getattr(node.target, "__name__", "") not in _BLOCKS:
            yield node, None
            continue
        name, *operands = (own for own in node.args if isinstance(own, torch.fx.Node))
        block = graph.get_submodule(name.target)
        given = dict(zip(block.graph.find_nodes(op="placeholder"), operands, strict=True))
        *inside, (output, _) = _steps(block)
        yield from ((own, given.get(own, others)) for own, others in inside)
        yield node, output.args[0]


def _written(node: Node) -> list[Node]:
    schema = getattr(node.target, "_schema", None)
    if schema is None or not schema.is_mutable:
        return []
    given = dict(zip((own.name for own in schema.arguments), node.args, strict=False)) | node.kwargs
    targets = [given.get(own.name) for own in schema.arguments if own.is_write]
    return [own for own in pytree.tree_leaves(targets) if isinstance(own, torch.fx.Node)]


def _storage(x: TorchTensor) -> int:
    return int(x.untyped_storage()._cdata)


def _overlap(*pair: TorchTensor) -> bool:
    """Whether two views of one storage share an element. Two chunks of a tensor do not."""
    if not all(x.numel() for x in pair):
        return False
    room = np.empty(pair[0].untyped_storage().nbytes(), np.uint8)  # never touched

    def placed(x: TorchTensor) -> Any:
        size = x.element_size()
        strides = [stride * size for stride in x.stride()]
        return np.ndarray(tuple(x.shape), f"V{size}", room, x.storage_offset() * size, strides)

    first, second = map(placed, pair)
    return bool(np.may_share_memory(first, second, max_work=_MAX_WORK_FOR_AN_OVERLAP))
