"""Metrics, readiness, logs and the cap on what is in flight."""

import asyncio
import json
import logging
import os
import socket
import subprocess
import sys
import threading
import time

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from gemmwise.engine import shared_read
from gemmwise.engine.stored import StoreEngine
from gemmwise.server import limits
from gemmwise.server.capacity import Capacity
from gemmwise.store.jobs import Jobs
from gemmwise.types.errors import UnavailableError

PROBLEM = {"m": 512, "n": 768, "k": 1024}
JOB = {"kind": "validate", "gpu": "h100", "problems": [PROBLEM], "count": 3}
H100 = {"gpu": "H100_SXM", "backend": "triton"}


def metric(http, name, **labels):
    """The sum of the samples that have those labels."""
    families = text_string_to_metric_families(http.get("/metrics").raise_for_status().text)
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == f"gemmwise_{name}" and labels.items() <= sample.labels.items()
    )


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def stalled_commit(http, size):
    stream = socket.create_connection((http.base_url.host, http.base_url.port), 60)
    stream.sendall(b"POST /v1/timings HTTP/1.1\r\nHost: localhost\r\n")
    stream.sendall(b"Content-Length: %d\r\n\r\n{" % size)
    return stream


@pytest.mark.both_databases
def test_metrics_follow_a_job_and_hold_nothing_of_the_callers(http):
    http.post("/v1/jobs", json=JOB)
    assert metric(http, "queue_entries", state="queued", **H100) == 3
    lease = http.post("/v1/leases", json={"worker": "node1", "gpu": "h100"}).json()
    assert metric(http, "queue_entries", state="leased") == 3
    assert metric(http, "workers", state="working", **H100) == 1
    timings = [entry | {"runtime_s": 6e-6} for entry in lease["entries"]]
    for _ in range(2):
        http.post(f"/v1/leases/{lease['lease']}/result", json={"timings": timings})
    assert metric(http, "timings_accepted_total") == 3
    assert metric(http, "workers", state="idle") == 1
    route = "/v1/leases/{lease}/result"
    assert metric(http, "http_requests_total", route=route, method="POST", status="200") == 2
    assert metric(http, "http_request_duration_seconds_count", route=route) == 2

    http.get("/typo")
    http.request("BREW", "/v1/gpus")
    assert metric(http, "http_requests_total", route="other", method="other") == 2
    text = http.get("/metrics").text
    assert not any(word in text for word in (lease["lease"], "typo", "BREW"))


def test_metrics_follow_a_refit(http, client, database, slow_batch):
    assert metric(http, "refits_total") == metric(http, "served_revision_info") == 0
    client.commit(slow_batch)
    with StoreEngine(database) as other:
        report = other.calibrating.refit("h100", "triton").result()
    assert metric(http, "refits_total") == 1
    assert metric(http, "served_revision_info", revision=report.revision, **H100) == 1


@pytest.mark.postgresql
def test_readiness_follows_the_database_and_health_does_not(http, postgres):
    assert (http.get("/readyz").status_code, metric(http, "database_up")) == (200, 1)
    postgres.stop()
    try:
        unready = http.get("/readyz")
        assert (unready.status_code, http.get("/healthz").json()) == (503, {"status": "ok"})
        assert unready.json()["detail"] == "the database is busy or failing; try again"
        assert metric(http, "database_up") == 0
        assert metric(http, "http_requests_total", route="/readyz", status="503") == 1
    finally:
        postgres.start()
    wait_until(lambda: http.get("/readyz").status_code == 200)


def test_a_database_that_hangs_counts_as_unreachable(monkeypatch):
    monkeypatch.setattr(shared_read, "PATIENCE_S", 0.01)
    answered = threading.Event()

    async def check():
        try:
            with pytest.raises(UnavailableError, match="no answer"):
                await shared_read.SharedRead(answered.wait)()
        finally:
            answered.set()

    asyncio.run(check())


def test_a_full_server_refuses_requests_but_not_probes(empty_http, monkeypatch):
    monkeypatch.setattr(limits, "MAX_REQUESTS_IN_FLIGHT", 2)
    with stalled_commit(empty_http, 10), stalled_commit(empty_http, 10):
        wait_until(lambda: metric(empty_http, "http_requests_in_flight") == 2)
        refusal = empty_http.get("/v1/gpus")
        assert (refusal.status_code, refusal.headers["retry-after"]) == (429, "1")
        assert "2 requests in flight" in refusal.json()["detail"]
        assert empty_http.get("/readyz").status_code == 200
    wait_until(lambda: metric(empty_http, "http_requests_in_flight") == 0)
    assert empty_http.get("/v1/gpus").status_code == 200


