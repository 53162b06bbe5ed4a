"""Every route, as raw HTTP."""

import gzip
import json
import time
from urllib.parse import urlencode

import inputs
from comparing import MASKS
from inputs import CONFIG, PROBLEM, TIMING, shown, under, variants
from serving import Server, run_command

# fmt: off
ASKED = {"problem": PROBLEM, "gpu": "h100"}
QUESTION = "gpu backend method cache revision triton_version"
OPTIONS = "properties flags constraints"
COMMIT = {"gpu": "a100", "timings": [TIMING]}
JOB = {"kind": "validate", "gpu": "l4", "problems": [PROBLEM], "count": 1}
CLAIM = {"worker": "w1", "gpu": "l4"}
ROW = under("timings.0", "problem problem.m config config.warps runtime_s failure")
ITEM = "problems problems.0 " + under("problems.0", "problem problem.m repeat")
FILE = {"Content-Type": "application/octet-stream"}
UNISSUED = "0" * 32

BODIES = [
    ("POST /v1/configs", ASKED | {"count": 1},
     f"problem count {QUESTION} {OPTIONS} {under('problem', inputs.PROBLEM_FIELDS)}"),
    ("POST /v1/rank", ASKED | {"candidates": [CONFIG]},
     f"problem candidates candidates.0.tile_m {QUESTION} {OPTIONS}"),
    ("POST /v1/estimate", ASKED | {"config": CONFIG},
     f"problem config {QUESTION} {OPTIONS} {under('config', inputs.CONFIG_FIELDS)} "
     f"{under('properties', inputs.PROPERTIES)} {under('constraints', inputs.CONSTRAINTS)}"),
    ("POST /v1/workloads", {"problems": [{"problem": PROBLEM}], "gpu": "h100", "count": 1},
     f"{ITEM} count {QUESTION} {OPTIONS}"),
    ("POST /v1/ranges", ASKED | {"m_max": 2},
     f"problem problem.m problem.n m_min m_max m_values max_loss max_priced {QUESTION}"),
    ("POST /v1/ranges", ASKED | {"m_values": [1]}, "m_values m_values.0"),
    ("POST /v1/sweeps", ASKED | {"axes": {"m": [64]}},
     f"problem problem.m problem.n axes axes.m axes.m.0 {QUESTION}"),
    ("POST /v1/paddings", ASKED, f"problem problem.m {QUESTION}"),
    ("PUT /v1/gpus/varied", inputs.FIGURES, inputs.GPU_FIELDS),
    ("PUT /v1/backends/varied", {"base": "triton"}, f"base kernel_version description {OPTIONS}"),
    ("POST /v1/rollbacks", {"gpu": "b200"}, "gpu backend revision"),
    ("POST /v1/retractions", {"worker": "nobody"}, "source worker import_id"),
    ("POST /v1/leases", CLAIM | {"gpu": "b200"}, "worker gpu backend kernel_version environment"),
    ("POST /v1/jobs", JOB, f"kind gpu backend count precision layout {ITEM}"),
    ("POST /v1/timings", COMMIT,
     f"gpu backend method cache kernel_version environment disturbance timings timings.0 {ROW}"),
    ("POST /v1/timings", COMMIT | {"timings": [TIMING | {"runtime_s": None}]}, "timings.0.failure"),
]
QUERIES = [
    ("GET /v1/configs", PROBLEM | {"gpu": "h100", "count": 1}, None,
     f"count {QUESTION} {inputs.PROBLEM_FIELDS} flags"),
    ("GET /v1/discovery-set", {"gpu": "h100", "count": 1}, None, "gpu backend precision layout"),
    ("GET /v1/timings", {"limit": 1}, None,
     "gpu backend kernel_version method cache source worker import_id job failed order m n k batch "
     "precision layout limit offset"),
    ("GET /v1/calibrations", {"gpu": "b200"}, None, "gpu backend"),
    ("GET /v1/accuracy/l4", {}, None, "backend"),
    ("GET /v1/jobs", {"limit": 1}, None, "gpu limit offset"),
    ("GET /v1/jobs/1", {}, None, "wait"),
    ("POST /v1/shapes", {}, inputs.SHAPES, "precision layout columns key"),
    ("POST /v1/shapes", {"tokens": 1}, inputs.MODEL, "tokens tensor_parallel"),
    ("POST /v1/imports", {"gpu": "h200", "backend": "triton"}, inputs.TABLE,
     "gpu backend precision layout bias unit method cache kernel key names columns tokens "
     "tensor_parallel"),
]
TEXTS = ["", "0", "-1", "2", "2.0", "1.5", "1k", " 2 ", "x", "true", "No", "null", "nan"]
RAW = [b"", b" ", b"null", b"[]", b"2", b'"x"', b"{}", b"{", b"\xff", b"[" * 50_000, b"9" * 5000]
TYPES = [None, "text/plain", "application/x-www-form-urlencoded", "multipart/form-data",
         "Application/JSON; charset=utf-8", "application/octet-stream"]
