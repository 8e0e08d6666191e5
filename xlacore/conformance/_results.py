"""What came of a case, and of a run of many."""

import collections
import dataclasses
import enum
from collections.abc import Mapping, Sequence


class Outcome(enum.StrEnum):
    PASS = "pass"
    FAIL = "fail"
    UNSUPPORTED = "unsupported"
    KNOWN_FAILURE = "known failure"
    UNEXPECTED_PASS = "unexpected pass"
    DIFFERENT = "implementation-defined"
    """Not what XLA CPU gives, where the spec allows that."""
    CRASH = "crash"
    TIMEOUT = "timeout"


FAILING = (Outcome.CRASH, Outcome.TIMEOUT, Outcome.FAIL, Outcome.UNEXPECTED_PASS)


@dataclasses.dataclass(frozen=True)
class CaseResult:
    id: str
    """``op/dtype/variant``."""
    outcome: Outcome
    detail: str = ""
    seconds: float = 0
    evidence: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """For a case that went wrong: its program, its values, and the command that repeats it."""

    @property
    def fails_the_run(self) -> bool:
        return self.outcome in FAILING


@dataclasses.dataclass(frozen=True)
class BackendReport:
    backend: str
    results: Sequence[CaseResult]
    problems: Sequence[str] = ()
    """Stale known failures and regressions, which fail the run as well."""

    @property
    def counts(self) -> dict[Outcome, int]:
        counted = collections.Counter(result.outcome for result in self.results)
        return {outcome: counted[outcome] for outcome in Outcome if counted[outcome]}

    @property
    def failed(self) -> bool:
        return bool(self.problems) or any(result.fails_the_run for result in self.results)

    def summary(self) -> str:
        total = len(self.results)
        counts = ", ".join(f"{count} {outcome}" for outcome, count in self.counts.items())
        unsupported = self.counts.get(Outcome.UNSUPPORTED, 0) / max(total, 1)
        return f"{self.backend}: {total} cases: {counts}; {unsupported:.1%} unsupported"
