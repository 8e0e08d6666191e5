"""Passes that make XLA's CPU code faster. They go by a program's structure, and keep its accuracy.

None touches a short program whose arrays are all small.
"""

from collections.abc import Callable, Sequence

from xlacore._support import usable_cores
from xlacore.ir import Module, Operation, grid_of
from xlacore.passes._engine import Op, Pass, Replacement, Rewriter, Tactic, pass_name, rewrites
from xlacore.passes._simplify import canonicalize, inline_small_programs, restore_chlo, restore_gelu
from xlacore.passes._xla._cpu_tuning import (
    _batches,
    _elementary,
    _flags,
    _loops,
    _outlining,
    _powers,
    _products,
    _random,
)
from xlacore.passes._xla._cpu_tuning._outlining import report_loops

MIN_ELEMENTS = 256

_TUNED_OPS = {
    f"stablehlo.{label}"
    for label in (
        "atan2",
        "convolution",
        "dot_general",
        "exponential",
        "log",
        "power",
        "reduce",
        "reduce_window",
        "sort",
        "while",
    )
}


def _if_large(rewrite: Pass, needs: set[str] | None = None) -> Pass:
    """Apply `rewrite` to large programs of static sizes for one device, with an op of `needs`."""

    def run(module: Module) -> Module:
        if grid_of(module) != (1, 1) or (needs and needs.isdisjoint(module.op_names)):
            return module
        is_large = any(type.size >= MIN_ELEMENTS for type in module.types)
        return rewrite(module) if is_large and all(t.is_static for t in module.types) else module

    run.__name__, run.__doc__ = pass_name(rewrite), rewrite.__doc__
    return run


@rewrites(Op("composite", where=lambda op: op.attributes["name"] != "xlacore.attention"))
def expand_composites_but_attention(op: Operation, emit: Rewriter) -> Replacement:
    """Let the other passes see inside composites. An attention may get a kernel as it is."""
    return emit.inline(op.attributes["decomposition"].body, op.operands)


def cpu_speedups(
    threads: int | None = None, kernels: Callable[[int], Sequence[Pass]] | None = None
) -> tuple[Pass, ...]:
    """Return the passes in the order to run them, which is before `xla_fixes`.

    `kernels` gives the passes that put machine code in place of ops, for a number of threads. That
    is `threads`, the backend's option of that name, or else the number of cores.
    """
    generating = kernels(threads or usable_cores()) if kernels else ()
    return (
        _if_large(restore_chlo),
        _if_large(restore_gelu),
        _if_large(expand_composites_but_attention),
        _if_large(inline_small_programs, _TUNED_OPS),
        _if_large(canonicalize, _TUNED_OPS),
        Tactic(_flags.use_wide_vectors),
        Tactic(_flags.avoid_ynnpack, is_default=False),
        Tactic(_if_large(_random.unroll_random_rounds)),
        Tactic(_if_large(_products.multiply_complex_as_real)),
        *(Tactic(_if_large(own)) for own in generating),
        Tactic(_if_large(_loops.unroll_loops)),
        Tactic(_if_large(_loops.expand_small_dots)),
        Tactic(_if_large(_products.transpose_before_multiplying), is_default=False),
        Tactic(_outlining.fuse_small_ops),
        Tactic(_if_large(_powers.expand_powers)),
        Tactic(_if_large(_elementary.vectorize_math)),
        Tactic(_if_large(_batches.expand_batched_linalg)),
    )
