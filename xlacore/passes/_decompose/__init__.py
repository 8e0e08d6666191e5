"""Every formula that writes an op in terms of simpler ones, by family of ops.

Importing a family adds its formulas to `RULES`, among which the planner chooses for a device. The
passes for XLA call formulas by name.
"""

from xlacore.passes._decompose import (
    _arithmetic,
    _fft,
    _fused,
    _gathers,
    _halves,
    _movement,
    _normalization,
    _random,
    _ranks,
    _reductions,
)
from xlacore.passes._decompose._arrays import inverse
from xlacore.passes._decompose._bits import (
    bitcast_by_shifting,
    bitcast_complex,
    bits_of,
    shift_right,
    total_order_key,
    unsigned_dtype,
    wrapped,
)
from xlacore.passes._decompose._complex import complex_cbrt, complex_power, order_by_parts
from xlacore.passes._decompose._convolution import (
    as_result,
    is_decomposable,
    read_convolution,
)
from xlacore.passes._decompose._direct_convolutions import (
    convolution_as_products,
    loop_over_groups,
    sum_over_taps,
)
from xlacore.passes._decompose._dots import (
    accumulator,
    can_expand_dot,
    complex_dot_as_real,
    dot_as_outer_products,
    dot_as_reduction,
    dot_terms,
    sum_of_rows,
)
from xlacore.passes._decompose._dynamic import expand_dynamic_ops
from xlacore.passes._decompose._expansions import (
    expand_chlo,
    expand_composites,
    host_transfers_as_feeds,
)
from xlacore.passes._decompose._functions import hyperbolic_by_halves, log1p_below_a_quarter
from xlacore.passes._decompose._integers import multiply_high_widely, power_bit_by_bit
from xlacore.passes._decompose._linalg_ops import (
    LAPACK_CALL,
    can_expand_linalg,
    expand_linalg,
    routine_of,
)
from xlacore.passes._decompose._plain_convolutions import plain_convolutions
from xlacore.passes._decompose._pools import select_and_scatter_by_index
from xlacore.passes._decompose._powers import (
    atan2_by_atan,
    cbrt_by_logarithm,
    power_by_logarithm,
    power_by_multiplying,
)
from xlacore.passes._decompose._random import three_fry
from xlacore.passes._decompose._regions import (
    apply_elementwise,
    is_elementwise,
    map_as_loop,
    reapply,
    reduce_as_loop,
)
from xlacore.passes._decompose._rules import FLATTENINGS, LAST_RESORTS, RULES, Inapplicable
from xlacore.passes._decompose._scatters import (
    can_expand_scatter,
    scatter_as_loop,
    scatter_as_selects,
    scatter_selects,
)
from xlacore.passes._decompose._sorting import sort_by_ranking, top_k_by_ranking
from xlacore.passes._decompose._subnormals import of_scaled_operands, of_shifted_exponent