BARE = [
    "GET /", "GET /docs", "GET /healthz", "GET /readyz", "GET /metrics", "GET /v1/gpus/h100",
    "GET /v1/gpus", "GET /v1/backends", "GET /v1/backends/triton", "GET /v1/fleet",
    "GET /v1/accuracy?backend=generic", "POST /v1/jobs/1/cancel", "DELETE /v1/gpus/none",
    "DELETE /v1/backends/none", f"POST /v1/leases/{UNISSUED}/heartbeat",
    f"POST /v1/leases/{UNISSUED}/result", f"POST /v1/leases/{UNISSUED}/release",
]
# fmt: on


def cases():
    with Server() as server:

        def case(request, body=None, headers=None, label=""):
            name = f"{request} {label or shown(body)} {headers or ''}".strip()
            return name, server.send(request, body, headers)

        for group in (asking, defining, committing, working, refitting, queries, bodies, leases):
            yield from group(server, case)
        yield from server.stored_keys()
        yield from envelopes(case)
        yield from tokens(server, case)


def asking(server, case):
    for number, question in enumerate(inputs.questions(seed=1, count=36)):
        name, answer = case("POST /v1/configs", question | {"count": 2})
        yield name, answer
        if configs := [each["config"] for each in answer.get("body", {}).get("configs", ())]:
            yield case("POST /v1/estimate", question | {"config": configs[0]}, label=f"{number}")
            yield case("POST /v1/rank", question | {"candidates": configs[::-1]}, label=f"{number}")
    for options in inputs.OPTIONS:
        yield case("POST /v1/configs", ASKED | options | {"count": 2})
    for problem in inputs.PROBLEMS:
        yield case("POST /v1/configs", ASKED | {"problem": problem, "count": 1})
    yield case("POST /v1/configs", ASKED | {"count": "1k"})
    yield case("POST /v1/ranges", {"problem": [4096, 4096], "gpu": "h100", "m_max": 48})
    yield case("POST /v1/paddings", ASKED | {"problem": [1024, 50257, 768]})
    yield case("POST /v1/rank", ASKED | {"candidates": [{}] * 10_001})
    yield case("GET /v1/accuracy/h100?backend=inductor")
    for query in (
        "groups=256,256&group_axis=m", "groups=256&groups=256&group_axis=m", "m=512", "m=513",
        "m=", "bias", "M=1", "groups=[256,256]&group_axis=k", "groups=&groups=512&group_axis=k",
        "lda=4,096", "lda=1_024", "lda=1e3", "beta=0.5", "bias=on", "bogus=", "backend=%ff",
    ):  # fmt: skip
        yield case(f"GET /v1/configs?m=512&n=512&k=512&gpu=h100&count=1&{query}")
    for count in ("", "0", "x", "1.5", "12", "12.0", "100001"):
        yield case(f"GET /v1/discovery-set?gpu={'h100' if count else 'none'}&count={count}")
    for text in inputs.LISTS:
        yield case("POST /v1/shapes", text.encode(), FILE)
    yield case("POST /v1/shapes", gzip.compress(inputs.SHAPES.encode()), label="gzipped")


