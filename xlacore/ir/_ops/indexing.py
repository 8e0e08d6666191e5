"""Ops that read or write at indices computed by the program."""

from collections.abc import Sequence

from xlacore.ir._attributes import AXES, FLAG, INT, INTS, struct
from xlacore.ir._definition import Violation, op
from xlacore.ir._graph import Region
from xlacore.ir._ops.checks import (
    INTEGER,
    check_axes,
    check_kind,
    check_lengths,
    check_reducer,
    check_same_dims,
    check_same_dtype,
    check_scalar,
    check_sorted,
    other_axes,
)
from xlacore.ir._types import Ints, TensorType


def _check_starts(operand: TensorType, starts: Sequence[TensorType]) -> None:
    if len(starts) != operand.rank:
        raise Violation(f"{operand} needs {operand.rank} start indices, but got {len(starts)}")
    check_same_dtype(starts, "the start indices")
    for start in starts:
        check_kind(start, INTEGER, "each start index")
        check_scalar(start, "each start index")


def _check_window(operand: TensorType, sizes: Ints, what: str) -> None:
    check_kind(operand)
    check_lengths(operand.rank, f"axis of {operand}", **{what: sizes})
    if not all(0 <= size <= limit for size, limit in zip(sizes, operand.dims, strict=True)):
        raise Violation(f"{what} {sizes} must fit within {operand}")


@op("stablehlo.dynamic_slice", slice_sizes=INTS)
def _dynamic_slice(operand: TensorType, *starts: TensorType, slice_sizes: Ints) -> TensorType:
    _check_starts(operand, starts)
    _check_window(operand, slice_sizes, "slice_sizes")
    return operand.with_dims(slice_sizes)


@op("stablehlo.dynamic_update_slice")
def _dynamic_update_slice(
    operand: TensorType, update: TensorType, *starts: TensorType
) -> TensorType:
    check_same_dtype((operand, update), "the operand and the update")
    _check_starts(operand, starts)
    _check_window(operand, update.dims, "the update's shape")
    return operand


def _index_grid(
    operand: TensorType,
    indices: TensorType,
    index_vector_dim: int,
    index_map: tuple[str, Ints],
    batching: tuple[Ints, Ints],
) -> list[int]:
    """Check what gather and scatter share, and return the sizes of the grid of index vectors."""
    check_kind(indices, INTEGER, "the indices")
    if not 0 <= index_vector_dim <= indices.rank:
        raise Violation(
            f"index_vector_dim must be 0 to {indices.rank} for {indices}, not {index_vector_dim}"
        )
    map_name, mapped = index_map
    operand_batching, index_batching = batching
    width = (*indices.dims, 1)[index_vector_dim]
    check_lengths(width, f"element of an index vector in {indices}", **{map_name: mapped})
    check_axes(mapped + operand_batching, operand, f"{map_name} with the batching dimensions")
    check_axes(index_batching, indices, "the batching dimensions of the indices")
    if index_vector_dim in index_batching:
        raise Violation(f"index_vector_dim {index_vector_dim} cannot be a batching dimension")
    if [operand.dims[a] for a in operand_batching] != [indices.dims[a] for a in index_batching]:
        raise Violation(
            f"the batching dimensions {operand_batching} of {operand} and {index_batching} of "
            f"{indices} must have the same sizes"
        )
    return [size for axis, size in enumerate(indices.dims) if axis != index_vector_dim]


GATHER_DIMENSIONS = struct(
    "gather",
    offset_dims=AXES,
    collapsed_slice_dims=AXES,
    operand_batching_dims=AXES,
    start_indices_batching_dims=AXES,
    start_index_map=AXES,
    index_vector_dim=INT,
)


