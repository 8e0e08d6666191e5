import pytest

from interop import cuda_version
from support import run_python

pytest.importorskip("jax")

OURS = """
xc.register_custom_call_target("kernel", lambda x: x, "gpu")
call = build(lambda b, x: b.CustomCall("kernel", [x], b.GetShape(x)), "f32[8]")
print("gpu_callback" in call.Compile(backend="gpu:target=a100").get_hlo_modules()[0].to_string())
"""
THEIRS = """
import jax
print(jax.numpy.arange(3).sum() == 3, xla_client.pjrt_plugin_loaded("cuda"))
"""


@pytest.mark.parametrize("order", [OURS + THEIRS, THEIRS + OURS], ids=["before", "after"])
def test_jax_loads_the_same_cuda_plugin(order):
    cuda_version()
    code = f"from jaxlib import xla_client\n{order}"
    said = run_python(code, JAX_PLATFORMS="cpu", TF_CPP_MIN_LOG_LEVEL="3")
    assert said.split() == ["True"] * 3
