"""Run a seeded sample of JAX's own tests on a backend, and print the share that passes."""

import argparse
import collections
import itertools
import random
import sys
from pathlib import Path

import pytest

import xlacore.jax

FILES = [
    "lax_test.py",
    "lax_numpy_test.py",
    "lax_numpy_operators_test.py",
    "lax_numpy_reducers_test.py",
    "lax_numpy_indexing_test.py",
    "lax_control_flow_test.py",
    "linalg_test.py",
]


class Sample:
    """A plugin of pytest's that keeps some of the tests, and counts how they end."""

    def __init__(self, size: int | None, seed: int, evenly: bool) -> None:
        self.size, self.seed, self.evenly = size, seed, evenly
        self.outcomes: dict[str, collections.Counter[str]] = {}

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self.size is not None:  # in random order, so that a run cut short is a sample too
            random.Random(self.seed).shuffle(items)
            if self.evenly:
                turns = {item.path: itertools.count() for item in items}
                items.sort(key=lambda item: next(turns[item.path]))
            del items[self.size :]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if type(report) is pytest.TestReport and (report.when == "call" or not report.passed):
            file = Path(report.fspath).name
            self.outcomes.setdefault(file, collections.Counter())[report.outcome] += 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to pytest.")
    parser.add_argument("checkout", type=Path, help="JAX's source, at the installed version")
    parser.add_argument("backend", help="a name, with any options")
    parser.add_argument("--files", nargs="+", default=FILES, help="names in the folder tests")
    parser.add_argument("--sample", type=int, help="how many tests to run; by default all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--evenly", action="store_true", help="sample as many from each file")
    settings, others = parser.parse_known_args()

    xlacore.jax.use(settings.backend)
    sample = Sample(settings.sample, settings.seed, settings.evenly)
    paths = [str(settings.checkout / "tests" / name) for name in settings.files]
    status = pytest.main(["-q", "--tb=line", *paths, *others], plugins=[sample])
    total = sum(sample.outcomes.values(), collections.Counter[str]())
    for name, counts in (*sorted(sample.outcomes.items()), ("in all", total)):
        if ran := counts["passed"] + counts["failed"]:
            share = f"{counts['passed']} of {ran} passed ({counts['passed'] / ran:.2%})"
            print(f"{name}: {share}, and {counts['skipped']} skipped")
    return status


if __name__ == "__main__":
    sys.exit(main())
