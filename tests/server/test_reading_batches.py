"""What is remembered from one batch lets nothing bad into the next."""

import json

import pytest

from gemmwise import InputError
from gemmwise.requests.timings import CommitRequest
from gemmwise.server.reading import Reader

CONFIG = {"kernel": "tma", "tile_m": 64, "tile_n": 64, "tile_k": 64, "stages": 1, "warps": 4}
ROW = {"problem": {"m": 1, "n": 8, "k": 8}, "config": CONFIG, "runtime_s": 1e-5}


def read(*rows):
    body = json.dumps({"gpu": "h100", "timings": rows}).encode()
    return Reader(CommitRequest, *CommitRequest.routes).read({}, (), body).timings


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"problem": {"m": True, "n": 8, "k": 8}}, "problem.m"),
        ({"config": CONFIG | {"stages": True}}, "config.stages"),
        ({"config": CONFIG | {"kernel": "\ud800"}}, "config.kernel"),
        ({"config": ROW["problem"]}, "config"),
        ({"problem": None}, "problem"),
        ({"runtime_s": None}, "runtime_s"),
    ],
)
def test_a_near_twin_of_a_sound_row_is_refused(change, field):
    assert read(ROW)[0].config.stages == 1
    with pytest.raises(InputError) as refusal:
        read(ROW, ROW | change)
    assert refusal.value.field == f"timings[1].{field}"
