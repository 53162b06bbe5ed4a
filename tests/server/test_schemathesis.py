"""Schemathesis against a real server: no 5xx, and no answer off the schema.

FUZZ_SECONDS=300 makes it a long run with a new seed. Schemathesis loads this file for its hook.
"""

import collections
import functools
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import schemathesis

from gemmwise.client.connection import Connection

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_headers_conformance,response_schema_conformance,allow_header_conformance"
)
SECONDS = os.environ.get("FUZZ_SECONDS")
LONG = ("--max-time", SECONDS, "--continue-on-failure")
# Each refit starts a process, which would double the time.
SHORT = ("--phases", "fuzzing", "--max-examples", "3", "--seed", "1")
SHORT += ("--exclude-operation-id", "calibrate")

PROBLEM = {"m": 512, "n": 768, "k": 1024}
JOB = {"kind": "validate", "gpu": "h100", "problems": [PROBLEM], "count": 1}
SOUND = {
    "gpu": "h100",
    "backend": "triton",
    "base": "triton",
    "like": "h100",
    "precision": "bf16",
    "layout": "TN",
    "problem": PROBLEM,
    "problems": [PROBLEM],
    "config": {
        "kernel": "tiled",
        "tile_m": 64,
        "tile_n": 64,
        "tile_k": 64,
        "stages": 3,
        "warps": 4,
    },
    "runtime_s": 1e-5,
    "revision": None,
    "kernel_version": None,
}
MANUAL = (Path(__file__).parents[2] / "docs/files.md").read_bytes()
TIMINGS_FILE = re.findall(rb"```json\n(.*?)```", MANUAL, re.DOTALL)[0]
dice = random.Random(1)
calls = collections.Counter()


@functools.cache
def server():
    return Connection(url=None, token=None, timeout=300)


def helped(value, sound):
    """No generated text names a GPU or a legal config, so most are replaced by one that does."""
    if isinstance(value, list):
        return [helped(item, sound) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        name: sound[name] if name in sound and dice.random() < 0.85 else helped(item, sound)
        for name, item in value.items()
    }


@schemathesis.hook
def before_call(context, case, kwargs):
    """Gives three cases in four a real lease, job or file."""
    calls[case.operation.label] += 1
    path = case.operation.path if calls[case.operation.label] % 4 else ""
    sound = SOUND
    if "{lease}" in path:
        server().exchange(
            "POST", "/v1/jobs", json=JOB | {"problems": [[dice.randint(1, 999), 64, 64]]}
        )
        if lease := server().exchange("POST", "/v1/leases", json={"worker": "fuzz", "gpu": "h100"}):
            case.path_parameters = {"lease": lease["lease"]}
            sound = SOUND | lease["entries"][0]
    elif "{id}" in path:
        case.path_parameters = {"id": str(server().exchange("POST", "/v1/jobs", json=JOB)["id"])}
    elif path == "/v1/imports":
        place = dice.randrange(len(TIMINGS_FILE))
        noise = dice.choice([b"", b"9" * 9, b"-", b"e99", rb"\u0000", rb"\ud800", b"\xff"])
        case.body = TIMINGS_FILE[:place] + noise + TIMINGS_FILE[place:]
    case.query, case.body = helped(case.query, sound), helped(case.body, sound)


def test_no_server_error_and_no_answer_off_the_schema(http, url, database, tmp_path, monkeypatch):
    from gemmwise.engine.stored import StoreEngine

    monkeypatch.setattr("gemmwise.requests.jobs.MAX_WAIT_S", 0.01)
    with StoreEngine(database) as engine:
        secret = engine.tokens.create("fuzz", ["admin"])[1]
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{url}/openapi.json"]
    command += ["--header", f"Authorization: Bearer {secret}", "--mode", "all", "--no-color"]
    command += ["--suppress-health-check", "all", "--request-timeout", "300"]
    command += ["--generation-database", "none", "--checks", CHECKS, *(LONG if SECONDS else SHORT)]
    settings = {"SCHEMATHESIS_HOOKS": __file__, "GEMMWISE_URL": url, "GEMMWISE_TOKEN": secret}
    assert subprocess.run(command, cwd=tmp_path, env=os.environ | settings).returncode == 0

    metrics = http.get("/metrics", headers={"Authorization": f"Bearer {secret}"}).text
    reached = re.findall(r'route="([^"]+)",status="200"', metrics)
    assert {"/v1/jobs/{id}", "/v1/jobs/{id}/cancel", "/v1/leases/{lease}/result"} <= set(reached)
