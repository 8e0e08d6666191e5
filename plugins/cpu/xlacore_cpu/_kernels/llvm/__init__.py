"""Writing a kernel as Python over typed vectors. Only this package knows LLVM's syntax."""

from xlacore_cpu._kernels.llvm._code import CACHE_LINE, MAX_STRIDE_TO_SHUFFLE, Cell, Code, Pointer
from xlacore_cpu._kernels.llvm._target import Target, target_for
from xlacore_cpu._kernels.llvm._text import BOOL, F32, F64, S32, S64, DType, is_float
from xlacore_cpu._kernels.llvm._values import (
    Int,
    Scalar,
    Var,
    as_int,
    can_scale,
    count_lanes,
    fma,
    greatest,
    interleaved,
    intrinsic,
    lane_bits,
    least,
    round_to_bf16,
    scaled,
    transposed,
    where,
)
