"""Tokens, scopes, and what a server without tokens takes from web pages."""

import asyncio
import json
import os
import re
import shlex
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import httpx
import pytest
from fastapi.routing import iter_route_contexts
from hypothesis import given
from hypothesis import strategies as st

import gemmwise
from gemmwise.cli import main
from gemmwise.engine import shared_read
from gemmwise.engine.stored import StoreEngine
from gemmwise.engine.tokens import PREFIX
from gemmwise.server import create_app
from gemmwise.server.errors import Refusal
from gemmwise.server.loopback import LoopbackGuard
from gemmwise.server.rules import RULES
from gemmwise.store.tokens import Tokens
from gemmwise.types.errors import AccessError, InputError, UnavailableError

COMMIT = {
    "gpu": "h100",
    "timings": [{"problem": {"m": 512, "n": 512, "k": 512}, "config": None, "runtime_s": 1e-5}],
}
QUESTIONS = {
    "timed-configs",
    "configs",
    "nvfuser",
    "rank",
    "estimate",
    "workloads",
    "ranges",
    "sweeps",
    "paddings",
    "shapes",
    "plans",
    "moe",
}


@pytest.fixture
def keyring(database):
    """Apart from the server's, as that of `gemmwise token` is."""
    with StoreEngine(database) as engine:
        yield engine.tokens


@pytest.fixture
def token_command(database, capsys, monkeypatch):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["gemmwise", "token", *words, "--database", database])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


def wait_for_status(http, status, headers=None):
    deadline = time.monotonic() + 60
    while (response := http.get("/v1/backends", headers=headers)).status_code != status:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return response


def scopes_that_may(method, route):
    """The manual's table, stated apart from the server's."""
    resource = route.replace("/moe/jobs", "/jobs").removeprefix("/v1").split("/")[1]
    if resource == "leases":
        return {"worker", "admin"}
    if resource in ("rollbacks", "retractions"):
        return {"admin"}
    return {"write", "admin"} | ({"read"} if method == "get" or resource in QUESTIONS else set())


def test_every_route_has_a_rule_and_one_without_cannot_be_reached():
    async def status_of(path):
        transport = httpx.ASGITransport(app)
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:
            return (await http.get(path)).status_code

    with StoreEngine(":memory:") as engine:
        app = create_app(engine)
        routes = {
            (method, route.path if route.methods else f"{route.path}/{{path:path}}")
            for route in iter_route_contexts(app.routes)
            for method in route.methods or ["GET"]
            if method != "HEAD"
        }
        assert routes | {("GET", "/static/{path:path}")} == RULES.keys()
        app.get("/v1/forgotten")(lambda: "secret")
        assert asyncio.run(status_of("/v1/forgotten")) == 404


def test_each_scope_opens_its_routes_and_no_others(http, keyring):
    secrets = {s: keyring.create(s, [s])[1] for s in ("read", "write", "worker", "admin")}
    wait_for_status(http, 200, bearer(secrets["read"]))
    for path in ("/", "/docs", "/openapi.json", "/healthz", "/readyz"):
        assert http.get(path, follow_redirects=True).status_code == 200
    document = http.get("/openapi.json").json()
    assert document["components"]["securitySchemes"]["token"]["scheme"] == "bearer"
    for route in document["paths"].keys() - {"/healthz", "/readyz"}:
        path = re.sub("{.*}", "1", route)
        for method, described in document["paths"][route].items():
            [security] = described["security"]
            assert {"401", "403"} <= described["responses"].keys()
            assert http.request(method, path).status_code == 401
            for scope, secret in secrets.items():
                response = http.request(method, path, headers=bearer(secret))
                if scope in scopes_that_may(method, route):
                    assert response.status_code not in (401, 403), (scope, method, route)
                else:
                    assert response.status_code == 403, (scope, method, route)
                    assert f"--scope {security['token'][0]}" in response.json()["detail"]
    assert http.head("/v1/configs").status_code == 401
    identity = http.get("/v1/whoami", headers=bearer(secrets["write"])).json()
    assert identity == {"name": "token:write", "scopes": ["read", "write"]}


