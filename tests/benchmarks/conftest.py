import functools
import sys

import pytest

from tests.benchmarks.support.server_process import child_environment


@pytest.fixture
def run_bench(run_gemmwise):
    """As `make bench` does, but from another folder."""
    command = sys.executable, "-m", "tests.benchmarks"
    path = child_environment()["PYTHONPATH"]
    return functools.partial(run_gemmwise, command=command, PYTHONPATH=path)
