"""``pytest --xlacore-backend NAME`` adds the conformance suite to a test run.

pytest loads this in every project, so without that option it imports and collects nothing.
"""

import pytest

__all__: list[str] = []


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("xlacore").addoption(
        "--xlacore-backend",
        action="append",
        default=[],
        metavar="NAME",
        help="also run xlacore's conformance suite on this backend, a name or module:factory",
    )


@pytest.hookimpl(tryfirst=True)  # before -k selects
def pytest_collection_modifyitems(session: pytest.Session, items: list[pytest.Item]) -> None:
    for backend in session.config.getoption("xlacore_backend"):
        from xlacore_pytest._items import items_for

        items += items_for(session, backend)
