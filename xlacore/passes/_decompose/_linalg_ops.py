"""StableHLO's linear algebra and the LAPACK calls that JAX exports, by the formulas for them."""

import math
import re
from collections.abc import Callable, Mapping

import numpy as np

from xlacore.ir import (
    Operation,
    Schedule,
    Tensor,
    TensorType,
    eigh,
    gaussian_elimination,
    svd,
    where,
)
from xlacore.ir import tensor as xp
from xlacore.passes._analysis import label_of
from xlacore.passes._decompose._linalg import (
    FusedSchedule,
    GatheringSchedule,
    SlicingSchedule,
    cholesky,
    householder_product,
    householder_qr,
    transposed,
    triangular_solve,
)
from xlacore.passes._decompose._regions import reapply
from xlacore.passes._decompose._rules import Results, decomposes

LAPACK_CALL = re.compile(r"lapack_([sdcz])(\w+)_ffi")
_XLA_CALLS = {"Qr": "geqrf", "ProductOfElementaryHouseholderReflectors": "orgqr", "Eigh": "Eigh"}
_ANNOTATIONS = (
    "Sharding",
    "LayoutConstraint",
    "MoveToHost",
    "MoveToDevice",
    "annotate_device_placement",
)
_TRANSPOSES = {"N": "NO_TRANSPOSE", "T": "TRANSPOSE", "C": "ADJOINT"}
_FUSIBLE = ("cholesky", "geqrf", "getrf", "orgqr", "potrf", "triangular_solve", "trsm")


def routine_of(op: Operation) -> str:
    """Return the LAPACK routine of a call, such as ``trsm``, or the label of another op."""
    if op.name != "stablehlo.custom_call":
        return label_of(op)
    target = str(op.attributes["call_target_name"])
    return found[2] if (found := LAPACK_CALL.fullmatch(target)) else _XLA_CALLS.get(target, "")


def can_expand_linalg(op: Operation) -> bool:
    """Whether `expand_linalg` has a formula for `op`."""
    if (name := routine_of(op)) not in _FUSIBLE:
        return False
    if op.name == "stablehlo.custom_call" and not _is_well_formed(op, name):
        return False
    return op.operands[0].type.element.bits >= 32 and all(x.type.size for x in op.operands)


def _is_well_formed(op: Operation, routine: str) -> bool:
    """Whether a call has the types and flags that JAX gives it. XLA judges the others."""
    given = [value.type for value in op.operands + op.results]
    if len(given) < 3 or given[0].rank < 2 or op.attributes["has_side_effect"]:
        return False
    a, flags = given[0], _flags(op)
    *batch, m, n = a.dims
    letter = {"f32": "s", "f64": "d", "c64": "c", "c128": "z"}.get(a.element.name)
    if op.attributes["call_target_name"] != f"lapack_{letter}{routine}_ffi":
        return False
    if "operand_layouts" not in op.attributes or ("qr" in routine and a.kind == "complex"):
        return False
    info, diagonal = TensorType(np.dtype(np.int32), tuple(batch)), (*batch, min(m, n))
    if routine == "trsm":
        rows, columns = (0, 0, *given[1].dims)[-2:]
        b = a.with_dims((*batch, n, columns) if flags.get("side") == "L" else (*batch, rows, n))
        has_flags = flags.keys() == {"side", "uplo", "diag", "trans_x"}
        return has_flags and flags["trans_x"] in _TRANSPOSES and m == n and given == [a, b, b]
    if routine == "orgqr":
        count = min((0, *given[1].dims)[-1], n)
        return m >= n and given == [a, a.with_dims((*batch, count)), a]
    if routine == "potrf":
        return m == n and "uplo" in flags and given == [a, a, info]
    extras = [info.with_dims(diagonal), info] if routine == "getrf" else [a.with_dims(diagonal)]
    return given == [a, a, *extras]


def _flags(op: Operation) -> dict[str, str]:
    config = op.attributes["backend_config"]
    if routine_of(op) == "Eigh":  # XLA's own call
        return {"uplo": "L" if str(config).startswith("1") else "U"}
    items = config.items() if isinstance(config, Mapping) else ()
    return {name: chr(code) for name, code in items if isinstance(code, np.uint8)}


def expand_linalg(op: Operation, *operands: Tensor) -> list[Tensor]:
    """Write `op` for a compiler that fuses, as a loop that takes the whole batch at once."""

    def batch_last(x: Tensor) -> Tensor:
        count, rows, columns = _as_matrices(x, operands[0].ndim - 2).shape
        if count > 1:  # flat and behind a barrier, or XLA would only relabel the axes
            x = xp.barrier(x.reshape(count, -1).T.reshape(-1))
        return x.reshape(rows, columns, count)

    results = _FORMULAS[routine_of(op)](op, FusedSchedule(), *map(batch_last, operands))
    pairs = zip(results, op.results, strict=True)
    return [new.transpose(2, 0, 1).reshape(old.type.dims) for new, old in pairs]


def _as_matrices(x: Tensor, batch_rank: int) -> Tensor:
    return x.reshape(math.prod(x.shape[:batch_rank]), *(*x.shape[batch_rank:], 1)[:2])


