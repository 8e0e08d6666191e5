"""An ``ExportedProgram`` as the source of a `Model`."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from xlacore._support import ShapeError, UnsupportedError
from xlacore.formats import (
    LEAF,
    Export,
    Imported,
    Node,
    Parameter,
    Source,
    leaves_of,
    node_of_treespec,
)
from xlacore.ir import (
    DYNAMIC,
    Array,
    Function,
    Module,
    Region,
    TensorType,
    Value,
    as_array,
    flat_tree,
    result_tree_for,
)
from xlacore.runtime import key_of
from xlacore.torch._guards import Guards, shape_facts
from xlacore.torch._importer import Importer, place_of
from xlacore.torch._sizes import torch_dtype
from xlacore.torch._tensors import TorchTensor, numpy_dtype
from xlacore.torch._tracing import decomposed, default_dtype_of, op_that_needs_two

_WEIGHTS = "state_dict"
_MUTATIONS = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


class Call(NamedTuple):
    """How the exported function was called."""

    arguments: Node
    """A tuple of the positional arguments, and a dict of the others."""
    result: Node
    names: Sequence[str] | None


def from_program(program: Any, has_s64: bool) -> "Exported":
    signature = program.module_call_graph[0].signature
    trees = (node_of_treespec(_as_stored(s)) for s in (signature.in_spec, signature.out_spec))
    call = Call(next(trees), next(trees), signature.forward_arg_names)
    return Exported(program, call, "forward", has_s64, owns_weights=False)


def _as_stored(spec: Any) -> dict[str, Any]:
    """PyTorch's own serializer refuses the classes that have no registered name."""
    if spec.is_leaf():
        return {"type": None}
    name, context = spec.type.__name__, spec.context
    if name == "namedtuple":
        name, context = context.__name__, [list(context._fields)]
    elif name == "defaultdict":
        context = context[1]
    return {
        "type": name,
        "context": context,
        "children_spec": list(map(_as_stored, spec.children())),
    }


class Exported(Source):
    def __init__(self, program: Any, call: Call, name: str, has_s64: bool, owns_weights: bool):
        guards, ranges = program._guards_code, program.range_constraints
        assumed = getattr(shape_facts(program), "guards", [])
        self._traced = program.graph_module
        self._default_dtype = default_dtype_of(self._traced)
        count, program = len(assumed), decomposed(program, name, self._default_dtype)
        added = [guard.expr for guard in assumed[count:]]
        self._graph, self._has_s64 = program.graph_module, has_s64
        signature, nodes = program.graph_signature, program.graph.find_nodes(op="placeholder")
        inputs = list(zip(signature.input_specs, nodes, strict=True))
        given = [node for spec, node in inputs if spec.kind == InputKind.USER_INPUT]
        outputs = list(
            zip(signature.output_specs, program.graph.output_node().args[0], strict=True)
        )
        updates = {spec.target: node for spec, node in outputs if spec.kind in _MUTATIONS}
        weights = {
            spec.target: node
            for spec, node in inputs
            if spec.kind != InputKind.USER_INPUT and (node.users or spec.target in updates)
        }
        _refuse_what_a_model_lacks(name, inputs, outputs)

        # PyTorch has fixed the arguments and the results that are plain Python values.
        specs = [spec for spec, _ in inputs if spec.kind == InputKind.USER_INPUT]
        parameters = _parameters(
            call._replace(arguments=_with_constants(call.arguments, iter(specs)))
        )
        every_name = [path for p in _parameters(call) for path in p.node.paths(p.name)]
        if weights:
            tree = Node("dict", (LEAF,) * len(weights), tuple(weights))
            parameters.append(Parameter(_WEIGHTS, tree, is_keyword_only=True))
        returned = [(spec, node) for spec, node in outputs if spec.kind == OutputKind.USER_OUTPUT]
        result = _with_constants(call.result, (spec for spec, _ in returned))
        results = [node for spec, node in returned if not isinstance(spec.arg, ConstantArgument)]

        self._inputs = [node for node in given if torch.is_tensor(node.meta.get("val"))]
        first_weight = len(self._inputs)
        self._inputs += weights.values()
        self._results = [(node, node.meta["val"]) for node in results]
        self._results += [(node, weights[key].meta["val"]) for key, node in updates.items()]
        examples = [node.meta["val"] for node in self._inputs]
        types = list(map(_type, examples))
        leaves = tuple(
            leaf._replace(sizes=_spelled(example))
            for leaf, example in zip(leaves_of(parameters, types), examples, strict=True)
        )
        self._guards = Guards(name, leaves, examples, ranges, guards, every_name, added)
        stated = tuple(Value(_type(node.meta["val"])) for node in results)
        outline = Function("main", Region(tuple(map(Value, types)), (), stated))
        tensors = {**program.constants, **program.state_dict}
        if absent := [key for key in weights if tensors[key].is_meta or is_fake(tensors[key])]:
            raise UnsupportedError(f"{absent[0]} of {name} has no data; export with real weights")
        arrays = _arrays([tensors[key] for key in weights], owns_weights)
        export = Export(
            Module(name, outline, flat_tree(len(types)), result_tree_for(len(stated))),
            tuple(parameters),
            leaves,
            result,
            result_sizes=tuple(_spelled(node.meta["val"]) for node in results),
            weights=dict(enumerate(arrays, first_weight)),
            ignores_extra_weights=True,
        )
        super().__init__(export, [first_weight + list(weights).index(key) for key in updates])
        # Formulas may bring constants of their own, whose values the graph's text leaves out.
        if not any(True for _ in self._graph.buffers()):
            text = self._graph.print_readable(False, include_stride=True, include_device=True)
            facts = torch.__version__, has_s64, guards, ranges, added, self._inputs, self._results
            traced = self._traced.code, str(self._default_dtype)
            lines = [node.meta.get("stack_trace") for node in self._graph.graph.nodes]
            self.identity = key_of(text, traced, str(facts), lines, every_name)

    def check(self, types: Sequence[TensorType]) -> None:
        self._guards.sizes(types)

    def example_types(self) -> list[TensorType]:
        """Return the types of the leaves in the call that was exported."""
        examples = (node.meta["val"] for node in self._inputs)
        return [
            _type(x).with_dims(n if isinstance(n, int) else n.node.hint for n in x.shape)
            for x in examples
        ]

    def program(self, types: Sequence[TensorType], has_s64: bool = True) -> Imported:
        small = [
            f"axis {axis} of {leaf.name} has size {size}"
            for leaf, example, type in zip(self.export.leaves, self._inputs, types, strict=True)
            for axis, size in enumerate(type.dims)
            if size < 2 and not isinstance(example.meta["val"].shape[axis], int)
        ]
        if not small:
            return self._import(types, has_s64)
        sizes = map(self._guards.sizes, (types, self.example_types()))
        if node := op_that_needs_two(self._traced, *sizes):
            cause = f"{place_of(node)} fails, gives another shape, or no longer copies"
        else:
            try:
                return self._import(types, has_s64)
            except (UnsupportedError, ZeroDivisionError) as error:
                self._import(self.example_types(), has_s64)  # raises if the size is not the cause
                cause = str(error)
        raise ShapeError(
            f"{small[0]}, but {self.export.module.name} was traced for 2 or more and relies on "
            f"that; export it again with this size fixed ({cause})"
        )

    def _import(self, types: Sequence[TensorType], has_s64: bool) -> Imported:
        sizes, has_s64 = self._guards.sizes(types), self._has_s64 and has_s64
        importer = Importer(sizes, has_s64, self._default_dtype, can_draw=False)
        given = dict(zip(self._inputs, map(importer.argument, types), strict=True))
        nodes = self._graph.graph.find_nodes(op="placeholder")
        importer.run(self._graph, [given.get(node, node.meta.get("val")) for node in nodes])
        results = [(importer.values[node], torch_dtype(own)) for node, own in self._results]
        results += [(importer.status == code, torch.bool) for code in importer.codes.values()]
        return Imported(importer.module(self.export.module.name, results), tuple(importer.codes))


