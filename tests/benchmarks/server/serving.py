"""How fast and how large a real server is, with an empty store and with a full one."""

import json
import random
import statistics
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from rich.table import Table

from gemmwise.client import Client
from gemmwise.engine.stored import StoreEngine
from gemmwise.formats.timings_file import read_timings
from gemmwise.types.errors import GemmwiseError
from gemmwise.types.problem import Problem
from gemmwise.types.timing import TimingBatch
from tests.benchmarks.server import filler
from tests.benchmarks.server.filler import GPU, ROWS_PER_PROBLEM
from tests.benchmarks.support.reporting import new_table
from tests.benchmarks.support.server_process import LeanClient, serving

_WARM_UP = 20


@dataclass(frozen=True)
class Latencies:
    """Medians, in seconds."""

    rows: int
    bare_s: float
    empty_s: float
    full_s: float
    timed_s: float
    """On the full store, for problems that have timings."""
    resident_bytes: int | None
    """The most that either server ever held, where the system tells."""


@dataclass(frozen=True)
class RefitTime:
    rows: int
    seconds: float


def measure_latencies(rows: int, requests: int) -> Latencies:
    """No shape is asked twice of one server, and the four kinds of request take turns."""
    with tempfile.TemporaryDirectory() as folder:
        full_path = Path(folder, "full.db")
        with StoreEngine(str(full_path)) as engine:
            timed = filler.fill(engine, rows)
            rows = engine.store.timings.page({}, 0, 0).total
        draws = random.Random(0)
        count = min(requests + _WARM_UP, len(timed))
        asked = zip(filler.shapes(count, draws, False), draws.sample(timed, count), strict=True)
        times: list[list[float]] = [[], [], [], []]
        with (
            serving(Path(folder, "empty.db")) as empty_server,
            serving(full_path) as full_server,
            closing(LeanClient(empty_server.url)) as empty,
            closing(LeanClient(full_server.url)) as full,
        ):
            servers = empty_server, full_server
            for server in servers:
                # So that the memory includes the solver, which loads on first use.
                with Client(server.url) as client:
                    client.cover_range((4096, 4096), GPU, m_max=128, max_loss=0.01)
            for new, known in asked:
                turns = [(empty, "/healthz"), (empty, configs_path(new)), (full, configs_path(new))]
                turns.append((full, configs_path(known)))
                for kind in draws.sample(range(len(turns)), len(turns)):
                    asker, path = turns[kind]
                    # Wakes the server first, which would otherwise flatter the ratio to bare.
                    asker.get("/healthz")
                    times[kind].append(asker.get(path)[0])
            # The filler's times are too fast to be believed of a large problem.
            _check_measured(full, min(timed, key=lambda p: max(p.m, 256) * p.n * p.k))
            sizes = [size for each in servers if (size := each.peak_resident_bytes())]
    bare_s, empty_s, full_s, timed_s = (statistics.median(each[_WARM_UP:]) for each in times)
    return Latencies(rows, bare_s, empty_s, full_s, timed_s, max(sizes, default=None))


def measure_refit(sweep: Path, rows: int) -> RefitTime:
    """From the request to its answer, for rows drawn evenly from a recorded sweep."""
    batch = drawn_evenly(read_timings(sweep), rows)
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(Path(folder, "refit.db")) as server,
        Client(server.url, timeout=None) as client,
    ):
        client.commit(batch)
        start = time.perf_counter()
        report = client.calibrate(batch.conditions.gpu, backend=batch.conditions.backend)
        return RefitTime(report.timings, time.perf_counter() - start)


def drawn_evenly(recorded: TimingBatch, rows: int) -> TimingBatch:
    places = range(len(recorded.timings))
    drawn = sorted(random.Random(0).sample(places, min(rows, len(places))))
    return TimingBatch(recorded.conditions, tuple(recorded.timings[place] for place in drawn))


def render(latencies: Latencies, refit: RefitTime | None) -> Table:
    table = new_table("Serving", "measured", "ratio", "target")
    bare, empty, full = latencies.bare_s, latencies.empty_s, latencies.full_s
    for label, seconds, ratio, target in (
        ("bare FastAPI route", bare, "", ""),
        ("GET /v1/configs, empty store", empty, f"{empty / bare:.2f}x bare", "4x"),
        (
            f"the same, {latencies.rows:,} synthetic timings",
            full,
            f"{full / empty:.2f}x empty",
            "1.2x",
        ),
        (
            f"the same, problems with {ROWS_PER_PROBLEM} timings each",
            latencies.timed_s,
            f"{latencies.timed_s / empty:.2f}x empty",
            "",
        ),
    ):
        table.add_row(label, f"{seconds * 1e3:.3f} ms", ratio, target)
    if latencies.resident_bytes:
        table.add_row(
            "peak resident memory", f"{latencies.resident_bytes / 1e6:.0f} MB", "", "300 MB"
        )
    if refit:
        table.add_row(
            f"refit of {refit.rows:,} recorded timings", f"{refit.seconds:.1f} s", "", "30 s"
        )
    return table


def configs_path(problem: Problem, gpu: str = GPU) -> str:
    return f"/v1/configs?m={problem.m}&n={problem.n}&k={problem.k}&gpu={gpu}"


def _check_measured(asker: LeanClient, problem: Problem) -> None:
    """Or the line for problems with timings would measure nothing of the kind."""
    configs = json.loads(asker.get(f"{configs_path(problem)}&count=100000")[1])["configs"]
    if not any(entry["basis"] == "measured" for entry in configs):
        raise GemmwiseError(f"the server did not use the stored timings of {problem}")