def defining(server, case):
    for path, body in (
        ("gpus", {"like": "h100", "sms": 66}),
        ("backends", {"base": "triton", "constraints": {"warps": 4}, "flags": 8}),
    ):
        for name in ("Mine", "mine", "h100", "triton", "a%20b", "-x", "n" * 65, "4090", "a%2Fb"):
            if (path, name) not in (("gpus", "triton"), ("backends", "h100")):
                yield case(f"PUT /v1/{path}/{name}", body)
            yield case(f"GET /v1/{path}/{name}")
        for name in ("4090", "4090", "triton"):
            yield case(f"DELETE /v1/{path}/{name}")
    yield case("POST /v1/configs", ASKED | {"gpu": "mine", "backend": "MINE", "count": 2})
    knobs = TIMING | {"config": inputs.SPELLED | {"EVEN_K": True, "UNROLL": 2}}
    yield case("POST /v1/timings", {"gpu": "mine", "backend": "mine", "timings": [knobs]})
    yield case("PUT /v1/backends/mine", {"base": "cutlass"})
    yield case("PUT /v1/backends/mine", {"base": "triton", "constraints": {"stages": 3}})
    yield case("POST /v1/configs", ASKED | {"gpu": "mine", "backend": "mine", "count": 2})
    yield case("PUT /v1/gpus/mine", {"like": "h100", "sms": 60})
    yield case("DELETE /v1/gpus/mine")
    yield case("DELETE /v1/backends/mine")


def committing(server, case):
    rows = [TIMING, TIMING | {"config": None}, *(TIMING | {"problem": p} for p in inputs.PROBLEMS)]
    rows += [{"problem": PROBLEM, "config": CONFIG | {"stages": 4}, "failure": "wrong result: 3"}]
    for row in rows:
        yield case("POST /v1/timings", COMMIT | {"timings": [row]}, label=shown(row))
    for key, body in (("k", COMMIT), ("k", COMMIT), ("k", COMMIT | {"cache": "warm"})):
        yield case("POST /v1/timings", body, {"Idempotency-Key": key})
    for key in ("", "k" * 256):
        yield case("POST /v1/timings", COMMIT, {"Idempotency-Key": key})
    yield case("POST /v1/timings", COMMIT | {"timings": [0] * 100_001})
    candidates = [CONFIG, CONFIG | {"stages": 4}]
    yield case("POST /v1/rank", ASKED | {"gpu": "a100", "candidates": candidates})
    yield case("POST /v1/configs", ASKED | {"gpu": "a100", "count": 2, "flags": 16})
    for text in (inputs.TABLE, *inputs.LISTS):
        yield case("POST /v1/imports?gpu=h200&backend=triton&precision=bf16", text.encode(), FILE)
    yield case("POST /v1/imports?gpu=h200", inputs.TABLE.encode(), {"Content-Type": "text/plain"})
    yield case("GET /v1/timings")


def _claim(server, gpu="l4"):
    """A lease's path, and a result for it."""
    lease = server.send("POST /v1/leases", CLAIM | {"gpu": gpu})["body"]
    timings = [entry | {"runtime_s": 2e-5} for entry in lease["entries"]]
    return f"POST /v1/leases/{lease['lease']}", {"timings": timings}


