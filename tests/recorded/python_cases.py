"""Every exported function and dataclass, and every method of the client."""

import dataclasses
import inspect
import logging
import re
import socket
from pathlib import Path
from types import MappingProxyType, SimpleNamespace

import inputs
import numpy as np
from inputs import CONFIG, PROBLEM, shown, variants
from serving import Server, run_command

import gemmwise

# fmt: off
ASKED = {"problem": PROBLEM, "gpu": "h100"}
LISTED = {"problems": [PROBLEM], "gpu": "h100", "count": 1}
QUESTION = "gpu backend method cache"
WRONG = [None, True, 0, 2.0, "", "2", [], {"x": 1}]
SHARED = [
    ("rank", ASKED | {"count": 1},
     f"problem problem.m count candidates {QUESTION} properties flags constraints"),
    ("estimate", ASKED | {"config": CONFIG},
     f"problem config config.tile_m {QUESTION} properties constraints"),
    ("rank_workload", LISTED, f"problems problems.0.m problems.0.repeat count {QUESTION} flags"),
    ("pin_table", LISTED, f"problems count {QUESTION}"),
    ("cover_range", ASKED | {"m_max": 2},
     f"problem problem.n m_min m_max m_values max_loss max_priced {QUESTION}"),
    ("sweep", ASKED | {"axes": {"m": [64]}}, f"problem problem.m axes {QUESTION}"),
    ("find_paddings", ASKED, f"problem {QUESTION}"),
    ("discovery_set", {"gpu": "h100", "count": 1}, "gpu backend precision layout"),
    ("accuracy", {"gpu": "l4", "backend": "generic"}, "gpu"),
    ("list_accuracy", {"backend": "generic"}, ""),
    ("read_shapes", {"content": inputs.SHAPES}, "content precision layout columns key"),
    ("read_shapes", {"content": inputs.MODEL, "tokens": [1]}, "tokens tensor_parallel"),
]
LOCAL = [
    ("Problem", PROBLEM, inputs.PROBLEM_FIELDS), ("Config", CONFIG, inputs.CONFIG_FIELDS),
    ("Conditions", {"gpu": "h100"}, f"{QUESTION} kernel_version environment disturbance"),
    ("Timing", inputs.TIMING, "problem config runtime_s failure"),
    ("custom_gpu", inputs.FIGURES | {"name": "mine"}, f"name {inputs.GPU_FIELDS}"),
    ("Callbacks", {}, "is_valid"), ("rank", ASKED | {"count": 1}, "callbacks"),
]
SERVED = [
    ("rank", ASKED | {"count": 1}, "revision triton_version"),
    ("timings", {"limit": 1}, "gpu backend limit offset m failed precision"),
    ("calibrations", {"gpu": "b200"}, "gpu backend"), ("jobs", {"limit": 1}, "gpu limit offset"),
    ("job", {"job_id": 1}, "job_id wait"), ("cancel", {"job_id": 1}, "job_id"),
    ("gpu", {"name": "h100"}, "name"), ("backend", {"name": "triton"}, "name"),
    ("delete_gpu", {"name": "none"}, "name"), ("delete_backend", {"name": "none"}, "name"),
    ("roll_back", {"gpu": "b200"}, "gpu revision backend"),
    ("calibrate", {"gpu": "h100", "backend": "none"}, "gpu"),
    ("retract", {"worker": "nobody"}, "source worker import_id"),
    ("put_backend", {"name": "varied"},
     "base kernel_version description properties flags constraints"),
    ("import_file", {"path": "table.csv", "gpu": "h200", "backend": "triton"},
     "gpu backend precision layout bias unit method cache kernel key names columns tokens "
     "tensor_parallel"),
    ("validate", LISTED, "problems gpu backend count"),
    ("discover", LISTED, "problems backend precision layout"),
]
# fmt: on


