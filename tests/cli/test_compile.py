import re

import pytest
from click.testing import CliRunner

import xlacore as xc
from interop import cuda_version
from support import ROOT, build
from xlacore.cli import main

AXPY = ROOT / "docs/examples/axpy.mlir"


def compile_program(*arguments, exit_code=0):
    result = CliRunner().invoke(main, ["compile", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def test_it_saves_an_executable(backend, tmp_path):
    said = compile_program(AXPY, "--backend", backend.name, "-o", tmp_path / "axpy.xlae")
    assert bool(re.search(r"argument +28\noutput +12\n", said)) == (backend.name == "cpu")
    executable = xc.load_executable(tmp_path / "axpy.xlae")
    assert executable.backend is backend
    assert executable(2, [1, 2, 3], [10, 20, 30]).tolist() == [12, 24, 36]


def test_ptx_for_a_card(tmp_path):
    cuda_version()
    said = compile_program(AXPY, "--backend", "gpu", "--target", "h100", "-o", tmp_path / "k.ptx")
    assert re.search(r"argument +28\n", said)
    assert ".target sm_90a" in (tmp_path / "k.ptx").read_text()


def test_a_target_has_as_many_cards_as_replicas(tmp_path):
    cuda_version()
    build(lambda b, x: b.CrossReplicaSum(x), "f32[8]").save(tmp_path / "sum.mlir")
    output = tmp_path / "sum.hlo"
    compile_program(tmp_path / "sum.mlir", "--target", "a100", "--replicas", 2, "-o", output)
    assert re.search(r" all-reduce(-start)?\(", output.read_text())


@pytest.mark.parametrize(
    ("arguments", "output", "cause"),
    [
        (["--backend", "cpu"], "k.ptx", "makes no PTX"),
        (["--backend", "interpreter"], "k.hlo", "does not describe its compiled code"),
        (["--backend", "cpu", "--target", "a100"], "k", "unexpected keyword argument 'target'"),
        (["--backend", "cpu", "--replicas", 2], "k", "need 2 devices"),
        (["--backend", "cpu"], "absent/k", "cannot write"),
    ],
)
def test_errors(tmp_path, arguments, output, cause):
    assert cause in compile_program(AXPY, *arguments, "-o", tmp_path / output, exit_code=2)
    assert not list(tmp_path.iterdir())
