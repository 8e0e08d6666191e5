"""One form for programs that differ only in how they were written or saved."""

from xlacore.ir import Module
from xlacore.passes._engine import eliminate_dead_code, fixpoint
from xlacore.passes._simplify._folding import fold_constants, prune_branches, remove_identities
from xlacore.passes._simplify._regions import prune_loop_state, sink_constants
from xlacore.passes._simplify._subexpressions import eliminate_common_subexpressions

_simplify = fixpoint(
    "canonicalize",
    remove_identities,
    fold_constants,
    prune_branches,
    prune_loop_state,
    sink_constants,
    eliminate_common_subexpressions,
)


def canonicalize(module: Module) -> Module:
    """Fold small constants, prune known branches, and remove repeated and unused ops.

    No value changes, not even in its rounding.
    """
    return _simplify(eliminate_dead_code(module))
