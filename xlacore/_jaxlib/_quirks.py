"""The one table of what differs between jaxlib's releases, where jaxlib cannot be asked."""

from typing import NamedTuple

from xlacore._jaxlib._loader import jaxlib_version
from xlacore._support import ArgumentError


class _Releases(NamedTuple):
    """The releases from `since` up to, but not including, `fixed`."""

    since: tuple[int, ...] = (0,)
    fixed: tuple[int, ...] | None = None


QUIRKS = {
    # asin halves the least normal number on the way, and so flushes it to zero.
    "asin_flushes_least_normal": _Releases(fixed=(0, 12)),
    # A signed square or absolute value is taken to be nonnegative, though it may wrap around.
    "assumes_no_wraparound": _Releases(fixed=(0, 11, 1)),
    # atan2 takes a subnormal operand for zero, whatever the mode of its thread.
    "atan2_flushes_subnormals": _Releases(since=(0, 12, 2)),
    # Constant folding dies on an integer division by zero.
    "folding_divides_by_zero": _Releases(fixed=(0, 12)),
    # LLVM folds atan2(0, 0) to NaN.
    "folding_makes_atan2_nan": _Releases(fixed=(0, 11, 1)),
    # Constant folding extends the sign of a negative number before it counts leading zeros.
    "folding_miscounts_leading_zeros": _Releases(fixed=(0, 12)),
    # An optimization barrier is removed before fusion, so its operand may be computed twice.
    "fuses_across_barriers": _Releases(fixed=(0, 11, 1)),
    # f64 log1p is off by over 100 epsilons near -0.41, and atanh with it.
    "inexact_f64_atanh": _Releases(fixed=(0, 11, 1)),
    # f64 cosh and sinh of large numbers are off by up to 250 epsilons.
    "inexact_f64_cosh": _Releases(fixed=(0, 12, 1)),
    # x / broadcast(y) becomes x * broadcast(1 / y).
    "inverts_broadcast_divisors": _Releases(fixed=(0, 12, 1)),
    # In a loop that is compiled whole, f64 cbrt is a power of 1/3, and off by up to 60 epsilons.
    "inexact_f64_cbrt_in_kernels": _Releases(fixed=(0, 12, 1)),
    # XLA aborts on a loop that is compiled whole and reads a constant of over 10,000 bytes.
    "kernels_lack_large_constants": _Releases(fixed=(0, 12, 1)),
    # A loop that is compiled whole cannot hold a scatter.
    "kernels_lack_scatter": _Releases(fixed=(0, 12, 1)),
    # In such a loop a reduction of several arrays, such as an argmax, is not vectorised.
    "kernels_reduce_tuples_slowly": _Releases(fixed=(0, 12, 1)),
    # Such a loop runs op by op after all if two independent ops in it touch large arrays.
    "kernels_refuse_independent_accesses": _Releases(since=(0, 12, 2)),
    # In such a loop an update of part of an array writes the whole array anew.
    "kernels_rewrite_updated_arrays": _Releases(since=(0, 11, 1), fixed=(0, 11, 2)),
    # StableHLO has no exp2, fma or log2.
    "lacks_exp2_fma_log2": _Releases(fixed=(0, 12, 1)),
    # log(x ** y) becomes y * log(abs(x)), and exp(x) ** y becomes exp(x * y).
    "multiplies_exponents": _Releases(fixed=(0, 12, 1)),
    # With replicas and partitions, the partitioner writes groups that fail XLA's verifier.
    "partitioner_writes_bad_groups": _Releases(since=(0, 11)),
    # (x + a) + b becomes x + (a + b) for constants, and the same for products.
    "reassociates_constants": _Releases(fixed=(0, 12)),
    # With vectors of 512 bits, atan gives values that belong to no element.
    "wide_atan_is_wrong": _Releases(fixed=(0, 12)),
    # YNNPACK crashes on reductions near arrays of rank 7 or more.
    "ynnpack_crashes_on_high_ranks": _Releases(fixed=(0, 12)),
    # YNNPACK's maximum and minimum drop NaN.
    "ynnpack_drops_nans": _Releases(fixed=(0, 12, 1)),
    # YNNPACK ignores the dilation of a window's input.
    "ynnpack_ignores_dilation": _Releases(fixed=(0, 12, 1)),
    # YNNPACK gives wrong elements where a reduction of a product is split into tiles.
    "ynnpack_mistiles_products": _Releases(fixed=(0, 11)),
}


def jaxlib_has_quirk(name: str) -> bool:
    """Return whether the installed jaxlib has a named fault, such as ``"ynnpack_drops_nans"``."""
    if name not in QUIRKS:
        raise ArgumentError(f"{name!r} is no known quirk of jaxlib: {', '.join(QUIRKS)}")
    since, fixed = QUIRKS[name]
    return since <= jaxlib_version() and (fixed is None or jaxlib_version() < fixed)
