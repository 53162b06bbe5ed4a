"""Two servers on one PostgreSQL: one fits, and both serve the result."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import gemmwise

pytestmark = pytest.mark.postgresql

PROBLEM = gemmwise.Problem(768, 3072, 1024)
SHIPPED = gemmwise.rank(PROBLEM, "h100").revision


@pytest.fixture
def start_replicas(start_server):
    with ExitStack() as clients:

        def start(*arguments):
            urls = (start_server(arguments=arguments)[1] for _ in range(2))
            return [clients.enter_context(gemmwise.Client(url)) for url in urls]

        yield start


def eventually(find):
    deadline = time.monotonic() + 300
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.25)
    return found


def assert_one_refit_is_served_by_all(replicas):
    # Only by asking, since listing the calibrations would make a server catch up.
    eventually(lambda: all(each.rank(PROBLEM, "h100").revision != SHIPPED for each in replicas))
    first, second = (each.rank(PROBLEM, "h100") for each in replicas)
    assert first == second
    eventually(lambda: not any(each.calibrations("h100").refitting for each in replicas))
    [refit] = replicas[0].calibrations("h100").refits
    assert (refit.promoted, refit.revision) == (True, first.revision)
    return refit


def test_an_automatic_refit(start_replicas, slow_batch):
    replicas = start_replicas("--refit-after", 1)
    replicas[0].commit(slow_batch)
    assert assert_one_refit_is_served_by_all(replicas).automatic


def test_a_request_to_each_at_once(start_replicas, slow_batch):
    replicas = start_replicas("--no-auto-refit")
    replicas[1].commit(slow_batch)
    with ThreadPoolExecutor(2) as pool:
        reports = list(pool.map(lambda replica: replica.calibrate("h100"), replicas))
    assert reports == [assert_one_refit_is_served_by_all(replicas)] * 2
