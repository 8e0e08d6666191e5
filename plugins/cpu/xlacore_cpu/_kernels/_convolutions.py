"""Convolutions, as the loops of a product kernel or, with few features, of a row kernel."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xlacore import ir
from xlacore_cpu._kernels._dots import MIN_COLUMNS, sum_dtype
from xlacore_cpu._kernels.fusion import Anchor, Graph, Operand, reduction
from xlacore_cpu._kernels.llvm import DType, Target
from xlacore_cpu._kernels.loops import Axis, Index, Indices, Limit, Node, Reducer, ceil_divide
from xlacore_cpu._kernels.products import put_product
from xlacore_cpu._kernels.rows import put_rows

MIN_PRODUCTS = 2**16
MAX_REARRANGED_WEIGHTS = 2**16
MAX_SPREAD = 9
"""A row kernel multiplies the holes of a transposed convolution too, and XLA does so faster."""
MIN_COLUMNS_BESIDE_HOLES = 3
"""Where a product skips them all, that makes up for its idle lanes."""


def put_convolution(graph: Graph, op: ir.Operation, target: Target) -> None:
    if (dtype := sum_dtype(op)) is None:
        return
    facts, filters = op.attributes, op.operands[1].type
    features = filters.dims[facts["kernel_output_feature_dimension"]]
    terms = filters.size // features
    if op.results[0].type.size * terms < MIN_PRODUCTS or terms == 1:
        return
    groups = facts["feature_group_count"] * facts["batch_group_count"]
    columns, spread = features // groups, math.prod(facts["lhs_dilation"])
    loops = _Loops(graph, op, dtype, is_product=True)
    gain = spread if columns >= MIN_COLUMNS_BESIDE_HOLES and set(loops.dilations) == {1} else 1
    if columns * gain >= MIN_COLUMNS:
        if put_product(graph, "convolution", loops.anchor(), target):
            return
    if groups > 1 or spread <= MAX_SPREAD:
        put_rows(graph, "depthwise", lambda: _Loops(graph, op, dtype).anchor(), target)


class _Loops:
    """As a product, a transposed convolution does not multiply by the zeros that it inserts.

    Its results then fall into *phases* along an axis, each of which meets only every so many taps.
    """

    def __init__(
        self, graph: Graph, op: ir.Operation, dtype: DType, is_product: bool = False
    ) -> None:
        self.graph, self.op, self.dtype, facts = graph, op, dtype, op.attributes
        self.is_product = is_product
        self.limits: list[Limit] = []
        self.phases: dict[int, Axis] = {}
        self.outer: list[Axis] = []
        self.inner: list[Axis] = []
        self.dilations = list(facts["lhs_dilation"])
        filters, result = op.operands[1].type.dims, op.results[0].type.dims
        self.window = [filters[d] for d in facts["kernel_spatial_dimensions"]]
        self.sizes = [result[d] for d in facts["output_spatial_dimensions"]]
        self.spatial = []
        for d, dilation in enumerate(self.dilations):
            is_plain = facts["window_strides"][d] == facts["rhs_dilation"][d] == 1
            in_phases = is_product and is_plain and 1 < dilation <= self.window[d]
            self.spatial.append(self._in_phases(d) if in_phases else self._sliding(d))

    def _sliding(self, d: int) -> Indices:
        """Return the indices of the images, the filters and the result along one spatial axis."""
        facts, place, tap = self.op.attributes, Axis(self.sizes[d]), Axis(self.window[d])
        self.outer.append(place)
        self.inner.append(tap)
        steps = (place, facts["window_strides"][d]), (tap, facts["rhs_dilation"][d])
        return Index.of(steps, -facts["padding"][d][0]), Index.along(tap), Index.along(place)

    def _in_phases(self, d: int) -> Indices:
        step, low = self.dilations[d], self.op.attributes["padding"][d][0]
        first, last = (ceil_divide(end - low, step) for end in (0, self.sizes[d] - 1))
        sizes = last - first + 1, step, ceil_divide(self.window[d], step)
        place, phase, tap = (Axis(size, is_rigid=True) for size in sizes)
        self.outer += place, phase
        self.inner.append(tap)
        self.phases[d], self.dilations[d] = phase, 1
        in_filter = Index.along(tap, phase)
        in_result = Index.of([(place, step), (phase, -1)], step * first + low)
        self.limits.append(Limit(in_result, self.sizes[d]))
        if self.window[d] % step:
            self.limits.append(Limit(in_filter, self.window[d]))
        return Index.of([(place, 1), (tap, 1)], first), in_filter, in_result

    def _placed(self, array: str, roles: dict[str, Any], spatial: Sequence[Any]) -> tuple[Any, ...]:
        facts = self.op.attributes
        items = {facts[f"{array}_{role}_dimension"]: item for role, item in roles.items()}
        items.update(zip(facts[f"{array}_spatial_dimensions"], spatial, strict=True))
        return tuple(items[d] for d in range(len(items)))

    def anchor(self) -> Anchor:
        op, facts, along = self.op, self.op.attributes, Index.along
        filters, result = op.operands[1].type.dims, op.results[0].type.dims
        group = Axis(facts["feature_group_count"] * facts["batch_group_count"])
        batch = Axis(result[facts["output_batch_dimension"]])
        inputs = Axis(filters[facts["kernel_input_feature_dimension"]])
        outputs = Axis(filters[facts["kernel_output_feature_dimension"]] // group.size)
        in_images, in_filters, in_result = ([own[i] for own in self.spatial] for i in range(3))
        roles = {"batch": along(batch), "feature": along(group, inputs)}
        if facts["batch_group_count"] > 1:
            roles = {"batch": along(group, batch), "feature": along(inputs)}
        dilations = self._placed("input", {"batch": 1, "feature": 1}, self.dilations)
        feature, inner = along(group, outputs), [*self.inner, inputs]
        emit = ir.Emitter(op.location)
        weights = self._filters(ir.Tensor(emit, op.operands[1]))
        filter_roles = {"input_feature": along(inputs), "output_feature": feature}
        in_weights = self._placed("kernel", filter_roles, in_filters)
        if not self.is_product and weights.size <= MAX_REARRANGED_WEIGHTS:
            weights, in_weights = self._features_last(
                weights, in_weights, group.size >= inputs.size
            )
        operands = [
            Operand(op.operands[0], self._placed("input", roles, in_images), 1, dilations),
            Operand(weights.value, in_weights, 2),
        ]
        if self.phases:
            indices = *map(along, self.phases.values()), feature
            operands.append(Operand(self._skipped(weights).value, indices, uses=2**40))
        self.graph.add(emit.operations, op, before=True)

        def define(images: Node, weights: Node, *skipped: Node) -> list[Node]:
            total = reduction(
                Reducer("add", multiplies=True),
                [x.converted(self.dtype) for x in (images, weights)],
                inner,
            )
            total = Node("add", self.dtype, (total, *skipped)) if skipped else total
            return [total.converted(op.results[0].type.dtype)]

        indices = self._placed("output", {"batch": along(batch), "feature": feature}, in_result)
        outer = [batch, *self.outer, group, outputs]
        return Anchor(op, indices, outer, inner, operands, define, limits=self.limits)

    def _filters(self, weights: ir.Tensor) -> ir.Tensor:
        """Reverse the filters where the op says so, and give every phase as many taps."""
        facts = self.op.attributes
        dims = facts["kernel_spatial_dimensions"]
        if flipped := tuple(
            d for d, flips in zip(dims, facts["window_reversal"], strict=True) if flips
        ):
            weights = ir.tensor.flip(weights, axis=flipped)
        for d, phase in self.phases.items():
            if missing := -self.window[d] % phase.size:
                shape = [missing if own == dims[d] else n for own, n in enumerate(weights.shape)]
                zeros = ir.tensor.zeros(tuple(shape), dtype=weights.dtype)
                weights = ir.tensor.concat([weights, zeros], axis=dims[d])
        return weights

    def _features_last(
        self, weights: ir.Tensor, indices: Indices, by_outputs: bool
    ) -> tuple[ir.Tensor, Indices]:
        """Store the filters so that a row kernel can read those of many features as a vector."""
        last = self.op.attributes[f"kernel_{'output' if by_outputs else 'input'}_feature_dimension"]
        order = sorted(range(weights.ndim), key=lambda d: d == last)
        moved = weights.apply("transpose", permutation=order)
        self.graph.stored.add(moved.value)
        return moved, tuple(indices[d] for d in order)

    def _skipped(self, weights: ir.Tensor) -> ir.Tensor:
        """Return, by phase and feature, the sum of the products with zero that are skipped.

        That is NaN if one of the weights is not finite, and else zero.
        """
        facts, xp = self.op.attributes, ir.tensor
        dims = facts["kernel_spatial_dimensions"]
        order = [dims[d] for d in self.phases] + [facts["kernel_output_feature_dimension"]]
        others = [d for d in range(weights.ndim) if d not in order]
        products = (
            (weights.astype(self.dtype) * 0)
            .transpose(others + order)
            .sum(tuple(range(len(others))))
        )
        counts = [phase.size for phase in self.phases.values()]
        taps = np.indices(products.shape[:-1]).reshape(len(counts), -1)
        owners = np.asarray(np.ravel_multi_index(tuple(taps), counts, mode="wrap"))
        is_skipped = (owners != np.arange(math.prod(counts))[:, None])[..., None]
        sums = xp.where(is_skipped, products.reshape(1, len(owners), -1), 0).sum(1)
        return sums.reshape(*counts, -1)
