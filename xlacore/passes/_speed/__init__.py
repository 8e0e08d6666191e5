"""Passes that make XLA's CPU code faster. They go by a program's structure, and keep its accuracy.

None touches a program whose arrays are all small.
"""

import functools

from xlacore.ir._graph import Module
from xlacore.ir._groups import grid_of
from xlacore.passes._rewrite import Pass
from xlacore.passes._speed import flags, inlining, loops, products, reductions, sorting
from xlacore.passes._tactic import Tactic

_LEAST_ELEMENTS = 256


def _where_safe(rewrite: Pass) -> Pass:
    """Leave out programs for several devices, whose ops carry shardings, and dynamic sizes."""

    @functools.wraps(rewrite)
    def run(module: Module) -> Module:
        is_plain = grid_of(module) == (1, 1) and all(type.is_static for type in module.types)
        is_large = any(type.size >= _LEAST_ELEMENTS for type in module.types)
        return rewrite(module) if is_plain and is_large else module

    return run


def cpu_speedups() -> tuple[Pass, ...]:
    """Return the passes in the order to run them, which is before `xla_fixes`."""
    return (
        _where_safe(inlining.inline_small_programs),
        Tactic(flags.use_wide_vectors),
        Tactic(_where_safe(flags.avoid_ynnpack_for_images)),
        Tactic(flags.avoid_ynnpack, is_default=False),
        Tactic(_where_safe(sorting.sort_with_numpy)),
        Tactic(_where_safe(reductions.shrink_before_reducing)),
        Tactic(_where_safe(reductions.pool_by_slicing)),
        Tactic(_where_safe(loops.take_two_steps_at_once)),
        Tactic(_where_safe(loops.spell_out_small_products)),
        Tactic(_where_safe(reductions.shrink_before_any_reduction), is_default=False),
        Tactic(_where_safe(products.transpose_before_multiplying), is_default=False),
    )
