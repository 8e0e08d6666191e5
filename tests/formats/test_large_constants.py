import contextlib
import mmap
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import xlacore as xc
from support import build, child_environment, python_command
from texts import READABLE
from xlacore.formats._writing import write_program

DATA_BYTES = 200_000_000


@pytest.mark.parametrize("format", [name for name in READABLE if name != "hlo"])
@pytest.mark.parametrize("dtype", ["bool", "int4", "bfloat16", "float32", "complex64"])
def test_a_constant_that_is_never_printed_keeps_every_bit(format, dtype):
    array = np.random.default_rng(0).integers(0, 7, (257, 256)).astype(dtype)
    data = write_program(build(lambda b: b.Constant(array)).computation, format)
    loaded = xc.loads(data).Compile(backend="interpreter")()
    assert (loaded.dtype, loaded.shape) == (array.dtype, array.shape)
    assert loaded.tobytes() == array.tobytes()


def resident_bytes(pid):
    """Of a process and all that it started."""
    with contextlib.suppress(OSError):  # it has just ended
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        return pages * mmap.PAGESIZE + sum(map(resident_bytes, children))
    return 0


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/thread-self/children").exists(), reason="needs Linux")
@pytest.mark.parametrize(
    ("suffix", "dtype"), [(".mlir", "float32"), (".stablehlo", "bfloat16"), (".pb", "float32")]
)
def test_memory_peaks_under_eight_times_the_data(tmp_path, suffix, dtype):
    row = np.arange(1000).astype(dtype)
    weights = np.broadcast_to(row, (DATA_BYTES // row.nbytes, row.size))
    path = tmp_path / f"large{suffix}"
    build(lambda b, i: b.DynamicSlice(b.Constant(weights), [i, i], (1, 1)), "s32[]").save(path)
    code = f"print(xc.load({str(path)!r}).Compile(backend='cpu')(7).item())"
    environment = child_environment(XLACORE_CACHE="on", XLACORE_CACHE_DIR=str(tmp_path / "cache"))
    peak = 0
    with subprocess.Popen(python_command(code), env=environment, stdout=subprocess.PIPE) as child:
        while child.poll() is None:
            peak = max(peak, resident_bytes(child.pid))
            time.sleep(0.01)
        assert child.stdout.read() == b"7.0\n"
    for file in (path, *tmp_path.rglob("*.entry")):  # pytest keeps its folders
        file.unlink()
    assert DATA_BYTES < peak < 8 * DATA_BYTES
