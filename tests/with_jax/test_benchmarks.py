"""The benchmarks must run, and their peers agree. What they measure is not judged here."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest

from support import ROOT

pytest.importorskip("jax")


def benchmark(*arguments):
    command = [sys.executable, ROOT / "tests/benchmarks", "--seconds", "0", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_a_workload_of_our_own_and_its_chart(tmp_path):
    said = benchmark("workloads", "calls", "--only", "gravity", "--chart", tmp_path / "chart.svg")
    assert "geometric mean" in said
    assert "arrays in and out" in said
    assert "gravity" in ElementTree.parse(tmp_path / "chart.svg").getroot().itertext()


def test_a_folder_of_programs():
    assert "\naxpy " in benchmark("workloads", "--programs", ROOT / "docs/examples")