def test_uploads_that_fill_the_server_shut_out_only_large_bodies(empty_http, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BODY_BYTES_IN_FLIGHT", limits.MIB)
    question = json.dumps({"problem": PROBLEM, "gpu": "h100"}).encode()
    large = question + b" " * limits.SMALL_BODY_BYTES

    def statuses():
        bodies = question, large, iter([large]), b" " * (limits.MAX_QUESTION_BYTES + 1)
        return [empty_http.post("/v1/configs", content=body).status_code for body in bodies]

    with stalled_commit(empty_http, limits.MIB):
        wait_until(lambda: metric(empty_http, "http_body_bytes_in_flight") == limits.MIB)
        assert statuses() == [200, 429, 429, 413]
    wait_until(lambda: metric(empty_http, "http_body_bytes_in_flight") == 0)
    assert statuses() == [200, 200, 200, 413]


def test_large_bodies_take_turns_and_small_ones_pass_them(monkeypatch):
    monkeypatch.setattr(limits, "MAX_BODY_BYTES_AT_WORK", 2 * limits.MIB)
    capacity, events = Capacity(), []

    async def route(request, receive, _):
        await receive()
        events.append(f"+{request['name']}")
        await asyncio.sleep(0)
        events.append(f"-{request['name']}")

    async def post(name, size):
        async def receive():
            return {"type": "http.request", "body": bytes(size)}

        await capacity.run(route, {"name": name}, {}, receive, None)

    async def check():
        sizes = {
            "a": limits.MIB,
            "huge": 3 * limits.MIB,
            "b": limits.MIB,
            "c": limits.MIB,
            "small": 9,
        }
        await asyncio.gather(*(post(*each) for each in sizes.items()))

    asyncio.run(check())
    assert events[:6] == ["+a", "+small", "-a", "-small", "+huge", "-huge"]
    assert (len(events), capacity.body_bytes) == (10, 0)


def test_a_sender_that_falls_silent_loses_its_place(empty_http, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BODY_SILENCE_S", 0.05)
    with stalled_commit(empty_http, limits.MIB) as stream:
        assert stream.recv(100).startswith(b"HTTP/1.1 408")
        wait_until(lambda: metric(empty_http, "http_body_bytes_in_flight") == 0)


def test_a_bug_is_counted_and_logged_under_its_requests_id(empty_http, monkeypatch, caplog):
    monkeypatch.setattr(Jobs, "get", lambda *_: 1 / 0)
    response = empty_http.get("/v1/jobs/1")
    assert response.status_code == 500
    assert metric(empty_http, "http_requests_total", route="/v1/jobs/{id}", status="500") == 1
    [record] = (each for each in caplog.records if each.levelno == logging.ERROR)
    assert record.request_id == response.headers["x-request-id"]
    assert record.exc_info[0] is ZeroDivisionError


def test_the_access_log_is_json_and_holds_no_secret(start_server, database):
    settings = {
        "GEMMWISE_LOG_FORMAT": "json",
        "GEMMWISE_ACCESS_LOG": "1",
        "GEMMWISE_ALLOWED_HOSTS": "one.example two.example",
    }
    server, url = start_server(env=os.environ | settings)
    with httpx.Client(base_url=url, timeout=120) as http:
        proxied = {"Host": "two.example", "X-Forwarded-For": "x", "X-Request-ID": "proxy-1"}
        assert http.get("/v1/gpus", headers=proxied).headers["x-request-id"] == "proxy-1"
        with StoreEngine(database) as engine:
            secret = engine.tokens.create("node", ["worker"])[1]
        lease, headers = "ab" * 16, {"Authorization": f"Bearer {secret}", "X-Request-ID": secret}
        renewal = http.post(f"/v1/leases/{lease}/heartbeat", headers=headers)
        http.post(f"/v1/leases/{lease}/typo?token={secret}")
    server.terminate()
    server.wait()
    log = server.log.read_text()
    assert secret not in log
    assert lease not in log
    records = {each.get("request_id"): each for each in map(json.loads, log.splitlines())}
    assert records["proxy-1"].items() >= {"status": 200, "source": "address:127.0.0.1"}.items()
    expected = {"route": "/v1/leases/{lease}/heartbeat", "status": 409, "source": "token:node"}
    assert records[renewal.headers["x-request-id"]].items() >= expected.items()


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_nobodys_text_can_forge_a_record(log_format):
    forgery = "x\n2026-01-01 ERROR forged\x1b[2J"
    program = (
        "import logging, sys; from gemmwise.cli.logs import configure_logging;"
        "configure_logging(sys.argv[1]); text = sys.argv[2];"
        "logging.getLogger('gemmwise.x').info(text, extra={'by': text}, exc_info=ValueError(text))"
    )
    command = [sys.executable, "-c", program, log_format, forgery]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    [record] = (line for line in log.splitlines() if not line.startswith("  "))
    assert "\x1b" not in log
    if log_format == "json":
        assert json.loads(record).items() >= {"message": forgery, "by": forgery}.items()
    else:
        assert record.endswith(f"by={json.dumps(forgery)}")
