"""The cases of the suite as pytest items."""

from typing import Any

import pytest

import xlacore
from xlacore.conformance import Outcome, Suite


class CaseItem(pytest.Item):
    def __init__(self, *, suite: Suite, case_id: str, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._suite, self._case_id = suite, case_id

    def runtest(self) -> None:
        result = self._suite.run_case(self._case_id)
        if result.fails_the_run:
            pytest.fail(f"{result.outcome}: {result.detail}", pytrace=False)
        if result.outcome is Outcome.KNOWN_FAILURE:
            pytest.xfail(result.detail)
        if result.outcome is not Outcome.PASS:
            pytest.skip(f"{result.outcome}: {result.detail}")

    def reportinfo(self) -> tuple[str, int, str]:
        return "xlacore", 0, self.name


def items_for(session: pytest.Session, backend: str) -> list[CaseItem]:
    try:
        suite = Suite(backend)
    except xlacore.XlaError as error:
        raise pytest.UsageError(str(error)) from None
    session.config.add_cleanup(suite.close)
    if stale := suite.stale_entries():
        raise pytest.UsageError(f"known failures of {backend} that match no case: {stale}")
    return [
        CaseItem.from_parent(
            session, name=id, nodeid=f"xlacore[{backend}]::{id}", suite=suite, case_id=id
        )
        for id in suite.case_ids()
    ]
