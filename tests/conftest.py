import os

import pytest
from hypothesis import HealthCheck, settings

import xlacore as xc

for name in [name for name in os.environ if name.startswith("XLACORE_")]:
    del os.environ[name]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(params=["cpu", "interpreter"])
def backend(request):
    return xc.get_local_backend(request.param)


@pytest.fixture(params=["cpu", "interpreter"])
def four_devices(request):
    return xc.get_local_backend(request.param, device_count=4)