def outcome(function, *arguments, **keywords):
    try:
        return function(*arguments, **keywords)
    except Exception as error:
        field = getattr(error, "field", None)
        return {"error": type(error).__name__, "field": field, "wording": str(error)}


def cases():
    logging.disable(logging.WARNING)
    yield from signatures()
    with Server() as server, gemmwise.Client(server.url) as client:
        for label, name, arguments in shared_calls():
            for prefix, owner in (("", gemmwise), ("client.", client)):
                yield f"{prefix}{name} {label}", outcome(getattr(owner, name), **arguments())
        yield from local()
        yield from served(client)
        yield from server.stored_keys()
        yield from connecting(server)


def signatures():
    named = {name: getattr(gemmwise, name) for name in gemmwise.__all__}
    methods = inspect.getmembers(gemmwise.Client, inspect.isfunction)
    named |= {f"Client.{name}": method for name, method in methods if not name.startswith("_")}
    for name, value in named.items():
        if inspect.isclass(value) and issubclass(value, Exception):
            bases = [each.__name__ for each in value.__mro__]
            yield f"bases of {name}", [each for each in bases if not each.startswith("_")]
            continue
        described = {}
        for place, each in enumerate(inspect.signature(value).parameters.values()):
            position = f" {place}" if each.kind <= each.POSITIONAL_OR_KEYWORD else ""
            default = "required" if each.default is each.empty else f"= {each.default!r}"
            described[each.name] = f"{each.kind.name}{position} {default}"
        yield f"signature of {name}", {"signature": described}


def shared_calls():
    """Each label, function and maker of arguments, since a generator can be used only once."""
    for question in inputs.questions(seed=2, count=60):
        yield shown(question), "rank", (question | {"count": 2}).copy
    for backend in inputs.BACKENDS:
        question = ASKED | {"backend": backend}
        best = gemmwise.rank(**question).configs[0].config
        yield f"all of {backend}", "rank", (question | {"count": None}).copy
        yield f"best of {backend}", "estimate", (question | {"config": best}).copy
        yield backend, "rank", (question | {"count": 2, "constraints": {"tile_n": 128}}).copy
    for options in inputs.OPTIONS:
        yield shown(options), "rank", (ASKED | options | {"count": 2}).copy
    for count in (12, 12.0, "12", 0, True, 100_001):
        yield f"count={count!r}", "discovery_set", {"gpu": "h100", "count": count}.copy
    for text in inputs.LISTS:
        yield shown(text), "read_shapes", {"content": text.encode()}.copy
    for name, arguments, fields in SHARED:
        for label, varied in variants(arguments, fields, WRONG):
            yield label, name, varied.copy

    Path("shapes.csv").write_text(inputs.SHAPES)
    problem, config = gemmwise.Problem(**PROBLEM), gemmwise.Config(**CONFIG)
    tritons = SimpleNamespace(all_kwargs=inputs.SPELLED.copy)
    bases = {name: arguments for name, arguments, _ in SHARED}
    for label, name, more in [
        ("objects", "rank", lambda: {"problem": problem, "gpu": gemmwise.find_gpu("a100")}),
        ("numpy", "rank", lambda: {"problem": (np.int64(8), 64, 64), "count": np.int32(2)}),
        ("an array", "rank", lambda: {"problem": np.array([8, 64, 64])}),
        ("a mapping", "rank", lambda: {"problem": MappingProxyType(PROBLEM)}),
        ("an unregistered GPU", "rank", lambda: {"gpu": gemmwise.custom_gpu("own", like="l4")}),
        ("a generator", "rank", lambda: {"candidates": iter([config, tritons, CONFIG])}),
        ("a bad count", "rank", lambda: {"candidates": (config,), "count": 0}),
        ("a set", "rank", lambda: {"flags": {"reduce_output_space"}}),
        ("a tuple", "rank", lambda: {"constraints": {"warps": (4, 8)}, "properties": {6: 0}}),
        ("a range", "rank", lambda: {"constraints": {"stages": range(2, 4)}}),
        ("candidates and flags", "rank", lambda: {"candidates": [config], "flags": 2}),
        ("Triton's", "estimate", lambda: {"config": tritons}),
        ("a generator", "rank_workload", lambda: {"problems": iter([(problem, 2), (8, 64, 64)])}),
        ("a generator", "pin_table", lambda: {"problems": iter([problem, (8, 64, 64), problem])}),
        ("a pair", "cover_range", lambda: {"problem": (4096, 4096), "m_min": 4, "m_max": 40}),
        ("a range", "cover_range", lambda: {"m_max": None, "m_values": range(8, 40, 8)}),
        ("a generator", "cover_range", lambda: {"m_max": None, "m_values": iter([8])}),
        ("strided", "cover_range", lambda: {"problem": PROBLEM | {"layout": "NN", "lda": 2}}),
        ("a range", "sweep", lambda: {"problem": problem, "axes": {"k": range(64, 200, 64)}}),
        ("strided", "sweep", lambda: {"problem": PROBLEM | {"lda": 512}, "axes": {"k": (64,)}}),
        ("unaligned", "find_paddings", lambda: {"problem": (1024, 50257, 768)}),
        ("scored", "accuracy", lambda: {"gpu": gemmwise.find_gpu("h100"), "backend": "inductor"}),
        ("unknown", "list_accuracy", lambda: {"backend": "none"}),
        ("a generator", "read_shapes", lambda: {"tokens": iter([1, 8])}),
        ("a path", "read_shapes", lambda: {"content": Path("shapes.csv"), "tokens": None}),
        ("no file", "read_shapes", lambda: {"content": Path("none.csv")}),
    ]:
        yield f"with {label}", name, lambda name=name, more=more: bases[name] | more()


