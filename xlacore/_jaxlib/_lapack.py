"""The LAPACK kernels that ship with jaxlib."""

import functools

import numpy as np

from xlacore._jaxlib._loader import core, lapack


@functools.cache
def enable_lapack() -> None:
    """Let CPU programs call LAPACK. This imports SciPy, so it waits for one that does."""
    # A target that is registered before this call crashes when it runs.
    lapack.prepare_lapack_call("getrf_ffi", np.float32)
    for name, target, api_version in lapack.registrations()["cpu"]:
        core.register_custom_call_target(name, target, "cpu", api_version)
