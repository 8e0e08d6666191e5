"""One small pass for each known fault of XLA. Each leaves other programs untouched."""

from xlacore._jaxlib import jaxlib_has_quirk
from xlacore.passes._engine import Pass
from xlacore.passes._xla._fixes import (
    _algebra,
    _barriers,
    _bitcasts,
    _collectives,
    _complex_numbers,
    _convolutions,
    _divisions,
    _functions,
    _indices,
    _integers,
    _lapack,
    _loops,
    _narrow_types,
    _padding,
    _regions,
    _signs,
    _simplification,
    _updates,
    _versions,
    _windows,
    _ynnpack,
)
from xlacore.passes._xla._fixes._subnormals import keep_subnormals
from xlacore.passes._xla._fixes._versions import NEWER_OPS


def _against(quirk: str, fix: Pass) -> tuple[Pass, ...]:
    return (fix,) if jaxlib_has_quirk(quirk) else ()


def xla_fixes(*, on_cpu: bool = True) -> tuple[Pass, ...]:
    """Return the passes that the installed jaxlib needs, in the order to run them."""
    for_cpu = (
        _lapack.keep_infinities_from_lapack,
        _updates.copy_overlapping_updates,
        _updates.separate_scattered_arrays,
        *_against("ynnpack_ignores_dilation", _windows.keep_dilated_windows_from_ynnpack),
        _ynnpack.keep_bytes_from_ynnpack,
        *_against("ynnpack_crashes_on_high_ranks", _ynnpack.keep_high_ranks_from_ynnpack),
        _ynnpack.keep_nans_in_extremes  # whose fences keep the order of zeros too
        if jaxlib_has_quirk("ynnpack_drops_nans")
        else _ynnpack.order_zeros_near_reductions,
        _ynnpack.keep_zeros_after_reductions,
        *_against("ynnpack_mistiles_products", _ynnpack.keep_products_from_reductions),
        *_against("fuses_across_barriers", _barriers.lower_barriers_to_calls),
    )
    return (
        *_against("lacks_exp2_fma_log2", _versions.refuse_newer_ops),
        _versions.normalize_sort_axis,
        _collectives.gather_for_missing_collectives,
        _collectives.widen_packed_collectives,
        _collectives.refuse_sends_between_devices,
        _narrow_types.promote_before_folding,
        _regions.loop_over_unfusable_regions,
        *((_convolutions.keep_groups_apart,) if on_cpu else ()),
        _convolutions.wrap_folded_convolutions,
        _padding.crop_by_slicing,
        _windows.select_the_first_of_equals,
        _indices.widen_narrow_indices,
        _indices.clamp_starts_of_nested_slices,
        _bitcasts.bitcast_by_parts,
        _complex_numbers.order_complex_numbers,
        _complex_numbers.expand_complex_cbrt,
        _complex_numbers.expand_complex_power,
        _complex_numbers.expand_complex_iota,
        _complex_numbers.convert_the_real_part,
        _complex_numbers.refuse_complex_remainder,
        _complex_numbers.keep_sides_of_branch_cuts,
        _integers.integer_power_by_squaring,
        _integers.multiply_integers_exactly,
        _integers.count_packed_bits,
        _integers.multiply_high_in_64_bits,
        *_against("inexact_f64_atanh", _functions.mend_log_plus_one),
        *_against("inexact_f64_cosh", _functions.mend_hyperbolic_functions),
        _simplification.clamp_in_two_steps,
        _simplification.add_booleans_with_or,
        _simplification.compare_total_order_as_integers,
        *_against("multiplies_exponents", _algebra.keep_powers),
        *_against("reassociates_constants", _algebra.keep_constant_terms_apart),
        *_against("reassociates_constants", _algebra.keep_constant_factors_apart),
        _algebra.keep_logarithms_of_roots,
        _algebra.keep_scaled_terms_apart,
        _signs.keep_nans_unordered,
        *_against("assumes_no_wraparound", _signs.keep_wrapped_signs),
        *_against("folding_makes_atan2_nan", _signs.select_atan2_of_zeros),
        _loops.hide_loop_counters,
        _narrow_types.compute_small_floats_in_f32,
        _narrow_types.step_without_negative_zero,
        _narrow_types.draw_in_ordinary_types,
        _bitcasts.generate_unsigned_bits,
        _narrow_types.unpack_sub_byte_types,
        _narrow_types.wrap_sub_byte_integers,
        *_against("folding_miscounts_leading_zeros", _simplification.count_zeros_unsigned),
        *_against("folding_divides_by_zero", _simplification.guard_division_by_zero),
        *_against("partitioner_writes_bad_groups", _versions.list_replica_groups),
        *(for_cpu if on_cpu else [_divisions.divide_by_constants_in_f64]),
        _divisions.tabulate_dividends,
        # These come last, since `keep_nans_in_extremes` would fence off their minima.
        _divisions.divide_by_constants_exactly,
        *_against("inverts_broadcast_divisors", _divisions.keep_divisions_by_broadcasts),
        _divisions.keep_divisions,
    )