def local():
    for name, arguments, fields in LOCAL:
        for label, varied in variants(arguments, fields):
            yield f"{name} {label}", outcome(getattr(gemmwise, name), **varied)
    for kind, forms in ((gemmwise.Problem, inputs.PROBLEMS), (gemmwise.Config, inputs.SPELLINGS)):
        for form in (*forms, *WRONG):
            yield f"{kind.__name__}.from_dict {shown(form)}", outcome(kind.from_dict, form)
    for name in (*inputs.WRONG, *inputs.FORMS["gpu"]):
        yield f"find_gpu {name!r}", outcome(gemmwise.find_gpu, name)
    for gpu in gemmwise.list_gpus():
        yield f"listed {gpu.name}", [gpu, outcome(gemmwise.rank, PROBLEM, gpu, count=1)]
    for name, callback in {
        "is_valid": lambda config, _: config.tile_m == config.tile_n,
        "shared_memory": lambda config, _: 40_000 * config.stages,
        "concurrent_ctas": lambda *_: 1,
    }.items():
        callbacks = gemmwise.Callbacks(**{name: callback})
        yield f"rank {name}", outcome(gemmwise.rank, **ASKED, count=2, callbacks=callbacks)
        yield (
            f"estimate {name}",
            outcome(gemmwise.estimate, **ASKED, config=CONFIG, callbacks=callbacks),
        )
        yield f"workload {name}", outcome(gemmwise.rank_workload, **LISTED, callbacks=callbacks)
    cover = gemmwise.cover_range((4096, 4096), "h100", m_max=32)
    yield "config_for", [outcome(cover.config_for, m) for m in (1, 32, 33, 0)]
    gemmwise.write_table(gemmwise.pin_table(**LISTED), "table.json")
    yield "write_table", re.sub(r"\d\.\d+e-\d+", "<seconds>", Path("table.json").read_text())
    for path in ("table.json", "shapes.csv", "none.json"):
        yield f"read_table {path}", outcome(gemmwise.read_table, path)


