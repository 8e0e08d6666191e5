"""Running cases on a backend, in child processes."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import queue
import shlex
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Self, cast

import numpy as np

from xlacore._support import (
    ArgumentError,
    Crashed,
    TimedOut,
    UnsupportedError,
    Worker,
    XlaError,
    describe,
)
from xlacore.conformance._cases import (
    Case,
    Check,
    FormsCheck,
    Mismatch,
    ProgramCheck,
    all_cases,
    quick_ids,
    upstream_cases,
)
from xlacore.conformance._reports import BackendReport, CaseResult, Outcome
from xlacore.conformance._runner._blame import blame
from xlacore.conformance._runner._coverage import (
    affordable,
    capabilities_of,
    declarations,
    gaps,
    is_usual,
    is_wanted,
    out_of_reach,
    refuse_if_narrowed,
)
from xlacore.conformance._runner._targets import (
    DEFAULT_TIMEOUT,
    Target,
    backend_worker,
    declared_accuracy,
    known_failures,
    start,
)
from xlacore.ir import BY_NAME, Array, TensorType, to_stablehlo
from xlacore.passes import Capabilities

MAX_CHARACTERS_SHOWN = 6000


class Suite:
    """The conformance cases, for one backend: a name, or ``module:factory``."""

    def __init__(
        self,
        backend: str,
        *,
        raw: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
        is_library: bool = False,
        stablehlo_tests: Path | None = None,
    ) -> None:
        self._target, self._timeout = Target(backend, is_library, raw), timeout
        self._folder = stablehlo_tests
        cases = _cases_in(stablehlo_tests)
        self._workers = [backend_worker(timeout)]
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        self._idle.put(self._workers[0])
        try:
            self._known = self._workers[0].call(known_failures, self._target)
            self._accuracy = self._workers[0].call(declared_accuracy, self._target)
            self._declared = self._workers[0].call(declarations, self._target)
        except BaseException:
            self.close()
            raise
        self._cases = {id: case for id, case in cases.items() if is_wanted(case, self._declared)}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __str__(self) -> str:
        return str(self._target)

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def case_ids(self, *, quick: bool = False, full: bool = False) -> list[str]:
        """Return the ids of the cases of the default level, or of the `quick` or the `full` one."""
        if quick and full:
            raise ArgumentError("choose either the quick level or the full one")
        cases = {id: c for id, c in self._cases.items() if full or is_usual(c, self._declared)}
        return list(quick_ids(cases, self._declared) if quick else cases)

    def stale_entries(self) -> list[str]:
        """Return the reasons of the backend's known failures that cover no case."""
        ids = [*all_cases(), *(id for case in all_cases().values() for id in case.aliases())]
        return [entry.reason for entry in self._known if not any(map(entry.covers, ids))]

    def run_case(self, case_id: str) -> CaseResult:
        if case_id not in self._cases:
            raise ArgumentError(f"no case is called {case_id!r}")
        worker, began = self._idle.get(), time.perf_counter()
        try:
            result = worker.call(_run_case, self._target, case_id, self._folder)
        except (Crashed, TimedOut) as error:
            outcome = Outcome.CRASH if isinstance(error, Crashed) else Outcome.TIMEOUT
            result = CaseResult(case_id, outcome, str(error))
            result = _with_fatal_part(result, self._cases[case_id], worker, self._target)
        finally:
            self._idle.put(worker)
        result = dataclasses.replace(result, seconds=time.perf_counter() - began)
        if result.outcome not in (Outcome.PASS, Outcome.UNSUPPORTED):
            evidence = {"command": self._command(case_id), **result.evidence}
            result = dataclasses.replace(result, evidence=evidence)
        return self._against_known_failures(result)

    def run(self, case_ids: Sequence[str], jobs: int = 1) -> Iterator[CaseResult]:
        """Yield the result of each case in order, from `jobs` worker processes."""
        while len(self._workers) < jobs:
            self._workers.append(backend_worker(self._timeout))
            self._idle.put(self._workers[-1])
        pool = concurrent.futures.ThreadPoolExecutor(jobs)
        try:
            yield from pool.map(self.run_case, case_ids)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _report(self, results: Sequence[CaseResult]) -> BackendReport:
        """Sum up a run. Only a whole one shows what was never tested."""
        problems = [f"stale known failure, which covers no case: {r}" for r in self.stale_entries()]
        notes = [f"declared accuracy: {entry.reason}" for entry in self._accuracy]
        found = (own.evidence.get("device op", "") for own in results if own.fails_the_run)
        for op, count in Counter(own.partition("(")[0] for own in found if own).most_common():
            notes.append(f"the device's op {op} is to blame for {count} of the failures")
        if self._folder or len(results) < len(self.case_ids()) or self._declared.ops is None:
            return BackendReport(str(self), results, problems, notes)
        several = {case.op for case in self._cases.values() if case.needs_devices}
        needs = self._workers[0].call(out_of_reach, self._target, several)
        failing, others = gaps(self._declared, needs, [(self._cases[r.id], r) for r in results])
        return BackendReport(str(self), results, problems + failing, notes + others)

    def _command(self, case_id: str) -> str:
        folder = ["--stablehlo-tests", str(self._folder)] if self._folder else []
        options = [*self._target.command_line(), *folder, "--case", case_id]
        return shlex.join(["xlacore", "conformance", *options])

    def _against_known_failures(self, result: CaseResult) -> CaseResult:
        case = self._cases[result.id]
        ids = [result.id]
        if case.is_extended and result.outcome is not Outcome.PASS:
            ids += case.aliases(result.evidence.get("values", "ordinary"))
        entry = next((entry for entry in self._known if any(map(entry.covers, ids))), None)
        if entry is None or self._folder or result.outcome is Outcome.UNSUPPORTED:
            return result
        if result.outcome is Outcome.PASS:
            if case.is_extended and not entry.variants:
                return result
            detail = f"it is declared to fail ({entry.reason}); remove the declaration"
            return dataclasses.replace(result, outcome=Outcome.UNEXPECTED_PASS, detail=detail)
        detail = f"{entry.reason} ({result.outcome}: {result.detail})"
        return dataclasses.replace(result, outcome=Outcome.KNOWN_FAILURE, detail=detail)