@decomposes("cholesky triangular_solve custom_call", "float complex", s=SlicingSchedule())
@decomposes("cholesky triangular_solve custom_call", "float complex", s=GatheringSchedule())
@decomposes("cholesky triangular_solve custom_call", "float complex", s=Schedule())
def _column_by_column(op: Operation, *operands: Tensor, s: Schedule) -> Results:
    name, batch_rank = routine_of(op), operands[0].ndim - 2 if operands else -1
    if name not in _FORMULAS or batch_rank < 0 or not operands[0].size:
        return None
    if name in _BY_JACOBI and not isinstance(s, GatheringSchedule):
        return None  # it follows no schedule, so one try is enough
    if len(operands) != 1 + (name in _OF_TWO) or (name == "trsm" and not can_expand_linalg(op)):
        return None
    computed = _FORMULAS[name](op, s, *(_as_matrices(x, batch_rank) for x in operands))
    if len(computed) != len(op.results):
        return None
    results = []
    for x, type in zip(computed, (value.type for value in op.results), strict=True):
        if (x.size, x.dtype) == (type.size, type.dtype):
            results.append(x.reshape(type.dims))
        elif _flags(op).get("mode") == "N":  # the vectors are not asked for
            results.append(xp.zeros(type.dims, dtype=type.dtype))
        else:
            return None
    return results


@decomposes("cholesky triangular_solve", "small")
def _widen(op: Operation, *operands: Tensor) -> Tensor:
    return reapply(op, *(x.astype(xp.float32) for x in operands)).astype(operands[0].dtype)


@decomposes("custom_call")
def _drop_annotation(op: Operation, *operands: Tensor) -> Results:
    is_identity = [v.type for v in op.operands] == [v.type for v in op.results]
    return operands if op.attributes["call_target_name"] in _ANNOTATIONS and is_identity else None


def _cholesky(op: Operation, s: Schedule, a: Tensor) -> list[Tensor]:
    """The other triangle is zero, and a failed factor is NaN throughout."""
    is_upper, (rows, columns) = not op.attributes["lower"], s.grid(a)
    factor = where(rows >= columns, cholesky(transposed(a, s, is_upper), s), 0)
    is_good = (factor - factor == 0) & ((rows != columns) | (factor.real > 0))
    factor = where(is_good.all((s.row_axis, s.column_axis), keepdims=True), factor, math.nan)
    return [transposed(factor, s, is_upper)]


def _potrf(op: Operation, s: Schedule, a: Tensor) -> list[Tensor]:
    is_upper = _flags(op).get("uplo") != "L"
    factor = cholesky(transposed(a, s, is_upper), s)
    return [transposed(factor, s, is_upper), s.first_on_the_diagonal(factor.real <= 0)]


def _getrf(op: Operation, s: Schedule, a: Tensor) -> list[Tensor]:
    packed, pivots = gaussian_elimination(a, s)
    return [packed, pivots + 1, s.first_on_the_diagonal(packed == 0)]


def _solve(op: Operation, s: Schedule, a: Tensor, b: Tensor) -> list[Tensor]:
    if op.name == "stablehlo.custom_call":
        flags = _flags(op)
        left, lower, unit = flags["side"] == "L", flags["uplo"] == "L", flags["diag"] == "U"
        transpose = _TRANSPOSES[flags["trans_x"]]
    else:
        names = "left_side", "lower", "unit_diagonal", "transpose_a"
        left, lower, unit, transpose = (op.attributes[name] for name in names)
    flips = (transpose != "NO_TRANSPOSE") == left  # x @ a = b is a.T @ x.T = b.T
    a = transposed(a.conj() if transpose == "ADJOINT" else a, s, flips)
    x = triangular_solve(a, transposed(b, s, not left), lower != flips, unit, s)
    return [transposed(x, s, not left)]


def _orgqr(op: Operation, s: Schedule, a: Tensor, taus: Tensor) -> list[Tensor]:
    return [householder_product(a, taus, s)]


def _syevd(op: Operation, s: Schedule, a: Tensor) -> list[Tensor]:
    return [*eigh(a, lower=_flags(op).get("uplo") == "L"), s.zeros(a, 1, xp.int32)]


def _gesdd(op: Operation, s: Schedule, a: Tensor) -> list[Tensor]:
    u, values, v = svd(a)
    if _flags(op).get("mode") == "S":
        u, v = (x[..., : min(a.shape[1:])] for x in (u, v))
    return [a, values, u, v.mT.conj(), s.zeros(a, 1, xp.int32)]


_BY_JACOBI = ("Eigh", "gesdd", "gesvd", "heevd", "syevd")
_OF_TWO = ("orgqr", "triangular_solve", "trsm", "ungqr")
_FORMULAS: dict[str, Callable[..., list[Tensor]]] = {
    "Eigh": lambda op, s, a: _syevd(op, s, a)[:2],
    "cholesky": _cholesky,
    "geqrf": lambda op, s, a: householder_qr(a, s),
    "getrf": _getrf,
    "potrf": _potrf,
    "gesdd": _gesdd,
    "gesvd": _gesdd,
    "heevd": _syevd,
    "syevd": _syevd,
    "orgqr": _orgqr,
    "ungqr": _orgqr,
    "triangular_solve": _solve,
    "trsm": _solve,
}
