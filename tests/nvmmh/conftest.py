import sys

import pytest

from gemmwise import nvmmh
from gemmwise.integrations import notices
from gemmwise.integrations.nvmmh import device

UPSTREAM = "nvMatmulHeuristics"


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch, request):
    monkeypatch.delenv("GEMMWISE_GPU", raising=False)
    monkeypatch.setattr(notices, "_given", set())
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setattr(device, "DRIVER", "libgemmwise-no-such-driver.so")


@pytest.fixture
def installed():
    """Other tests in this process use the real package."""
    names = UPSTREAM, f"{UPSTREAM}.{UPSTREAM}"
    before = {name: sys.modules[name] for name in names if name in sys.modules}
    nvmmh.install()
    yield
    for name in names:
        del sys.modules[name]
    sys.modules.update(before)
