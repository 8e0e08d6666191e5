"""Having PyTorch trace an exported program again, and what its first trace has assumed."""

import contextlib
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree

from xlacore._support import UnsupportedError, abbreviate, describe
from xlacore.torch._aliases import copy_that_hides_a_write, on_meta
from xlacore.torch._ops import decompositions
from xlacore.torch._sizes import SYMBOLIC, Sizes
from xlacore.torch._tensors import Node

_LOCK = threading.Lock()  # PyTorch's tracing and its default dtype are the whole process's


def decomposed(program: Any, name: str, default_dtype: Any) -> Any:
    """The caller's autocast and default dtype must not change the program."""
    try:
        with (
            _LOCK,
            _with_default_dtype(default_dtype),
            warnings.catch_warnings(action="ignore", category=FutureWarning),  # of PyTorch's own
            torch.autocast("cpu", enabled=False),
            torch.autocast("cuda", enabled=False),
        ):
            return program.run_decompositions(decompositions(for_export=True))
    except Exception as error:
        raise UnsupportedError(
            f"PyTorch cannot bring {name} down to Core ATen: {abbreviate(describe(error), 600)}"
        ) from error


@contextlib.contextmanager
def _with_default_dtype(dtype: Any) -> Iterator[None]:
    callers = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(callers)


def default_dtype_of(graph: Any) -> Any:
    """An export does not record it, but an op that makes floats from none, unasked, shows it."""
    for node in _aten_nodes(graph):
        made = _float_dtypes(node.meta.get("val"))
        is_fixed = node.target.overloadpacket is torch.ops.aten.float_power
        if made and not is_fixed and not _float_dtypes(_examples(node)):
            return made[0].to_real()
    return torch.float32


def _float_dtypes(tree: Any) -> list[Any]:
    leaves = (getattr(leaf, "dtype", leaf) for leaf in pytree.tree_leaves(tree))
    dtypes = (leaf for leaf in leaves if isinstance(leaf, torch.dtype))
    return [dtype for dtype in dtypes if dtype.is_floating_point or dtype.is_complex]


def op_that_needs_two(graph: Any, sizes: Sizes, exported: Sizes) -> Node | None:
    """Find an op that fails at `sizes`, or does something else than the trace says.

    PyTorch traces a dynamic size as 2 or more, so ``squeeze`` keeps it, ``x[:2]`` has two rows, and
    ``x.T.reshape(-1)`` is a copy. An op that does not run on meta tensors even at the `exported`
    sizes proves nothing.
    """
    for node in _aten_nodes(graph):
        tensors = filter(torch.is_tensor, pytree.tree_leaves(_examples(node)))
        is_dynamic = any(isinstance(size, SYMBOLIC) for x in tensors for size in x.shape)
        if is_dynamic and not _is_as_traced(node, sizes) and _is_as_traced(node, exported):
            return node
    graphs = (own for own in graph.modules() if isinstance(own, torch.fx.GraphModule))
    copies = (copy_that_hides_a_write(own, sizes, exported, own is graph) for own in graphs)
    return next(filter(None, copies), None)


def _is_as_traced(node: Node, sizes: Sizes) -> bool:
    def shapes(result: Any) -> list[Any]:
        return [sizes.of(x.shape) for x in pytree.tree_leaves(result) if torch.is_tensor(x)]

    try:
        args, kwargs = pytree.tree_map(lambda x: on_meta(x, sizes), _examples(node))
        return shapes(node.target(*args, **kwargs)) == shapes(node.meta.get("val"))
    except Exception:
        return False


def _aten_nodes(graph: Any) -> Iterator[Node]:
    for module in graph.modules():
        nodes = module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ()
        yield from (node for node in nodes if getattr(node.target, "namespace", "") == "aten")


def _examples(node: Node) -> Any:
    return torch.fx.map_arg((node.args, node.kwargs), lambda own: own.meta.get("val"))
