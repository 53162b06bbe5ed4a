import gzip
import json
import socket

import pytest

import gemmwise
from gemmwise.requests.catalog import PutGpuRequest
from gemmwise.requests.files import ImportFileRequest
from gemmwise.requests.timings import MAX_TIMINGS
from gemmwise.server import limits

PROBLEM = {"m": 512, "n": 512, "k": 512}
BEST = gemmwise.rank(PROBLEM, "h100").configs[0]
CONFIG = BEST.config.to_dict()
ROW = {"problem": PROBLEM, "config": CONFIG, "runtime_s": BEST.runtime_s}
QUESTION = {"problem": PROBLEM, "gpu": "h100", "backend": "triton", "method": "profiler"}
BODIES = {
    "/v1/configs": QUESTION | {"count": 1, "revision": None, "cache": None},
    "/v1/rank": QUESTION | {"candidates": [CONFIG]},
    "/v1/estimate": QUESTION | {"config": CONFIG | {"knobs": None}},
    "/v1/timings": {
        "gpu": "h100",
        "backend": "triton",
        "kernel_version": None,
        "environment": {"torch": "2"},
        "timings": [ROW | {"failure": None}],
    },
    "/v1/calibrations": {"gpu": "unknown", "backend": "triton"},
    "/v1/rollbacks": {"gpu": "h100", "backend": "triton", "revision": "shipped"},
    "/v1/workloads": {"gpu": "h100", "count": 1, "problems": [{"problem": PROBLEM, "repeat": 2}]},
    "/v1/ranges": QUESTION | {"m_min": 1, "m_max": 2, "max_loss": 0.1, "max_priced": None},
}
ANY_METHOD = [
    *(("POST", path, body) for path, body in BODIES.items()),
    ("POST", "/v1/ranges", {"gpu": "h100", "problem": [64, 64], "m_values": [8]}),
    ("PUT", "/v1/backends/b", {"base": "triton", "kernel_version": "2", "description": "d"}),
    ("PUT", "/v1/gpus/g", dict.fromkeys([*PutGpuRequest.fields()][1:]) | {"like": "h100"}),
]
ODD_VALUES = [
    *(None, True, -1, 0.5, 10**400, float("nan"), float("inf"), "", "\ud800", "\0", "x" * 5000),
    *([], [[1]], [1, 2, 3], {}, {"\ud800": 1}),
]


def assert_refused(response, field, status=422):
    document = response.json()
    assert (response.status_code, document["status"]) == (status, status), document
    assert response.headers["content-type"] == "application/problem+json"
    assert document["field"] == field
    assert document["detail"].startswith(f"{field}: ")
    assert len(document["detail"]) < 500


@pytest.mark.parametrize(
    ("change", "field"),
    [
        *(({"m": m}, "m") for m in ("0", "-4", "1.5", "2147483648", "9" * 5000, "nan", "x", "")),
        (dict.fromkeys("mnk", 2**31 - 1), "problem"),
        ({"gpu": "h101"}, "gpu"),
        ({"gpu": ""}, "gpu"),
        ({"precision": "bf17"}, "precision"),
        ({"precision": "fp8", "gpu": "a100"}, "precision"),
        ({"count": 0}, "count"),
        ({"backend": "tritn"}, "backend"),
        ({"revision": "none"}, "revision"),
        ({"bias": "maybe"}, "bias"),
        ({"precison": "fp16"}, "query"),
        ({"m": [1, 2]}, "query"),
    ],
)
def test_a_bad_query_names_its_field(empty_http, change, field):
    query = PROBLEM | {"gpu": "h100"} | change
    assert_refused(empty_http.get("/v1/configs", params=query), field)


@pytest.mark.parametrize("path", [*BODIES, "/v1/imports"])
@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"null", b'{"\xff": 1}', b"[" * 100_000, b"9" * 10_000, b'{"gpus": 1}'],
    ids=lambda body: repr(body[:12]),
)
def test_a_malformed_body_is_refused(empty_http, path, body):
    assert_refused(empty_http.post(path, content=body), "body")


def with_each_value_replaced(document, odd):
    if isinstance(document, dict | list):
        for key in document if isinstance(document, dict) else range(len(document)):
            for value in (odd, *with_each_value_replaced(document[key], odd)):
                copy = document.copy()
                copy[key] = value
                yield copy