@op(
    "stablehlo.gather",
    dimension_numbers=GATHER_DIMENSIONS,
    slice_sizes=INTS,
    indices_are_sorted=FLAG,
)
def _gather(
    operand: TensorType,
    indices: TensorType,
    *,
    offset_dims: Ints,
    collapsed_slice_dims: Ints,
    operand_batching_dims: Ints,
    start_indices_batching_dims: Ints,
    start_index_map: Ints,
    index_vector_dim: int,
    slice_sizes: Ints,
) -> TensorType:
    batching = operand_batching_dims, start_indices_batching_dims
    index_map = "start_index_map", start_index_map
    grid = _index_grid(operand, indices, index_vector_dim, index_map, batching)
    dropped = collapsed_slice_dims + operand_batching_dims
    check_axes(dropped, operand, "collapsed_slice_dims with operand_batching_dims")
    check_sorted(
        offset_dims=offset_dims,
        collapsed_slice_dims=collapsed_slice_dims,
        operand_batching_dims=operand_batching_dims,
    )
    _check_window(operand, slice_sizes, "slice_sizes")
    if any(slice_sizes[axis] > 1 for axis in dropped):
        raise Violation(
            f"slice_sizes {slice_sizes} must be at most 1 on the collapsed and batching "
            f"axes {dropped}"
        )
    kept = other_axes(operand.rank, dropped)
    check_lengths(len(kept), f"axis of {operand} that is not collapsed", offset_dims=offset_dims)
    check_axes(offset_dims, len(grid) + len(kept), "offset_dims")
    for position, axis in zip(offset_dims, kept, strict=True):
        grid.insert(position, slice_sizes[axis])
    return operand.with_dims(grid)


@op(
    "stablehlo.scatter",
    scatter_dimension_numbers=struct(
        "scatter",
        update_window_dims=AXES,
        inserted_window_dims=AXES,
        input_batching_dims=AXES,
        scatter_indices_batching_dims=AXES,
        scatter_dims_to_operand_dims=AXES,
        index_vector_dim=INT,
    ),
    indices_are_sorted=FLAG,
    unique_indices=FLAG,
)
def _scatter(
    *operands: TensorType,
    regions: Sequence[Region],
    update_window_dims: Ints,
    inserted_window_dims: Ints,
    input_batching_dims: Ints,
    scatter_indices_batching_dims: Ints,
    scatter_dims_to_operand_dims: Ints,
    index_vector_dim: int,
) -> list[TensorType]:
    count = len(operands) // 2
    if not count or len(operands) % 2 == 0:
        raise Violation("there must be at least one input, and as many updates as inputs")
    inputs, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    check_same_dims(inputs, "the inputs")
    check_same_dims(updates, "the updates")
    for pair in zip(inputs, updates, strict=True):
        check_same_dtype(pair, "an input and its updates")
    operand, update = inputs[0], updates[0]
    batching = input_batching_dims, scatter_indices_batching_dims
    index_map = "scatter_dims_to_operand_dims", scatter_dims_to_operand_dims
    grid = _index_grid(operand, indices, index_vector_dim, index_map, batching)
    dropped = inserted_window_dims + input_batching_dims
    check_axes(dropped, operand, "inserted_window_dims with input_batching_dims")
    check_axes(update_window_dims, update, "update_window_dims")
    check_sorted(
        update_window_dims=update_window_dims,
        inserted_window_dims=inserted_window_dims,
        input_batching_dims=input_batching_dims,
    )
    kept = other_axes(operand.rank, dropped)
    each = f"axis of {operand} that is not inserted"
    check_lengths(len(kept), each, update_window_dims=update_window_dims)
    if [update.dims[axis] for axis in other_axes(update.rank, update_window_dims)] != grid:
        raise Violation(
            f"apart from the window axes {update_window_dims}, the updates {update} must have "
            f"the sizes {tuple(grid)} of the indices {indices}"
        )
    if any(update.dims[w] > operand.dims[a] for w, a in zip(update_window_dims, kept, strict=True)):
        raise Violation(f"the window axes {update_window_dims} of {update} must fit in {operand}")
    return [scalar.with_dims(operand.dims) for scalar in check_reducer(regions[0], inputs)]
