"""Which of PyTorch's own decompositions bring a graph down to the ops that have a lowering."""

import functools
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, decomposition_table

from xlacore.torch._ops._call import lowering_of

# PyTorch has a formula for these too, but leaves them out of its table for Core ATen.
_FURTHER = """
    _addmm_activation _batch_norm_no_update _batch_norm_with_update
    _batch_norm_with_update_functional _native_batch_norm_legit _native_batch_norm_legit_functional
    _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d addmv batch_norm_backward dist ldexp
    linalg_vector_norm narrow_copy native_batch_norm native_group_norm permute_copy
    rrelu_with_noise_backward special_ndtr tril_indices triu_indices unbind_copy upsample_bicubic2d
    upsample_bilinear2d upsample_nearest1d upsample_nearest2d upsample_nearest3d
    upsample_trilinear3d view_copy
"""


@functools.cache
def decompositions(for_export: bool) -> dict[Any, Any]:
    """`torch.export` also needs to be told to take apart the ops that autograd would."""
    core = core_aten_decompositions()
    table = dict(core.materialize() if for_export else core.decomp_table)
    further = {f"aten::{name}" for name in _FURTHER.split()}
    for op, formula in decomposition_table.items():
        if isinstance(op, torch._ops.OpOverload) and op._schema.name in further:
            table[op] = formula
    return {op: formula for op, formula in table.items() if lowering_of(op) is None}