@pytest.mark.both_databases
def test_a_token_from_its_making_to_its_revocation(http, url, token_command):
    assert http.post("/v1/timings", json=COMMIT).status_code == 200
    code, printed, _ = token_command("create", "CI", "--scope", "write,worker")
    assert code == 0
    assert re.fullmatch(f"{PREFIX}[0-9a-f]{{64}}\n", printed)
    mine = bearer(printed.strip()) | {"Host": "gemmwise.example", "Origin": "https://wiki.example"}
    assert http.post("/v1/timings", json=COMMIT, headers=mine).status_code == 200
    with gemmwise.Client(url, token=printed) as client:
        sources = [timing.source for timing in client.timings("h100").timings]
    assert sources == ["address:127.0.0.1", "token:ci"]
    with gemmwise.Client(url) as client, pytest.raises(AccessError, match="GEMMWISE_TOKEN"):
        client.gpus()

    assert "No live token is left" in token_command("revoke", "ci")[1]
    refusal = wait_for_status(http, 401, mine)
    assert "ci was revoked" in refusal.json()["detail"]
    assert refusal.headers["content-type"] == "application/problem+json"
    assert refusal.headers["www-authenticate"] == 'Bearer realm="gemmwise", error="invalid_token"'
    assert http.get("/v1/gpus").status_code == 401
    [listed] = json.loads(token_command("list", "--json")[1])["tokens"]
    assert (listed["name"], listed["scopes"]) == ("ci", ["write", "worker"])
    assert listed["created_at"] < listed["revoked_at"]
    assert json.loads(token_command("revoke", "ci", "--json")[1]) == listed


@pytest.mark.sqlite
def test_no_secret_is_stored_or_shown_again_and_bad_input_is_named(token_command, tmp_path):
    secret = json.loads(token_command("create", "ci", "--scope", "read", "--json")[1])["secret"]
    random = secret.removeprefix(PREFIX)
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert random.encode() not in stored
    assert bytes.fromhex(random) not in stored
    assert token_command("list")[1].splitlines()[1].split()[:2] == ["ci", "read"]
    for words, said in (
        (("create", "Ci", "--scope", "read"), "ci is taken"),
        (("create", "a b", "--scope", "read"), "name: got 'a b'"),
        (("create", "new", "--scope", "root"), "one of read, write, worker, admin"),
        (("revoke", "cj"), "the nearest are ci"),
        (("revoke", secret), "got a secret"),
    ):
        code, printed, errors = token_command(*words)
        assert (code, printed) == (2, "")
        assert said in errors
        assert random[-8:] not in errors


def test_the_first_token_closes_a_running_server_before_any_body_is_read(http, keyring):
    assert http.get("/v1/gpus", headers=bearer(PREFIX + "0" * 64)).status_code == 200
    secret = keyring.create("reader", ["read"])[1]
    wait_for_status(http, 401)
    head = "POST /v1/timings HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000\r\n"
    for credentials, status in (
        ("Basic eDp5", 401),
        ("Bearer \xff", 401),
        (f"bearer {secret}", 403),
    ):
        with socket.create_connection((http.base_url.host, http.base_url.port), 60) as stream:
            stream.sendall(f"{head}Authorization: {credentials}\r\n\r\n".encode("latin-1"))
            assert stream.recv(100).startswith(b"HTTP/1.1 %d" % status)


def test_tokens_cost_a_bounded_number_of_reads(monkeypatch):
    reads, stamp = [], Tokens.stamp
    monkeypatch.setattr(Tokens, "stamp", lambda self: reads.append(1) or stamp(self))

    async def answers(secrets):
        reads.clear()
        responses = (http.get("/v1/backends", headers=bearer(each)) for each in secrets)
        return {response.status_code for response in await asyncio.gather(*responses)}, len(reads)

    async def check():
        assert await answers([secret] * 20) == ({200}, 0)
        assert await answers(["wrong"] * 20) == ({401}, 0)
        unknown = [f"{PREFIX}{number:064x}" for number in range(50)]
        assert await answers(unknown) == ({401}, 1)
        assert await answers(unknown) == ({401}, 0)

        def fail(_):
            raise UnavailableError("the database is down")

        # A worker gives up on 401, so a token that cannot be checked must not get it.
        monkeypatch.setattr(Tokens, "stamp", fail)
        assert await answers([PREFIX + "f" * 64] * 2) == ({503}, 0)
        assert await answers([secret]) == ({200}, 0)

    with StoreEngine(":memory:") as engine:
        secret = engine.tokens.create("reader", ["read"])[1]
        http = httpx.AsyncClient(
            transport=httpx.ASGITransport(create_app(engine)), base_url="http://localhost"
        )
        asyncio.run(check())


def test_shared_reads_keep_their_distance_and_are_never_stale():
    async def check():
        read = shared_read.SharedRead(time.monotonic)
        started = time.monotonic()
        for place in range(3):
            asked = time.monotonic()
            assert await read() >= max(asked, started + 0.99 * place * shared_read.MIN_GAP_S)

    asyncio.run(check())


