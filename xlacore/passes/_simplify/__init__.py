"""Passes that make a program smaller or more regular, for any backend."""

from xlacore.passes._simplify._canonical import canonicalize
from xlacore.passes._simplify._chlo import restore_chlo, restore_gelu
from xlacore.passes._simplify._folding import fold_constants, prune_branches
from xlacore.passes._simplify._fused import is_softmax, recognize_fused_ops
from xlacore.passes._simplify._hoisting import hoist_weights
from xlacore.passes._simplify._regions import inline_calls, inline_small_programs
from xlacore.passes._simplify._specialize import specialize
from xlacore.passes._simplify._views import merge_movements, merge_runs
from xlacore.passes._simplify._weights import expose_weights, lift_constants
