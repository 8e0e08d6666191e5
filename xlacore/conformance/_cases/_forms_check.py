"""Many special forms in one program, which runs once for each style of values."""

import collections
import dataclasses
from collections.abc import Collection, Iterator, Sequence
from typing import Self

import numpy as np

from xlacore._support import UnsupportedError, XlaError, describe
from xlacore.conformance._cases._case import Mismatch, ProgramCheck, execute
from xlacore.conformance._forms import STYLES, Form
from xlacore.conformance._oracles import Finding, evaluate, first_difference, judge, op_names
from xlacore.conformance._programs import Values, program_of
from xlacore.ir import Array, Emitter, Value
from xlacore.passes import Capabilities
from xlacore.runtime import Accuracy, Backend

MAX_JOINED = 8
"""A compiler that fuses makes one kernel of so many results, in a third of the time."""


@dataclasses.dataclass(frozen=True)
class FormsCheck(ProgramCheck):
    forms: Sequence[Form]
    styles: Sequence[str]
    groups: Sequence[Sequence[Value]]
    """For each result of the program, the values that it holds end to end."""
    refusals: list[str] = dataclasses.field(default_factory=list)
    """Why a run left out a form, for each that it did."""

    @classmethod
    def of(
        cls, forms: Sequence[Form], styles: Collection[str] = STYLES, joins: bool = False
    ) -> Self:
        had = {style for form in forms for style in form.styles}.intersection(styles)
        styles = sorted(had or ["ordinary"], key=STYLES.index)
        emit, alike, size = Emitter(), collections.defaultdict(list), MAX_JOINED if joins else 1
        for result in (result for form in forms for result in form.op.results):
            alike[result.type.dtype].append(result)
        groups = [own[i : i + size] for own in alike.values() for i in range(0, len(own), size)]
        groups += [[value] for form in forms for value in form.shared]
        results = [group[0] for group in groups]
        for index, group in enumerate(groups):
            if len(group) > 1:
                rows = (emit.reshape(value, [value.type.size]) for value in group)
                results[index] = emit("concatenate", *rows, dimension=0)
        operations = [op for form in forms for op in form.operations] + emit.operations
        program = program_of(operations, results, _inputs(forms, styles[0]))
        return cls(program, forms, styles, groups)

    def __call__(self, backend: Backend, declared: Sequence[Accuracy] = ()) -> float | None:
        try:
            return self._run(backend, declared)
        except XlaError as error:
            if len(self.forms) > 1:
                return self._run_halves(backend, declared, error)
            if isinstance(error, UnsupportedError):
                raise
            raise Mismatch(f"{describe(error)}; in {self.forms[0]}", part=self) from None

    def expected_values(self) -> Sequence[Array]:
        body = self.program.module.main.body
        return list(map(evaluate(body.operations, self.program.known).__getitem__, body.results))

    def fitted(self, device: Capabilities) -> Self | None:
        return self  # it leaves out by itself what is refused

    def _run_halves(
        self, backend: Backend, declared: Sequence[Accuracy], error: XlaError
    ) -> float | None:
        """Leave out the forms that the backend refuses, or find the one that makes it fail."""
        errors, middle = [], len(self.forms) // 2
        for half in (self.forms[:middle], self.forms[middle:]):
            try:
                errors.append((part := self.of(half, self.styles))(backend, declared))
                self.refusals.extend(part.refusals)
            except UnsupportedError as refusal:
                self.refusals.extend([str(refusal)] * len(half))
        if not errors or not isinstance(error, UnsupportedError):
            raise error
        return max((own for own in errors if own is not None), default=None)

    def _run(self, backend: Backend, declared: Sequence[Accuracy]) -> float | None:
        errors: list[float] = []
        # A failure on plain values comes first, since no known failure of hard ones may hide it.
        mismatches = self._mismatches(backend, declared, errors)
        found = min(mismatches, key=lambda own: own.basis != "ordinary", default=None)
        if not found:
            return max(errors, default=None)
        assert isinstance(found.part, FormsCheck)
        if len(self.forms) > 1 and not any(found.part._mismatches(backend, declared, [])):
            found.problem, found.actual, found.part = f"only among other forms, {found}", (), None
        raise found

    def _mismatches(
        self, backend: Backend, declared: Sequence[Accuracy], errors: list[float]
    ) -> Iterator[Mismatch]:
        executable, body = backend.compile(self.program.module), self.program.module.main.body
        first = self.program.known
        for style in self.styles:
            forms = [form for form in self.forms if style in form.styles or style == self.styles[0]]
            known, actual = first | _inputs(forms * (style != self.styles[0]), style), Values()
            outputs = execute(backend, executable, [known[value] for value in body.arguments])
            for group, output in zip(self.groups, outputs, strict=True):
                parts = np.split(output.ravel(), np.cumsum([value.type.size for value in group]))
                actual |= {v: x.reshape(v.type.dims) for v, x in zip(group, parts, strict=False)}
            for form in forms:
                problem, error = _judge(form, known, actual, declared)
                errors += [] if error is None else [error]
                if problem:
                    basis = form.style_of_constants if style.startswith("ordinary") else style
                    text, part = f"{problem}; in {form}, values: {style}", self.of([form], [style])
                    results = [actual[result] for result in form.op.results]
                    yield Mismatch(text, results, error, part, basis.partition(":")[0])
                    if basis.startswith("ordinary"):
                        return


def _judge(form: Form, known: Values, actual: Values, declared: Sequence[Accuracy]) -> Finding:
    op, values = form.op, evaluate(form.operations[:-1], known, is_exact=True)
    # XLA takes x + 0 for x on every platform, though that differs for -0.
    may_fold = op.name in op_names("add subtract") and "constant" in str(form.classes)
    operands, results = [values[v] for v in op.operands], [actual[v] for v in op.results]
    problem, error = judge(op, operands, results, declared, signed_zeros=not may_fold)
    shared = [actual[v] for v in form.shared], [values[v] for v in form.shared]
    return problem or first_difference(*shared), error


def _inputs(forms: Sequence[Form], style: str) -> Values:
    return {value: draw(style) for form in forms for value, draw in form.parameters.items()}
