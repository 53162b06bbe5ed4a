"""Makes what a user of a release has stored, with that release's own code.

    python tests/released/make.py CHECKOUT NAME

It writes the folder NAME beside this file, where the tests find it. Run it once for each release,
and never change a folder afterwards. The times are recorded ones from the checkout's sweeps, but
for four shapes on the H100 that are made three times too slow. The failures are made up.
"""

import dataclasses
import hashlib
import json
import lzma
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import closing, contextmanager
from pathlib import Path

CHECKOUT = Path(sys.argv[1]).resolve()
FOLDER = Path(__file__).resolve().parent / sys.argv[2]
SOURCES = [str(CHECKOUT / name) for name in ("service", "kernels", "migrations")]
sys.path[:0] = SOURCES
sys.dont_write_bytecode = True
for setting in [name for name in os.environ if name.startswith("GEMMWISE_")]:
    del os.environ[setting]
os.environ.update(PYTHONPATH=os.pathsep.join(SOURCES), PYTHONDONTWRITEBYTECODE="1")

import httpx  # noqa: E402

import gemmwise  # noqa: E402
from gemmwise import Problem, Timing, TimingBatch  # noqa: E402
from gemmwise.client.leases import LeaseClient, result_body  # noqa: E402
from gemmwise.formats.timings_file import TimingsWriter, read_timings  # noqa: E402
from gemmwise.hardware.custom import as_environment  # noqa: E402
from gemmwise_kernels.worker.spool import Result, Spool  # noqa: E402

GEMMWISE = (sys.executable, "-m", "gemmwise")
TOKENS = {"admin": "admin", "ci": "write", "rack": "worker", "intern": "write"}
REVOKED = "intern"
BACKEND, GPU = "my_kernel", "LAB_H200"
UNTIMED = Problem(3000, 5000, 1504)


class Sweep:
    """The bf16 `x @ w.T` problems of a recorded sweep, in order of their work."""

    def __init__(self, name):
        batch = read_timings(CHECKOUT / "tests/benchmarks/sweeps" / f"{name}.jsonl.gz")
        self.conditions = batch.conditions
        self.times = defaultdict(dict)
        for each in batch.timings:
            if each.problem == Problem(each.problem.m, each.problem.n, each.problem.k):
                self.times[each.problem][each.config] = each.runtime_s
        self.problems = sorted(self.times, key=lambda p: (p.m * p.n * p.k, p.m, p.n))

    def timings(self, problems, configs, kernel=None, factor=1):
        """Of each problem, cuBLAS and `configs` others, from the fastest to the slowest."""
        for problem in problems:
            times = self.times[problem]
            own = sorted((c for c in times if c and kernel in (None, c.kernel)), key=times.get)
            for config in [None, *spread(own, configs)]:
                yield Timing(problem, config, factor * times[config])

    def batch(self, timings, **conditions):
        return TimingBatch(dataclasses.replace(self.conditions, **conditions), tuple(timings))


