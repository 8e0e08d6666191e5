"""Finding XLA's CUDA plugin and NVIDIA's libraries. Their Python packages would import jax."""

import contextlib
import ctypes
import dataclasses
import importlib.metadata
from pathlib import Path

import xlacore

_CUDA_VERSIONS = (13, 12)
# What one library needs comes before it.
_LIBRARIES = (
    "cudart nvJitLink nvrtc cublasLt cublas nccl cupti cusparse cusolver cufft nvshmem_host cudnn"
)


@dataclasses.dataclass(frozen=True)
class Wheels:
    """The packages for one major version of CUDA."""

    cuda: int
    plugin: Path
    toolkit: Path
    """The folder with ptxas and libdevice."""

    def load_runtime(self) -> None:
        """Load the one library that XLA looks for even when it only compiles."""
        self._load("cudart")

    def load_libraries(self) -> None:
        """XLA opens libraries by name, which finds those of the wheels once they are loaded."""
        for name in _LIBRARIES.split():
            self._load(name)
        needed = f"libcudart.so.{self.cuda}", f"libcublas.so.{self.cuda}", "libcudnn.so.9"
        if missing := [name for name in needed if not _opens(name)]:
            raise xlacore.BackendError(
                f"NVIDIA's libraries {', '.join(missing)} are missing; {install_hint(self.cuda)}"
            )

    def _load(self, name: str) -> None:
        # CUDA 13 has one folder for most libraries, and CUDA 12 a folder for each.
        found = sorted(self.toolkit.parent.glob(f"*/lib/lib{name}.so.*"))
        newer = [path for path in found if path.parents[1].name == "cu13"]
        older = [path for path in found if path not in newer]
        for path in ((newer or older) if self.cuda == 13 else older)[:1]:
            _opens(str(path))


def install_hint(cuda: int) -> str:
    return f"run: pip install 'xlacore[cuda{cuda}]'"


def find() -> list[Wheels]:
    """Return the complete sets that suit jaxlib, the newest CUDA first."""
    found, problems = [], []
    for cuda in _CUDA_VERSIONS:
        if _installed(f"jax-cuda{cuda}-pjrt"):
            try:
                found.append(_complete(cuda))
            except xlacore.BackendError as problem:
                problems.append(problem)
    if found:
        return found
    if problems:
        raise problems[0]
    raise ModuleNotFoundError(
        f"the CUDA packages are not installed; {install_hint(13)} "
        "(or cuda12 for a driver older than 580)"
    )


def _complete(cuda: int) -> Wheels:
    compiler, folder = (
        ("nvidia-cuda-nvcc", "cu13") if cuda == 13 else ("nvidia-cuda-nvcc-cu12", "cuda_nvcc")
    )
    names = f"jax-cuda{cuda}-pjrt", f"jax-cuda{cuda}-plugin", compiler
    packages = {name: package for name in names if (package := _installed(name))}
    if missing := [name for name in names if name not in packages]:
        raise xlacore.BackendError(
            f"the packages {', '.join(missing)} are missing; {install_hint(cuda)}"
        )
    jaxlib = importlib.metadata.version("jaxlib")
    for name in names[:2]:
        if packages[name].version != jaxlib:
            raise xlacore.BackendError(
                f"the versions differ: {name} is {packages[name].version} but jaxlib is {jaxlib}; "
                f"run: pip install 'jax-cuda{cuda}-plugin[with-cuda]=={jaxlib}'"
            )
    plugin = packages[names[0]].locate_file(f"jax_plugins/xla_cuda{cuda}/xla_cuda_plugin.so")
    toolkit = packages[compiler].locate_file(f"nvidia/{folder}")
    return Wheels(cuda, Path(str(plugin)), Path(str(toolkit)))


def _installed(name: str) -> importlib.metadata.Distribution | None:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.distribution(name)
    return None


def _opens(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True
