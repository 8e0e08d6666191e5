"""Factorisations, Fourier transforms and batch normalisation."""

import numpy as np

from xlacore.ir._attributes import BOOL, FLAG, FLOAT32, INT, INTS, enum
from xlacore.ir._definition import Violation, op
from xlacore.ir._dtypes import complex_dtype, real_dtype
from xlacore.ir._ops.checks import (
    FLOAT,
    INEXACT,
    check_axes,
    check_kind,
    check_same_dims,
    check_same_dtype,
)
from xlacore.ir._types import Ints, TensorType


def _check_square(a: TensorType) -> None:
    check_kind(a, INEXACT, "a")
    if a.rank < 2 or a.dims[-1] != a.dims[-2]:
        raise Violation(f"a must be a square matrix, or a batch of them, but is {a}")


@op("stablehlo.cholesky", lower=FLAG)
def _cholesky(a: TensorType) -> TensorType:
    _check_square(a)
    return a


@op(
    "stablehlo.triangular_solve",
    left_side=BOOL,
    lower=BOOL,
    unit_diagonal=BOOL,
    transpose_a=enum("transpose", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"),
)
def _triangular_solve(a: TensorType, b: TensorType, *, left_side: bool) -> TensorType:
    _check_square(a)
    check_same_dtype((a, b))
    if a.rank != b.rank or a.dims[:-2] != b.dims[:-2]:
        raise Violation(f"{a} and {b} must have the same rank and batch dimensions")
    if a.dims[-1] != b.dims[-2 if left_side else -1]:
        side, lines = ("left", "rows") if left_side else ("right", "columns")
        raise Violation(f"with {a} on the {side}, b needs {a.dims[-1]} {lines}, but is {b}")
    return b


@op("stablehlo.fft", fft_type=enum("fft_type", "FFT", "IFFT", "RFFT", "IRFFT"), fft_length=INTS)
def _fft(operand: TensorType, *, fft_type: str, fft_length: Ints) -> TensorType:
    if not 1 <= len(fft_length) <= min(3, operand.rank) or min(fft_length) < 0:
        raise Violation(
            f"the lengths must be those of the last 1 to 3 axes of {operand}, not {fft_length}"
        )
    if fft_type != "RFFT":
        check_kind(operand, ("complex",))
    elif operand.dtype not in (np.float32, np.float64):
        raise Violation(f"RFFT takes f32 or f64, not {operand}; convert it first")
    batch = operand.dims[: -len(fft_length)]
    signal = (*batch, *fft_length)
    half_spectrum = (*signal[:-1], signal[-1] // 2 + 1 if signal[-1] else 0)
    expected = half_spectrum if fft_type == "IRFFT" else signal
    if operand.dims != expected:
        raise Violation(
            f"{fft_type} of lengths {fft_length} needs the dimensions {expected}, not {operand}"
        )
    if fft_type == "IRFFT":
        return TensorType(real_dtype(operand.dtype), signal)
    return TensorType(complex_dtype(operand.dtype), half_spectrum if fft_type == "RFFT" else signal)


def _per_feature(operand: TensorType, feature_index: int, *vectors: TensorType) -> TensorType:
    check_kind(operand, FLOAT)
    check_same_dtype((operand, *vectors))
    check_axes((feature_index,), operand, "feature_index")
    expected = operand.with_dims([operand.dims[feature_index]])
    for vector in vectors:
        if vector != expected:
            raise Violation(
                f"axis {feature_index} of {operand} needs per-feature operands of {expected}, "
                f"but one is {vector}"
            )
    return expected


@op("stablehlo.batch_norm_inference", epsilon=FLOAT32, feature_index=INT)
def _batch_norm_inference(
    operand: TensorType, *vectors: TensorType, feature_index: int
) -> TensorType:
    _per_feature(operand, feature_index, *vectors)
    return operand


@op("stablehlo.batch_norm_training", epsilon=FLOAT32, feature_index=INT)
def _batch_norm_training(
    operand: TensorType, *vectors: TensorType, feature_index: int
) -> tuple[TensorType, ...]:
    vector = _per_feature(operand, feature_index, *vectors)
    return operand, vector, vector


@op("stablehlo.batch_norm_grad", epsilon=FLOAT32, feature_index=INT)
def _batch_norm_grad(
    operand: TensorType, *rest: TensorType, feature_index: int
) -> tuple[TensorType, ...]:
    *vectors, grad_output = rest
    check_same_dims((operand, grad_output), "the operand and grad_output")
    check_same_dtype((operand, grad_output), "the operand and grad_output")
    vector = _per_feature(operand, feature_index, *vectors)
    return operand, vector, vector
