"""Rewrites from a module to an equivalent one, which a backend may list in its `passes`."""

from xlacore.passes._dynamic import expand_dynamic_ops
from xlacore.passes._expansions import expand_chlo, expand_composites, inline_calls
from xlacore.passes._lapack import use_lapack
from xlacore.passes._partitioning import lower_partitions
from xlacore.passes._rewrite import Pass, Rewriter, rewrites
from xlacore.passes._speed import cpu_speedups
from xlacore.passes._xla import xla_fixes

__all__ = [
    "Pass",
    "Rewriter",
    "cpu_speedups",
    "expand_chlo",
    "expand_composites",
    "expand_dynamic_ops",
    "inline_calls",
    "lower_partitions",
    "rewrites",
    "use_lapack",
    "xla_fixes",
]