def working(server, case):
    yield case("POST /v1/jobs", JOB | {"count": 2})
    yield case("POST /v1/jobs", JOB | {"count": 2})
    name, claimed = case("POST /v1/leases", CLAIM | {"environment": {"triton": 3.6}})
    yield name, claimed
    lease = f"POST /v1/leases/{claimed['body']['lease']}"
    yield "heartbeat", server.send(f"{lease}/heartbeat")
    yield "heartbeat with a query", server.send(f"{lease}/heartbeat?x=1")
    yield "heartbeat with a body", server.send(f"{lease}/heartbeat", b"{")
    yield case("GET /v1/fleet")
    yield "release without a body", server.send(f"{lease}/release")
    yield "heartbeat after a release", server.send(f"{lease}/heartbeat")
    lease, result = _claim(server)
    stray = {"timings": [TIMING | {"problem": [64, 64, 64]}]}
    for label, body in (("stray", stray), ("whole", result), ("again", result), ("other", stray)):
        yield f"result, {label}", server.send(f"{lease}/result", body)
    yield case("POST /v1/leases", CLAIM)
    discovery = {"kind": "discover", "gpu": "3090", "count": 4}
    for more in ({}, {"precision": "fp16", "layout": "tt"}, {"problems": [PROBLEM]}, {"layout": 0}):
        yield case("POST /v1/jobs", discovery | more)
    for job in ("1", "2", "002", "999", "0", "-1", "x", "1.0", "9" * 20):
        yield case(f"GET /v1/jobs/{job}")
        yield case(f"POST /v1/jobs/{job}/cancel")
    for action in ("heartbeat", "result", "release"):
        yield case(f"POST /v1/leases/x/{action}", {"bogus": 1})
    yield case("GET /v1/jobs")
    yield case("GET /v1/fleet")


def refitting(server, case):
    """What a fit gives depends on the processor, so only its effects are kept."""
    subject = {"gpu": "h100", "backend": "learner"}

    def ask(label, **more):
        answer = server.send("POST /v1/configs", subject | {"problem": [768, 2048, 768]} | more)
        if body := answer.get("body"):
            answer = {"revision": body["revision"], "basis": body["configs"][0]["basis"]}
        return f"ranking {label}", answer

    def history():
        request = "GET /v1/calibrations?gpu=h100&backend=learner"
        while (answer := server.send(request))["body"]["refitting"]:
            time.sleep(0.3)
        for report in answer["body"]["refits"]:
            report["scores"] = sorted(report["scores"])
        return request, answer

    server.send("PUT /v1/backends/learner", {"base": "triton"})
    yield case("POST /v1/timings", subject | {"timings": list(inputs.slow_timings())}, label="slow")
    name, before = ask("before a refit")
    yield name, before
    yield case("POST /v1/calibrations?wait=", subject)
    report = history()[1]["body"]["refits"][0]
    if report["promoted"]:
        MASKS[report["revision"]] = "<refit>"
    yield "refit", report
    yield ask("after a refit")
    yield ask("pinned to the shipped revision", revision=before["revision"])
    yield case("POST /v1/rollbacks", subject)
    yield ask("after a rollback")
    yield ask("pinned to the refit", revision=report["revision"])
    yield case("POST /v1/rollbacks", subject | {"revision": report["revision"]}, label="forward")
    yield history()
    stored = server.send("GET /v1/timings?backend=learner&limit=1")["body"]["timings"][0]
    yield case("POST /v1/retractions", {"import_id": stored["import_id"]}, label="slow")
    yield history()
    yield ask("after a retraction")
    # An accepted request starts a process, so each of these has an unknown GPU or backend.
    for wait in ("true", "1", "YES", "0", "x", "2"):
        yield case(f"POST /v1/calibrations?wait={wait}", {"gpu": "none"})
    for label, body in variants({"gpu": "h100", "backend": "none"}, "gpu"):
        yield case("POST /v1/calibrations", body, label=label)
    for backend in inputs.WRONG[1:]:
        yield case("POST /v1/calibrations", {"gpu": "h100", "backend": backend})


def queries(server, case):
    for route, query, text, fields in QUERIES:
        for label, varied in variants(query, fields, TEXTS):
            answer = server.send(f"{route}?{urlencode(varied)}", text and text.encode(), FILE)
            yield f"{route} ?{label}", answer
        first = fields.split()[0]
        twice = f"{urlencode(query)}&{first}=1&{first}=2"
        yield case(f"{route}?{twice}", text and text.encode(), FILE)


def bodies(server, case):
    for route, body, fields in BODIES:
        for label, varied in variants(body, fields):
            name, answer = case(route, varied, label=label)
            # Without what counts up, or one difference would show in every later case.
            if route == "POST /v1/timings" and answer.get("body", {}).get("accepted"):
                answer["stored"] = _newest(server)
            elif route == "POST /v1/jobs" and "body" in answer:
                answer["body"]["id"] = type(answer["body"]["id"]).__name__
            yield name, answer


