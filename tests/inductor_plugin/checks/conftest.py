"""These run in a process of their own for each torch; test_each_torch.py starts it."""

import logging

import pytest
from compiling import pretend_h100

import gemmwise
from gemmwise.integrations import notices


@pytest.fixture(scope="session", autouse=True)
def h100():
    pretend_h100()


@pytest.fixture
def warnings(caplog):
    """Gives those logged so far. Any that the test has not taken fail it."""
    taken = []

    def take():
        records = caplog.get_records("call")
        logged = [r for r in records if r.name == "gemmwise" and r.levelno >= logging.WARNING]
        new = logged[len(taken) :]
        taken.extend(new)
        return [record.getMessage() for record in new]

    yield take
    assert take() == []


@pytest.fixture(autouse=True)
def as_new(warnings):
    yield
    gemmwise.inductor.disable()
    notices._given.clear()
