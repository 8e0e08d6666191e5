"""One small pass for each known fault of XLA. Each leaves other programs untouched."""

from xlacore._jaxlib._loader import jaxlib_version
from xlacore.passes._rewrite import Pass
from xlacore.passes._xla import (
    bitcasts,
    collectives,
    complex_numbers,
    indices,
    integers,
    narrow_types,
    padding,
    regions,
    simplification,
    versions,
    windows,
    ynnpack,
)

_BEFORE_0_12 = (simplification.count_zeros_unsigned, simplification.never_divide_by_zero)
_ON_CPU_BEFORE_0_12 = (ynnpack.keep_high_ranks_from_ynnpack, ynnpack.keep_nans_in_extremes)


def xla_fixes(*, on_cpu: bool = True) -> tuple[Pass, ...]:
    """Return the passes that the installed jaxlib needs, in the order to run them."""
    is_old = jaxlib_version() < (0, 12)
    return (
        *([versions.refuse_newer_ops] if is_old else []),
        versions.count_sort_axis_from_the_front,
        collectives.gather_for_missing_collectives,
        collectives.widen_packed_collectives,
        collectives.refuse_sends_between_devices,
        narrow_types.promote_before_folding,
        regions.loop_over_unfusable_regions,
        padding.crop_by_slicing,
        windows.pad_windows_beforehand,
        indices.scatter_partial_windows,
        indices.widen_narrow_indices,
        indices.clamp_starts_of_nested_slices,
        bitcasts.bitcast_by_parts,
        complex_numbers.order_complex_numbers,
        complex_numbers.complex_cube_root,
        complex_numbers.count_in_real_numbers,
        complex_numbers.refuse_complex_remainder,
        integers.integer_power_by_squaring,
        integers.count_packed_bits,
        integers.multiply_high_in_64_bits,
        simplification.clamp_in_two_steps,
        simplification.add_booleans_with_or,
        simplification.compare_total_order_as_integers,
        narrow_types.compute_small_floats_in_f32,
        narrow_types.draw_in_ordinary_types,
        bitcasts.generate_unsigned_bits,
        narrow_types.unpack_sub_byte_types,
        narrow_types.wrap_sub_byte_integers,
        *(_BEFORE_0_12 if is_old else [versions.list_the_groups_of_a_grid]),
        *([ynnpack.keep_bytes_from_ynnpack] if on_cpu else []),
        *(_ON_CPU_BEFORE_0_12 if is_old and on_cpu else ()),
    )
