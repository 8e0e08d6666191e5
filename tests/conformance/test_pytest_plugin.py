import subprocess
import sys

import pytest

from support import child_environment

OWN_TEST = "import sys\ndef test_own():\n    assert 'xlacore' not in sys.modules\n"


def run_pytest(folder, *options):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest", *options]
    return subprocess.run(
        command, cwd=folder, env=child_environment(), capture_output=True, text=True, check=False
    )


def test_without_its_option_the_plugin_does_nothing(tmp_path):
    (tmp_path / "test_own.py").write_text(OWN_TEST)
    assert "1 passed in" in run_pytest(tmp_path).stdout


@pytest.mark.slow
def test_one_option_adds_the_suite(tmp_path):
    done = run_pytest(
        tmp_path,
        "--xlacore-backend",
        "faulty:honest",
        "-k",
        "not atanh and (tanh/f32 or tanh/f64/sweep)",
    )
    assert done.returncode == 1
    assert "1 failed, 1 passed" in done.stdout
    assert "5 xfailed" in done.stdout
    assert "xlacore[faulty:honest]::tanh/f64/sweep" in done.stdout