def _newest(server):
    return server.send("GET /v1/timings?order=newest&limit=1")["body"]["timings"][0] | {"id": 0}


def leases(server, case):
    """Each request gets a lease of its own, unless the last one was refused."""
    result = {"timings": [], "skipped": [{"problem": PROBLEM, "reason": "no memory"}]}
    skipped = "skipped skipped.0 " + under("skipped.0", "problem problem.m reason")
    for action, body, fields in (
        ("result", result, f"timings {skipped} method cache environment disturbance gpu"),
        ("release", {}, "reason crashed"),
    ):
        lease = None
        for label, varied in [*variants(body, fields), *((shown(raw), raw) for raw in RAW)]:
            if not lease:
                job = server.send("POST /v1/jobs", JOB | {"gpu": "l40s"})["body"]["id"]
                lease, _ = _claim(server, "l40s")
            answer = server.send(f"{lease}/{action}", varied)
            if answer["status"] == 200:
                after = server.send(f"POST /v1/jobs/{job}/cancel")["body"]
                answer["job"], lease = {name: after[name] for name in ("state", "skipped")}, None
            yield f"{action} of a lease {label}", answer
        server.send(f"POST /v1/jobs/{job}/cancel")


def _routes():
    return {route: body for route, body, _ in BODIES} | {"POST /v1/calibrations": {"gpu": "none"}}


def envelopes(case):
    for route, body in _routes().items():
        # A write must fail anyway, so that it changes nothing.
        body = body if "problem" in body else body | {"bogus": 1}
        for raw in RAW:
            yield case(route, raw)
        for kind in TYPES:
            yield case(route, body, {"Content-Type": kind}, "sent as")
        for encoding in ("utf-8-sig", "utf-16"):
            yield case(route, json.dumps(body).encode(encoding), label=encoding)
        yield case(f"{route}?gpu=h100", body, label="with a query")
        yield case(route, None, {"Content-Length": str(33 * 2**20)})
    for request in BARE:
        if request != "GET /v1/fleet":
            yield case(request)
        yield case(request + ("&" if "?" in request else "?") + "bogus=1")
    for request in ("GET /v1/rank", "PATCH /v1/gpus/h100", "GET /v1/none", "GET /v1/gpus/"):
        yield case(request)
    yield case("HEAD /v1/gpus/h100")
    yield case("OPTIONS /v1/configs")
    yield case("GET /v1/accuracy/none")
    for name, value in (("Host", "a.test"), ("Origin", "null"), ("Sec-Fetch-Site", "cross-site")):
        yield case("GET /v1/backends/triton", None, {name: value})


def tokens(server, case):
    def token(*words):
        return run_command("token", *words, "--database", server.database)[1].strip()

    scopes = ("read", "write", "worker", "admin")
    sent = {scope: f"Bearer {token('create', scope, '--scope', scope)}" for scope in scopes}
    sent["revoked"] = f"Bearer {token('create', 'old', '--scope', 'admin')}"
    token("revoke", "old")
    sent |= {"none": None, "cut": sent["read"][:-1], "basic": "Basic eDp5"}
    sent["lower case"] = sent["read"].replace("Bearer", "bearer ")
    for _ in range(200):
        # A server takes up to a second to learn of tokens, and of a revocation.
        if server.send("GET /v1/fleet", None, {"Authorization": sent["revoked"]})["status"] == 401:
            break
        time.sleep(0.1)
    routes = dict.fromkeys([*_routes(), *(route for route, *_ in QUERIES), *BARE])
    for route in routes:
        refused = route + ("&" if "?" in route else "?") + "bogus=1"
        answers = {who: server.send(refused, None, {"Authorization": v}) for who, v in sent.items()}
        yield f"{route} with each token", {who: each["status"] for who, each in answers.items()}
    for who, value in sent.items():
        yield f"commit as {who}", server.send("POST /v1/timings", COMMIT, {"Authorization": value})
    request, headers = "GET /v1/timings?source=token:write", {"Authorization": sent["read"]}
    yield request, server.send(request, None, headers)["body"]["total"]