def _refuse_what_a_model_lacks(name: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
    for spec, node in inputs:
        if not torch.is_tensor(node.meta.get("val")) and not isinstance(spec.arg, ConstantArgument):
            raise UnsupportedError(
                f"the argument {spec.arg.name} of {name} is neither a tensor nor a fixed value"
            )
    for spec, _ in outputs:
        if spec.kind == OutputKind.USER_INPUT_MUTATION:
            raise UnsupportedError(
                f"{name} writes to its argument {spec.target}, which a model never does; let it "
                "work on a clone and return that, or keep the tensor in a buffer"
            )


def _with_constants(tree: Node, specs: Iterator[Any]) -> Node:
    if tree.kind != "leaf":
        children = tuple(_with_constants(child, specs) for child in tree.children)
        return dataclasses.replace(tree, children=children)
    if not isinstance(argument := next(specs).arg, ConstantArgument):
        return LEAF
    if argument.value is None:
        return Node("none", static=b"")
    return Node("constant", static=json.dumps(argument.value).encode())


def _parameters(call: Call) -> list[Parameter]:
    positional, keywords = call.arguments.children
    names = call.names or [f"arg{position}" for position in range(len(positional.children))]
    parameters = [Parameter(*pair) for pair in zip(names, positional.children, strict=False)]
    named = zip(keywords.keys, keywords.children, strict=True)
    return parameters + [Parameter(key, node, is_keyword_only=True) for key, node in named]


def _type(example: Any) -> TensorType:
    dims = (n if isinstance(n, int) else DYNAMIC for n in getattr(example, "shape", ()))
    return TensorType(numpy_dtype(torch_dtype(example)), tuple(dims))


def _spelled(example: Any) -> tuple[str, ...]:
    return () if _type(example).is_static else tuple(map(str, example.shape))


def _arrays(tensors: Sequence[TorchTensor], are_ours: bool) -> list[Array]:
    """Tied weights become one array. A model copies an array unless it is read-only."""
    arrays: dict[Any, Array] = {}
    keys = [(x.data_ptr(), x.dtype, x.shape, x.stride()) for x in tensors]
    for key, tensor in zip(keys, tensors, strict=True):
        if key not in arrays:
            arrays[key] = as_array(tensor.detach().cpu().contiguous(), "a weight").view()
            arrays[key].flags.writeable = not are_ours
    return [arrays[key] for key in keys]