def served(client):
    Path("table.csv").write_text(inputs.TABLE)
    problem, config = gemmwise.Problem(**PROBLEM), gemmwise.Config(**CONFIG)
    timings = (
        gemmwise.Timing(problem, config, 8e-6),
        gemmwise.Timing(problem, None, 7e-6),
        gemmwise.Timing(problem, dataclasses.replace(config, stages=4), failure="hang"),
    )
    batch = gemmwise.TimingBatch(gemmwise.Conditions("a100", environment={"a": "b"}), timings)
    half = gemmwise.custom_gpu("half", like="h100", sms=66)

    def call(name, *arguments, **keywords):
        label = " ".join(shown(each) for each in (*arguments, keywords))
        return f"client.{name} {label}", outcome(getattr(client, name), *arguments, **keywords)

    for key in (None, "k", "k", "", " k", "é", 2):
        yield f"client.commit {key!r}", outcome(client.commit, batch, idempotency_key=key)
    for label, other in {
        "under a used key": dataclasses.replace(batch, timings=timings[:1]),
        "a list": dataclasses.replace(batch, timings=list(timings)),
        "a generator": dataclasses.replace(batch, timings=iter(timings)),
        "nothing": dataclasses.replace(batch, timings=()),
        "a dict": {"gpu": "a100"},
    }.items():
        key = "k" if "key" in label else None
        yield f"client.commit {label}", outcome(client.commit, other, idempotency_key=key)
    yield call("timings", "a100")
    yield call("rank", PROBLEM, "a100", candidates=[CONFIG])
    yield call("import_file", "table.csv", "h200", backend="triton")
    yield call("import_file", Path("shapes.csv"), precision="fp16", layout="TT")
    yield call("import_file", "none.csv")
    yield "client.put_gpu", outcome(client.put_gpu, half)
    yield "client.put_gpu built in", outcome(client.put_gpu, gemmwise.find_gpu("h100"))
    yield "client.rank on it", outcome(client.rank, PROBLEM, half, count=1)
    yield call("put_backend", "Mine", "cutlass", description="Ours", constraints={"stages": 3})
    for name in ("gpus", "backends"):
        yield call(name)
    for name in ("a/b", "..", "a b", "a?b", 4090):
        yield call("gpu", name)
    yield call("delete_gpu", "half")
    yield call("delete_backend", "mine")
    yield "client.validate a generator", outcome(client.validate, iter([(PROBLEM, 2)]), "l4")
    yield call("discover", "l4", count=4, precision="fp16", layout="TT")
    yield call("job", 1, wait=0.01)
    yield call("fleet")
    yield call("cancel", 1)
    yield "settled", client.job(1).settled
    yield call("jobs")
    yield call("retract", import_id="none")
    yield call("calibrate", "h200")
    yield call("roll_back", "h200", "shipped")
    for name, arguments, fields in SERVED:
        for label, varied in variants(arguments, fields, WRONG):
            answer = outcome(getattr(client, name), **varied)
            if name in ("validate", "discover") and isinstance(answer, gemmwise.Job):
                answer = dataclasses.replace(answer, id=0)
            yield f"client.{name} {label}", answer
    # Last, since the refit that it starts would race with other cases.
    import_id = client.timings("h200").timings[0].import_id
    yield "client.retract", outcome(client.retract, import_id=import_id)


def connecting(server):
    for url in ("ftp://a.test", "http://", "a.test:1", "https://me:secret@a.test/under"):
        # No request is made, so nothing connects.
        yield f"Client {url}", outcome(lambda url=url: gemmwise.Client(url).url)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        yield "no server", outcome(gemmwise.Client(f"127.0.0.1:{deaf.getsockname()[1]}").gpus)
    secret = run_command("token", "create", "r", "--scope", "read", "--database", server.database)[
        1
    ]
    for label, token in {"a line": secret, "none": None, "wrong": "x", "no text": "é"}.items():

        def use(token=token):
            with gemmwise.Client(server.url, token=token, timeout=None) as client:
                return [outcome(client.backend, "generic"), outcome(client.cancel, 1)]

        yield f"token: {label}", outcome(use)
