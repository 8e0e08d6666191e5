import ctypes
import importlib.metadata
import re
import tomllib
from pathlib import Path

import pytest

import xlacore as xc
from interop import compile_library, cuda_version
from support import ROOT, run_python
from xlacore_gpu import _start, _wheels
from xlacore_gpu._backend import GpuBackend

START = """
    try:
        xc.get_local_backend({!r})
    except xc.BackendError as error:
        print(error)
    assert "jax" not in sys.modules
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    cuda_version()
    folder = tmp_path_factory.mktemp("driver")
    compile_library(Path(__file__).with_name("driver.c"), folder / "libcuda.so.1")
    return str(folder)


@pytest.fixture
def no_driver():
    cuda_version()
    if _wheels._opens("libcuda.so.1"):
        pytest.skip("this machine has an NVIDIA driver")


def test_without_the_packages_the_default_is_silent_and_the_name_says_how_to_get_them():
    said = run_python(
        """
        from xlacore_gpu import _wheels
        _wheels._CUDA_VERSIONS = (99,)
        assert xc.get_local_backend().name == "cpu"
        assert "cupy" not in sys.modules
        """
        + START.format("gpu").replace("\n", "\n    ")
    )
    assert "not installed; run: pip install 'xlacore[cuda13]'" in said


def test_no_driver(no_driver):
    assert "there is no NVIDIA driver" in run_python(START.format("gpu"))


@pytest.mark.parametrize(
    ("answers", "name", "cause"),
    [
        ("11080 0 1", "gpu", r"driver is too old: it runs CUDA 11.8.*install driver 5\d\d"),
        ("13000 100 0", "gpu", r"finds no device \(CUDA_VISIBLE_DEVICES is ''\)"),
        ("13000 0 0", "gpu", "finds no device"),
        ("13000 34 0", "gpu", "no NVIDIA driver .*stub"),
        ("13000 803 0", "gpu", "failed in cuInit with error 803: mock trouble"),
        ("13000 0 2", "gpu:visible_devices=[2]", "distinct numbers from 0 to 1"),
    ],
)
def test_what_the_driver_says(driver, answers, name, cause):
    variables = {"LD_LIBRARY_PATH": driver, "MOCK_DRIVER": answers, "CUDA_VISIBLE_DEVICES": ""}
    assert re.search(cause, run_python(START.format(name), **variables))


def test_a_card_with_only_the_packages_for_compiling(driver):
    if list(_wheels.find()[0].toolkit.parent.glob("cudnn")) or _wheels._opens("libcudnn.so.9"):
        pytest.skip("cuDNN is installed")
    said = run_python(START.format("gpu"), LD_LIBRARY_PATH=driver, MOCK_DRIVER="13000 0 1")
    assert re.search(r"libcudnn.so.9 are missing; run: pip install 'xlacore\[cuda1\d\]'", said)


def test_versions_that_differ(tmp_path):
    name = f"jax_cuda{cuda_version()}_pjrt"
    (tmp_path / f"{name}-0.9.0.dist-info").mkdir()
    (tmp_path / f"{name}-0.9.0.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 0.9.0\n")
    said = run_python(START.format("gpu:target=a100"), PYTHONPATH=str(tmp_path))
    jaxlib = importlib.metadata.version("jaxlib")
    assert f"is 0.9.0 but jaxlib is {jaxlib}; run: pip install" in said


def test_a_package_that_is_missing_is_named(monkeypatch):
    cuda_version()
    installed = _wheels._installed
    monkeypatch.setattr(_wheels, "_installed", lambda n: None if "nvcc" in n else installed(n))
    with pytest.raises(xc.BackendError, match=r"nvidia-cuda-nvcc\S* are missing; run: pip"):
        _wheels.find()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("target=a1000", "target must be one of t4, a100"),
        ("target=a100,preallocate=true", "takes only device_count"),
        ("target=a100,device_count=0", "device_count must be 1 to"),
        ("allocator=best", "allocator must be one of"),
        ("preallocate=2", "true or false"),
        ("memory_fraction=1.5", "at most 1"),
        ("memory=2", "unexpected keyword argument 'memory'"),
    ],
)
def test_bad_options(options, cause):
    cuda_version()
    with pytest.raises(xc.BackendError, match=cause):
        xc.get_local_backend(f"gpu:{options}")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gpu", {"allocator": "default", "preallocate": False, "visible_devices": [0, 1, 2]}),
        (
            "gpu:visible_devices=[2,1],device_count=1,allocator=cuda_async,memory_fraction=1",
            {
                "allocator": "cuda_async",
                "preallocate": False,
                "memory_fraction": 1.0,
                "visible_devices": [1],
            },
        ),
    ],
)
def test_xla_gets_and_accepts_the_options(no_driver, monkeypatch, name, expected):
    given, for_library = [], GpuBackend.for_library
    monkeypatch.setattr(_start._driver, "newest_supported", max)
    monkeypatch.setattr(_start._driver, "device_count", lambda: 3)
    monkeypatch.setattr(_wheels.Wheels, "load_libraries", _wheels.Wheels.load_runtime)
    monkeypatch.setattr(
        GpuBackend, "for_library", lambda p, **k: given.append(k["options"]) or for_library(p, **k)
    )
    # XLA looks for devices only after it has checked the names and types of the options.
    with pytest.raises(xc.BackendError, match="No visible GPU devices"):
        xc.get_local_backend(name)
    assert given == [{"platform_name": "cuda", **expected}]


@pytest.mark.parametrize(("cuda", "chosen"), [(12, "cusparse"), (13, "cu13")])
def test_libraries_come_from_the_wheels_of_the_same_cuda(tmp_path, monkeypatch, cuda, chosen):
    files = "cusparse/lib/libcusparse.so.12", "cu13/lib/libcusparse.so.12", "nccl/lib/libnccl.so.2"
    for file in files:
        (tmp_path / file).parent.mkdir(parents=True)
        (tmp_path / file).touch()
    opened = []
    monkeypatch.setattr(ctypes, "CDLL", opened.append)
    _wheels.Wheels(cuda, tmp_path, tmp_path / "toolkit").load_libraries()
    assert [Path(path).parents[1].name for path in opened if "/" in path] == ["nccl", chosen]


def test_each_extra_pins_jaxlib_and_the_plugin_alike():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (supported,) = (need for need in project["dependencies"] if need.startswith("jaxlib"))
    for extra in "cuda12", "cuda13", "cuda12-compile", "cuda13-compile":
        pins = [need.split("==") for need in project["optional-dependencies"][extra]]
        jaxlib = [pin[1] for pin in pins if pin[0] == "jaxlib"]
        assert jaxlib == [pin[1] for pin in pins if pin[0].startswith(f"jax-{extra[:6]}-plugin")]
        assert [pin.split(";")[0] for pin in jaxlib] == re.findall(r"=([\d.]+)", supported)
