"""`xlacore.jax.use`, and the environment variables that do the same."""

import subprocess
import sys
from pathlib import Path

import pytest

from support import child_environment, run_python

ARRAYS = "every_compilation transfers donation callbacks linear_algebra"
HARD_USE = "exceptions threads interrupts memory"
CHECKS = {
    "cpu:device_count=2,threads=1": f"{ARRAYS} several_devices unreduced_arrays",
    "interpreter:device_count=2": f"{ARRAYS} several_devices unreduced_arrays {HARD_USE} an_endless_run",
    "core": f"{ARRAYS} narrowing an_endless_run",
    "queued": f"transfers donation callbacks asynchrony {HARD_USE}",
    "plain": "callbacks",
}


def run_checks(backend, checks):
    script = Path(__file__).with_name("device_checks.py")
    done = subprocess.run(
        [sys.executable, script, backend, *checks.split()],
        env=child_environment(),
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.slow
@pytest.mark.parametrize("backend", CHECKS)
def test_jax_on_a_backend(backend):
    run_checks(backend, f"{CHECKS[backend]} exit_with_work_in_flight")


@pytest.mark.slow
def test_exit_while_daemon_threads_wait_for_a_device():
    run_checks("queued", "exit_during_a_wait")


def test_the_environment_chooses_a_backend():
    said = run_python(
        """
        import jax
        x = jax.numpy.arange(3.0)
        print(jax.devices(), jax.default_backend(), jax.grad(lambda x: x @ x)(x))
        """,
        JAX_PLATFORMS="xlacore",
        XLACORE_BACKEND="interpreter",
    )
    assert said == "[XlacoreDevice('interpreter', id=0)] xlacore [0. 2. 4.]\n"


@pytest.mark.slow
def test_on_cpu_the_environment_keeps_the_devices_of_jax():
    code = """
        import jax
        jax.config.update("jax_num_cpu_devices", 3)
        print(jax.device_count(), jax.default_backend())
        import xlacore.jax._compiler as compiler
        print(compiler.state.used)
    """
    said = run_python(code, JAX_PLATFORMS="xlacore", XLACORE_BACKEND="cpu")
    assert said == "3 cpu\n'cpu'\n"


@pytest.mark.slow
def test_a_backend_that_cannot_start_is_named():
    code = """
        import jax, pytest
        with pytest.raises(RuntimeError, match="no backend is called 'nope'"):
            jax.devices()
    """
    run_python(code, JAX_PLATFORMS="xlacore", XLACORE_BACKEND="nope")


@pytest.mark.slow
def test_jax_alone_imports_no_xlacore():
    code = "import jax, sys; jax.devices(); print([m for m in sys.modules if 'xlacore' in m])"
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=child_environment(XLACORE_BACKEND="interpreter", JAX_PLATFORMS="cpu"),
        capture_output=True,
        text=True,
        check=True,
    )
    assert (done.stdout, done.stderr) == ("['xlacore_jax']\n", "")


@pytest.mark.slow
def test_only_what_keeps_the_devices_can_come_late():
    run_python("""
        import jax, pytest, xlacore.jax
        sine, backend = jax.jit(jax.numpy.sin), xc.get_local_backend("cpu")
        assert sine(0.0) == 0
        for name in "interpreter", "cpu:device_count=2":
            with pytest.raises(xc.BackendError, match="too late.*already started"):
                xlacore.jax.use(name)
        backend.passes = [xc.passes.rewrites("sine")(lambda op, emit: emit("cosine", *op.operands))]
        xlacore.jax.use("cpu")
        assert sine(0.0) == 1
    """)


@pytest.mark.slow
def test_a_later_choice_of_platform_is_not_followed_in_silence():
    run_python("""
        import jax, pytest, xlacore.jax
        xlacore.jax.use("interpreter")
        with pytest.raises(xc.BackendError, match="already uses 'interpreter'"):
            xlacore.jax.use("cpu")
        jax.config.update("jax_platforms", "cpu")
        with pytest.raises(xc.BackendError, match="default platform became 'cpu'"):
            jax.numpy.sin(0.0)
    """)
