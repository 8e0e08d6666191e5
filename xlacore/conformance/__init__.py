"""Testing backends: against the spec with `Suite`, and against each other with `compare`."""

from xlacore.conformance._comparing import Comparison, compare
from xlacore.conformance._judging import Verdict
from xlacore.conformance._results import CaseResult, Outcome
from xlacore.conformance._suite import Suite

__all__ = ["CaseResult", "Comparison", "Outcome", "Suite", "Verdict", "compare"]