def test_a_shared_read_serves_just_those_that_waited_for_it():
    async def check():
        begun, may_end = threading.Event(), threading.Event()

        def echo(*asked):
            begun.set()
            may_end.wait()
            return asked

        read = shared_read.SharedRead(echo, gap_s=0)
        first = asyncio.gather(read("a"), read("b"))
        await asyncio.to_thread(begun.wait)
        later = asyncio.gather(read("c"), read("d"))
        await asyncio.sleep(0)
        may_end.set()
        return await first + await later

    assert asyncio.run(check()) == [("a", "b")] * 2 + [("c", "d")] * 2


def test_a_stuck_shared_read_gives_up_its_turn():
    begun, may_end = threading.Event(), threading.Event()

    def echo(asked):
        if asked == "stuck":
            begun.set()
            may_end.wait()
        return asked

    async def check():
        begun.clear()
        may_end.clear()
        stuck = asyncio.create_task(read("stuck"))
        await asyncio.to_thread(begun.wait)
        try:
            assert await read("later") == "later"
        finally:
            may_end.set()
        assert await stuck == "stuck"

    read = shared_read.SharedRead(echo, gap_s=0, turn_s=0.01)
    for _ in range(2):  # An engine may outlive its event loop.
        asyncio.run(check())


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Host": "LocalHost:9001"},
        {"Host": "[::1]:9001"},
        {"Host": "localhost:9", "Origin": "http://localhost:9", "Sec-Fetch-Site": "same-origin"},
    ],
)
def test_programs_tunnels_and_its_own_pages_need_no_token(empty_http, headers):
    assert empty_http.get("/v1/gpus", headers=headers).status_code == 200
    assert empty_http.post("/v1/jobs/1/cancel", headers=headers).json()["field"] == "id"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("Host", "rebound.example:8000"),
        ("Host", "127.0.0.1.rebound.example"),
        ("Host", "localhost.rebound.example"),
        ("Origin", "https://other.example"),
        ("Origin", "http://127.0.0.1:1"),
        ("Origin", "null"),
        ("Sec-Fetch-Site", "cross-site"),
        ("Sec-Fetch-Site", "same-site"),
    ],
)
def test_a_foreign_page_can_neither_write_nor_read(empty_http, name, value):
    for response in (
        empty_http.post("/v1/timings", content=json.dumps(COMMIT), headers={name: value}),
        empty_http.post("/v1/jobs/1/cancel", headers={name: value}),
        empty_http.get("/v1/timings", headers={name: value}),
    ):
        assert (response.status_code, response.json()["detail"].split(":")[0]) == (403, name)
    assert empty_http.get("/v1/timings").json()["total"] == 0


def test_a_link_from_another_site_works_but_its_form_does_not(empty_http):
    headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert empty_http.get("/v1/gpus", headers=headers).status_code == 200
    assert empty_http.post("/v1/jobs/1/cancel", headers=headers).status_code == 403


def test_a_proxy_may_keep_or_replace_the_host():
    guard = LoopbackGuard(["Proxy.example"])
    guard.check("POST", {b"host": b"proxy.example:8443", b"origin": b"https://proxy.example:8443"})
    guard.check("POST", {b"host": b"127.0.0.1:8000", b"origin": b"https://proxy.example"})
    with pytest.raises(Refusal):
        guard.check("POST", {b"host": b"proxy.example", b"origin": b"https://proxy.example:9"})
    with pytest.raises(InputError, match="no scheme"):
        LoopbackGuard(["https://proxy.example"])


@given(st.sampled_from([b"localhost", b"127.0.0.1", b"[::1]", b""]), st.binary(max_size=8))
def test_no_other_name_passes_for_loopback(start, rest):
    with pytest.raises(Refusal):
        LoopbackGuard([]).check("GET", {b"host": start + rest + b".example"})


@pytest.mark.postgresql
def test_listening_beyond_loopback_needs_a_live_token_and_says_how_to_make_it(
    database, keyring, run_gemmwise
):
    keyring.revoke(keyring.create("admin", ["admin"])[0].name)
    url = httpx.URL(database)
    password = url.password or "hunter2"
    given = str(url.copy_with(username=url.username, password=password))
    serve = ["serve", "--host", "0.0.0.0", "--port", "0", "--database", given]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    refused = run_gemmwise(*serve, PATH=path)
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert password not in refused.stderr
    program, *words = shlex.split(
        refused.stderr.partition("put back: ")[2].replace("***", password)
    )
    assert (program, *words[:3]) == ("gemmwise", "token", "create", "admin-2")
    secret = run_gemmwise(*words).stdout.strip()

    command = [sys.executable, "-m", "gemmwise", *serve]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = re.search(r"serving at http://0.0.0.0:(\d+)", server.stderr.readline())[1]
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120) as http:
                assert http.get("/v1/gpus").status_code == 401
                assert http.get("/v1/gpus", headers=bearer(secret)).status_code == 200
        finally:
            server.kill()
        assert password not in server.stderr.read()