def _cases_in(folder: Path | None) -> dict[str, Case]:
    return all_cases() if folder is None else upstream_cases(folder)


def _run_case(target: Target, case_id: str, folder: Path | None) -> CaseResult:
    """Run a case, or if the backend refuses it, as much of it as the backend has the ops for."""
    case = _cases_in(folder)[case_id]
    make = functools.cache(case.make)
    result = _attempt(target, case, make)
    if result.outcome is not Outcome.UNSUPPORTED or folder or case.needs_devices:
        return result
    device = capabilities_of(start(target))
    if device == Capabilities() or not device.has_dtype(BY_NAME[case.dtype].dtype):
        return result
    fitted = _attempt(target, case, functools.cache(lambda: _fitted(case, make, device)))
    if fitted.outcome is Outcome.UNSUPPORTED:
        return result
    return dataclasses.replace(fitted, detail=fitted.detail or f"in part, since {result.detail}")


def _with_fatal_part(result: CaseResult, case: Case, worker: Worker, target: Target) -> CaseResult:
    """Add the evidence to a crash or a timeout. Of several forms, name one that crashes alone."""
    check = case.make() if result.outcome is Outcome.CRASH and case.dtype in BY_NAME else None
    for index, form in enumerate(check.forms if isinstance(check, FormsCheck) else ()):
        try:
            worker.call(_run_form, target, case.id, index)
        except (Crashed, TimedOut):
            evidence = _evidence(functools.partial(FormsCheck.of, [form]))
            return dataclasses.replace(result, detail=f"{form}: {result.detail}", evidence=evidence)
    return dataclasses.replace(result, evidence=_evidence(case.make))


def _run_form(target: Target, case_id: str, index: int) -> None:
    check = cast(FormsCheck, all_cases()[case_id].make())
    with contextlib.suppress(Mismatch, XlaError):
        check.of([check.forms[index]])(start(target))


def _fitted(case: Case, make: Callable[[], Check], device: Capabilities) -> Check:
    check = case.make_for(device) if case.make_for else make()
    if not isinstance(check, ProgramCheck) or not (part := check.fitted(device)):
        raise UnsupportedError("no part of the case fits the backend")
    return part


def _attempt(target: Target, case: Case, make: Callable[[], Check]) -> CaseResult:
    try:
        check, backend = make(), start(target, case.needs_devices)
        check = affordable(case, check, capabilities_of(backend))
        if isinstance(check, ProgramCheck):
            refuse_if_narrowed(case, capabilities_of(backend))
            worst = check(backend, declared_accuracy(target))
            left = check.refusals if isinstance(check, FormsCheck) else []
            detail = f"in part, without {len(left)} forms, since {left[0]}" if left else ""
            return CaseResult(case.id, Outcome.PASS, detail, error=worst)
        check(backend)
    except UnsupportedError as error:
        return CaseResult(case.id, Outcome.UNSUPPORTED, str(error))
    except Mismatch as wrong:
        outcome = Outcome.DIFFERENT if case.is_open else Outcome.FAIL
        part, detail = wrong.part or check, str(wrong)
        evidence = _evidence(lambda: part, wrong.actual)
        if wrong.basis != "ordinary":
            evidence["values"] = wrong.basis
        if isinstance(part, ProgramCheck) and not case.needs_devices and not case.is_open:
            found = blame(backend, part.program, declared_accuracy(target))
            evidence |= {name: text[:MAX_CHARACTERS_SHOWN] for name, text in found.items()}
        if "device op" in evidence:
            detail = f"the device is wrong in {evidence['device op']}; so in this case, {detail}"
        return CaseResult(case.id, outcome, detail, evidence=evidence, error=wrong.error)
    except XlaError as error:
        return CaseResult(case.id, Outcome.FAIL, describe(error), evidence=_evidence(make))
    return CaseResult(case.id, Outcome.PASS)


def _evidence(make: Callable[[], Check], actual: Sequence[Array] = ()) -> dict[str, str]:
    try:
        check = make()
    except XlaError:  # a file that cannot be read
        return {}
    if not isinstance(check, ProgramCheck):
        return {}
    texts = {
        "program": to_stablehlo(check.program.module),
        "inputs": _show(check.program.inputs),
        "expected": _show(check.expected_values()),
        "actual": _show(actual),
    }
    return {name: text[:MAX_CHARACTERS_SHOWN] for name, text in texts.items() if text}


def _show(arrays: Sequence[Array]) -> str:
    with np.printoptions(threshold=400, linewidth=85):
        return "\n".join(f"{TensorType(a.dtype, a.shape)}\n{a}" for a in arrays)
