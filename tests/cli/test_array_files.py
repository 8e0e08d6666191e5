import os
import stat
from pathlib import Path

import numpy as np
import pytest

from support import ROOT, assert_same, build, run_python

AXPY = ROOT / "docs/examples/axpy.mlir"
MATRIX = np.arange(6, dtype="f4").reshape(2, 3)
ARRAYS = {
    "fortran": np.asfortranarray(MATRIX),
    "big-endian": MATRIX.astype(">c8"),
    "0-d": np.array(True),
    "empty": MATRIX[:0],
    "bf16 in fortran order": np.asfortranarray(MATRIX.astype("bfloat16")),
    "big-endian bf16": MATRIX.astype("bfloat16").astype(np.dtype("bfloat16").newbyteorder(">")),
    "0-d f8e5m2": np.array(3).astype("float8_e5m2"),
    "f8e4m3fn": MATRIX.astype("float8_e4m3fn"),
    "s4": MATRIX.astype("int4"),
}


@pytest.mark.filterwarnings("ignore:raw bytes are read as")
@pytest.mark.parametrize("kind", ARRAYS)
@pytest.mark.parametrize(
    ("save", "output"), [(np.save, "out.npz"), (np.savez_compressed, "out.npy")]
)
def test_arrays_go_through_files_both_ways(xlacore_command, backend, kind, save, output):
    array = ARRAYS[kind]
    expected = array.astype(array.dtype.newbyteorder("="))
    build(lambda b, x: x, expected).save("same.mlir")
    with Path("input").open("wb") as stream:
        save(stream, array)
    first = xlacore_command("run", "same.mlir", "input", "--backend", backend.name, "-o", output)
    assert xlacore_command("run", "same.mlir", output, "--backend", "interpreter") == first
    with Path(output).open("rb") as stream:
        saved = np.load(stream)["arr_0"] if output == "out.npz" else np.load(stream)
    assert_same(saved.view(expected.dtype), expected)


@pytest.mark.parametrize(
    ("stored", "wanted"),
    [
        ("float8_e5m2", "f8e4m3fn"),
        ("float8_e4m3fn", "f8e5m2"),
        ("float8_e4m3fn", "s4"),
        ("float8_e4m3fn", "u8"),
        ("bfloat16", "f16"),
        ("bfloat16", "f8e4m3fn"),
    ],
)
def test_raw_bytes_of_another_type_are_refused(xlacore_command, stored, wanted):
    np.save("x.npy", MATRIX.astype(stored))
    build(lambda b, x: x, f"{wanted}[2,3]").save("same.mlir")
    assert "convert it with .astype" in xlacore_command("run", "same.mlir", "x.npy", exit_code=2)


@pytest.mark.parametrize(("written", "wanted"), [("f8e4m3fn", "f8e4m3fnuz"), ("s4", "u4")])
def test_a_result_of_one_byte_elements_keeps_its_type(xlacore_command, written, wanted):
    for name in written, wanted:
        build(lambda b, x: x, f"{name}[2]").save(f"{name}.mlir")
    xlacore_command("run", f"{written}.mlir", [1, 2], "--backend", "interpreter", "-o", "y.npy")
    output = xlacore_command("run", f"{wanted}.mlir", "y.npy", exit_code=2)
    assert f"must be {wanted}[2], but is {written}[2]" in output


def test_bytes_of_no_known_type_are_not_read_in_silence(xlacore_command):
    x = MATRIX.astype("float8_e4m3fn")
    np.save("plain.npy", x)
    np.save("named.npy", x.view([(x.dtype.name, "V1")]))
    for name in "f8e4m3fn", "f8e4m3fnuz":
        build(lambda b, x: x, f"{name}[2,3]").save(f"{name}.mlir")
    options = "--backend", "interpreter"
    with pytest.warns(RuntimeWarning, match="read as float8_e4m3fnuz.*safetensors"):
        xlacore_command("run", "f8e4m3fnuz.mlir", "plain.npy", *options)
    assert "[3, 4, 5]" in xlacore_command("run", "f8e4m3fn.mlir", "named.npy", *options)
    assert "but is f8e4m3fn[" in xlacore_command("run", "f8e4m3fnuz.mlir", "named.npy", exit_code=2)


class Marker:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize("save", [np.save, np.savez, lambda stream, array: array.dump(stream)])
def test_no_file_is_unpickled(xlacore_command, save):
    with Path("objects").open("wb") as stream:
        save(stream, np.array([Marker()]))
    xlacore_command("run", AXPY, "objects", exit_code=2)
    xlacore_command("run", "objects", exit_code=2)
    assert not Path("unpickled").exists()


def test_a_disk_that_fills_up_leaves_the_old_file(tmp_path):
    names = ["out.npy", "out.npz", "out.mlir", "out.executable"]
    for name in names:
        (tmp_path / name).write_text("old")
    output = run_python(f"""
        import os, resource
        from click.testing import CliRunner
        from xlacore.cli import main

        os.chdir({str(tmp_path)!r})
        sys.dont_write_bytecode = True
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        run = "run --backend interpreter --random-inputs 0"
        for command, name in zip([run, run, "convert", "compile --backend interpreter"], {names}):
            result = CliRunner().invoke(main, [*command.split(), {str(AXPY)!r}, "-o", name])
            print(result.exit_code, result.output, end="")
    """)
    assert output == "".join(f"2 error: cannot write {name}: File too large\n" for name in names)
    assert {f.name: f.read_text() for f in tmp_path.iterdir()} == dict.fromkeys(names, "old")


def test_an_output_keeps_its_link_and_its_mode(xlacore_command):
    Path("real").touch(0o600)
    Path("link.npy").symlink_to("real")
    xlacore_command("run", AXPY, 2, [1, 2, 3], [0, 0, 1], "-o", "link.npy")
    assert np.load("real").tolist() == [2, 4, 7]
    assert stat.S_IMODE(Path("real").stat().st_mode) == 0o600
