"""What is made from the request types agrees with them."""

import dataclasses
import inspect
import pickle
import re
from pathlib import Path

import pytest

import gemmwise
from gemmwise import server
from gemmwise.engine.stored import StoreEngine
from gemmwise.requests.registry import REQUESTS


@pytest.mark.parametrize("kind", REQUESTS)
def test_each_request_has_a_method_of_the_engine(kind):
    _, request, *_ = inspect.signature(getattr(StoreEngine, kind.operation)).parameters.values()
    assert request.annotation in (kind, f"{kind.__module__.rpartition('.')[2]}.{kind.__name__}")


@pytest.mark.parametrize("kind", REQUESTS)
def test_a_client_drops_no_field(kind):
    handled_apart = {"callbacks", "idempotency_key", "content", "path"}
    assert {each.name for each in dataclasses.fields(kind)} - handled_apart == set(kind.fields())


def test_the_functions_take_the_clients_arguments_and_can_go_to_other_processes():
    with gemmwise.Client() as client:
        assert inspect.signature(gemmwise.estimate) == inspect.signature(client.estimate)
    assert "triton_version" in inspect.signature(gemmwise.estimate).parameters
    rank = pickle.loads(pickle.dumps(gemmwise.rank))
    assert rank((64, 64, 64), "h100") == gemmwise.rank((64, 64, 64), "h100")


def test_in_process_only_the_shipped_revision_can_be_pinned():
    ranking = gemmwise.rank((64, 64, 64), "h100")
    assert gemmwise.rank((64, 64, 64), "h100", revision=ranking.revision) == ranking
    with pytest.raises(gemmwise.InputError, match=r"revision: .* is not the shipped one"):
        gemmwise.rank((64, 64, 64), "h100", revision="1a2b")


def test_a_client_refuses_callbacks_rather_than_drop_them():
    callbacks = gemmwise.Callbacks(is_valid=lambda config, problem: False)
    with gemmwise.Client() as client, pytest.raises(gemmwise.InputError, match="callbacks"):
        client.rank((64, 64, 64), "h100", callbacks=callbacks)


def test_the_reference_has_each_routes_details_and_the_answers_fields(empty_http):
    document = empty_http.get("/openapi.json").json()
    described = {
        each["operationId"]: each["description"]
        for path in document["paths"].values()
        for each in path.values()
    }
    text = Path(server.__file__).with_name("reference.md").read_text()
    sections = re.findall(r"^## (.*)\n\n(.*)", text, re.MULTILINE)
    assert sections and all(first_line in described[name] for name, first_line in sections)
    entry = document["components"]["schemas"]["RankedConfig"]["properties"]
    assert entry["runtime_range_s"]["description"] == "A 90% interval."


def test_the_reference_starts_with_the_questions_and_describes_each_group(empty_http):
    document = empty_http.get("/openapi.json").json()
    listed = [tag["name"] for tag in document["tags"]]
    used = {each["tags"][0] for path in document["paths"].values() for each in path.values()}
    assert listed[0] == "ask" and set(listed) == used


def test_help_explains_the_arguments():
    assert "\ncount: How many of the best configs" in gemmwise.rank.__doc__