def spread(items, count):
    return list(dict.fromkeys(items[i * len(items) // count] for i in range(count) if items))


def run(*arguments):
    return subprocess.check_output([*GEMMWISE, *map(str, arguments)], text=True)


@contextmanager
def serving():
    command = [*GEMMWISE, "serve", "--port", "0", "--no-auto-refit", "--lease-seconds", "600"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            found = (re.search(r"serving at (\S+)", line) for line in server.stderr)
            yield next(filter(None, found))[1]
        finally:
            server.terminate()
            server.communicate()


def commit_on_an_h200(client, intern, h200):
    """Timings of every standing: good, failed, disturbed, outdated and retracted."""
    good, busy, old, withdrawn = spread(h200.problems, 5)[1:]
    *timed, crashed, wrong = h200.timings([good], 10)
    failures = [
        Timing(good, crashed.config, failure='crash: "illegal access", à la ligne 7\n=1+1'),
        Timing(good, wrong.config, failure="wrong result: 3 elements differ"),
    ]
    client.commit(h200.batch([*timed, *failures]), idempotency_key="night-1")
    client.commit(h200.batch(h200.timings([busy], 3), disturbance="busy"))
    client.commit(h200.batch(h200.timings([old], 3), kernel_version="0"))
    intern.commit(h200.batch(h200.timings([withdrawn], 3)))


def define_a_gpu(client, h200):
    """An H200 that goes by another name, with a timings file as `measure` writes it there."""
    gpu = client.put_gpu(gemmwise.custom_gpu(GPU, like="h200", device_name="Lab H200", tdp_w=690))
    environment = h200.conditions.environment | as_environment(gpu)
    conditions = dataclasses.replace(h200.conditions, gpu=GPU, environment=environment)
    with TimingsWriter(FOLDER / "timings.jsonl.gz", conditions) as writer:
        for problem in spread(h200.problems, 4)[1:]:
            *timed, last = h200.timings([problem], 8)
            writer.append([*timed, Timing(problem, last.config, failure="hang: after 30 s")])
    client.import_file(FOLDER / "timings.jsonl.gz")


def teach_a_backend(client):
    """A sound refit: Inductor's tiled template as a user's own kernel, on 120 spread shapes."""
    client.put_backend(BACKEND, description="Our matmul, première version")
    client.put_backend(
        BACKEND, description="Our matmul", constraints={"kernel": "tiled", "stages": {"max": 6}}
    )
    sweep = Sweep("h100-inductor")
    timings = []
    for problem in spread(sweep.problems, 120):
        times = {each.config: each for each in sweep.timings([problem], 16, "tiled")}
        legal = gemmwise.rank(problem, "h100", candidates=filter(None, times)).configs
        timings += [times[None], *(times[each.config] for each in legal)]
    client.commit(sweep.batch(timings, backend=BACKEND))


def mislead_the_h100(client):
    """A harmful refit, where the release's rule promotes one from four wrong shapes."""
    sweep = Sweep("h100-bf16")
    client.commit(sweep.batch(sweep.timings(spread(sweep.problems, 5)[1:], 12, factor=3)))


def work(url, client, token, h200):
    """A job that is done, one whose result waits in a spool, and one that is queued."""
    done, spooled, queued = spread(h200.problems, 7)[1:4]

    def result(lease):
        times = [(e.problem, e.config, h200.times[e.problem].get(e.config)) for e in lease.entries]
        return result_body(h200.batch(Timing(*each) for each in times if each[2]))

    with closing(LeaseClient(url, token)) as worker:
        client.validate([done], "h200", count=4)
        worker.release(worker.claim("node7-gpu0", h200.conditions).lease, "the GPU fell off")
        lease = worker.claim("node7-gpu0", h200.conditions)
        worker.finish(lease.lease, result(lease))

        spooled_job = client.validate([spooled], "h200", count=4)
        lease = worker.claim("node7-gpu0", h200.conditions)
        Spool(FOLDER / "spool", worker.url).put(Result(lease.lease, result(lease)))
        queued_job = client.validate([queued], "h200", count=4)
        return {"spool_url": worker.url, "spooled_job": spooled_job.id, "queued_job": queued_job.id}


def answers(url, token):
    """What the release says of its own store, by the path that asks."""
    paths = [f"/v1/gpus/{GPU}", f"/v1/backends/{BACKEND}", "/v1/jobs", "/v1/fleet"]
    for backend in ("triton", BACKEND):
        paths += [f"/v1/timings?backend={backend}&limit=10000"]
        paths += [f"/v1/calibrations?gpu=h100&backend={backend}"]
    with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}) as http:
        said = {path: http.get(path).raise_for_status().json() for path in paths}
        asked = [
            {"problem": UNTIMED.to_dict(), "gpu": "h100", "backend": b} for b in ("triton", BACKEND)
        ]
        rankings = [http.post("/v1/configs", json=each).raise_for_status().json() for each in asked]
    return {"answers": said, "rankings": rankings}


def fill_a_store():
    tokens = {
        name: run("token", "create", name, "--scope", scope).strip()
        for name, scope in TOKENS.items()
    }
    h200 = Sweep("h200-wide")
    with (
        serving() as url,
        gemmwise.Client(url, token=tokens["admin"]) as admin,
        gemmwise.Client(url, token=tokens["ci"]) as client,
        gemmwise.Client(url, token=tokens[REVOKED]) as intern,
    ):
        commit_on_an_h200(client, intern, h200)
        admin.retract(source=f"token:{REVOKED}")
        run("token", "revoke", REVOKED)
        define_a_gpu(client, h200)
        teach_a_backend(client)
        print(client.calibrate("h100", backend=BACKEND).reason)
        mislead_the_h100(client)
        if client.calibrate("h100").promoted:
            admin.roll_back("h100", "shipped")
            print(admin.calibrate("h100").reason)
        jobs = work(url, client, tokens["rack"], h200)

        table = client.pin_table([UNTIMED, (16, 4096, 4096)], "h100", backend="inductor", count=3)
        gemmwise.write_table(table, FOLDER / "table.json")
        run("export", "timings", "--gpu", "h200", "--output", FOLDER / "timings.csv")
        listed = json.loads(run("token", "list", "--json"))
        return {"tokens": tokens, "token_list": listed} | jobs | answers(url, tokens["admin"])


def freeze_the_manual():
    """Each page's fenced blocks as they stand, under its name."""
    text = ""
    for page in [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]:
        if blocks := re.findall(r"^```\w+\n.*?^```$", page.read_text(), re.DOTALL | re.MULTILINE):
            text += "\n\n".join([f"## {page.name}", *blocks, ""])
    (FOLDER / "examples.txt").write_text(text.rstrip() + "\n")


def main():
    assert Path(gemmwise.__file__).is_relative_to(CHECKOUT), "CHECKOUT holds no Gemmwise"
    FOLDER.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        database = Path(scratch, "gemmwise.db")
        os.environ["GEMMWISE_DATABASE_URL"] = str(database)
        facts = fill_a_store()
        assert list(Path(scratch).iterdir()) == [database], "the server left its log unmerged"
        (FOLDER / "store.db.xz").write_bytes(lzma.compress(database.read_bytes()))
    facts["migrations"] = {
        path.name: hashlib.sha256(path.read_bytes()).hexdigest()
        for path in sorted(CHECKOUT.glob("migrations/*/versions/v*.py"))
    }
    (FOLDER / "facts.json.xz").write_bytes(lzma.compress(json.dumps(facts, indent=1).encode()))
    freeze_the_manual()


if __name__ == "__main__":
    main()