@pytest.mark.parametrize(("method", "path", "sound"), ANY_METHOD, ids=[a[1] for a in ANY_METHOD])
def test_no_odd_value_anywhere_in_a_body_is_a_server_error(http, method, path, sound):
    for odd in ODD_VALUES:
        for body in with_each_value_replaced(sound, odd):
            response = http.request(method, path, content=json.dumps(body))
            assert response.status_code in (200, 201, 409, 422), body


def test_no_odd_value_in_any_query_is_a_server_error(empty_http):
    needed = PROBLEM | {"gpu": "h100", "count": 1}
    for path, methods in empty_http.get("/openapi.json").json()["paths"].items():
        parameters = methods.get("get", {}).get("parameters", [])
        names = [each["name"] for each in parameters if each["in"] == "query"]
        place = {p["name"]: p["schema"]["examples"][0] for p in parameters if p["in"] == "path"}
        sound = {name: value for name, value in needed.items() if name in names}
        for name in names:
            for odd in ("", "-1", "nan", "1e400", "9" * 30, "\0", "\N{SUPERSCRIPT TWO}", "[,]"):
                response = empty_http.get(path.format(**place), params=sound | {name: odd})
                # A sound `wait` leads on to the job, and this store has none.
                has_no_job = response.status_code == 404 and response.json()["field"] == "id"
                assert has_no_job or response.status_code in (200, 422), (path, name, odd)


@pytest.mark.parametrize(
    ("row", "field"),
    [
        (ROW | {"runtime_s": float("nan")}, "timings[1].runtime_s"),
        (ROW | {"runtime_s": -1}, "timings[1].runtime_s"),
        (ROW | {"runtime_s": BEST.runtime_s * 1000}, "timings[1].runtime_s"),
        (ROW | {"runtime_s": BEST.runtime_s / 1000}, "timings[1].runtime_s"),
        (ROW | {"config": CONFIG | {"stages": 50}}, "timings[1].config"),
        (ROW | {"config": CONFIG | {"warps": 0}}, "timings[1].config.warps"),
        (ROW | {"problem": PROBLEM | {"k": 0}}, "timings[1].problem.k"),
        (ROW | {"runtime_ms": 1}, "timings[1]"),
        ({"problem": PROBLEM, "runtime_s": BEST.runtime_s}, "timings[1].config"),
    ],
)
def test_one_bad_timing_is_located_and_nothing_is_stored(empty_http, row, field):
    body = json.dumps({"gpu": "h100", "timings": [ROW, row]})
    assert_refused(empty_http.post("/v1/timings", content=body), field)
    assert empty_http.get("/v1/timings").json() == {"total": 0, "timings": []}


def test_a_form_cannot_write(empty_http):
    body, headers = json.dumps(BODIES["/v1/timings"]), {"Content-Type": "text/plain"}
    assert_refused(empty_http.post("/v1/timings", content=body, headers=headers), "Content-Type")


def test_limits_are_enforced(empty_http, monkeypatch):
    many = {"gpu": "h100", "timings": [0] * (MAX_TIMINGS + 1)}
    assert_refused(empty_http.post("/v1/timings", json=many), "timings", 413)
    undeclared = iter([b" " * limits.MAX_QUESTION_BYTES, b"{}"])
    assert_refused(empty_http.post("/v1/configs", content=undeclared), "body", 413)
    monkeypatch.setattr(ImportFileRequest, "max_bytes", limits.MIB)
    packed = gzip.compress(bytes(limits.MIB + 1), compresslevel=1)
    assert_refused(empty_http.post("/v1/imports", content=packed), "body", 413)


def test_a_body_declared_too_large_is_refused_before_it_is_sent(empty_http):
    with socket.create_connection((empty_http.base_url.host, empty_http.base_url.port)) as stream:
        stream.sendall(b"POST /v1/timings HTTP/1.1\r\nHost: localhost\r\n")
        stream.sendall(b"Content-Length: 999999999\r\n\r\n")
        assert stream.recv(100).startswith(b"HTTP/1.1 413")


def test_an_unknown_route_is_a_problem_document(empty_http):
    for response, status in ((empty_http.get("/v1/x"), 404), (empty_http.put("/v1/gpus"), 405)):
        assert (response.status_code, response.json()["status"]) == (status, status)
