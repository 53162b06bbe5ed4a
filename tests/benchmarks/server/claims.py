"""Many simulated workers drain one queue over HTTP."""

import json
import threading
import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field

from gemmwise.engine.stored import StoreEngine
from gemmwise.types.config import Config
from gemmwise.types.errors import GemmwiseError
from gemmwise.types.problem import Problem
from tests.benchmarks.faults import audit
from tests.benchmarks.faults.synthetic import CONDITIONS
from tests.benchmarks.support.server_process import LeanClient

LEASE_OPTION = "--lease-seconds=3600"
"""No lease expires, so an entry that is handed out twice can only be a double claim."""
_CONFIGS = [Config("tiled", 64, 64, 64, stages, warps) for stages in (2, 3) for warps in (4, 8)]
_RUNTIME_S = 5e-5
_MOST_ERRORS = 10
"""A worker that has met this many gives up."""


@dataclass
class Seen:
    """By one worker."""

    leases: list[frozenset[str]] = field(default_factory=list)
    """The entries of each."""
    errors: int = 0


@dataclass(frozen=True)
class Drained:
    workers: int
    batches: int
    claims: int
    claims_per_s: float
    double_claims: int
    errors: int
    unfinished: int


def measure_claims(url: str, database: str, workers: int, batches: int) -> Drained:
    """The clock covers each claim and its result, until every worker has heard of no more work."""
    with StoreEngine(database) as engine:
        target = engine.catalog.subject(CONDITIONS.gpu, CONDITIONS.backend).target
        for number in range(batches):
            problem = Problem(1 + number % 512, 256, 64 * (4 + number // 512))
            engine.store.jobs.add("validate", target, {problem: _CONFIGS}, "benchmark")
        starts: list[float] = []
        ready = threading.Barrier(workers, lambda: starts.append(time.perf_counter()))
        with ThreadPoolExecutor(workers) as threads:
            seen = list(threads.map(lambda number: _work(url, number, ready), range(workers)))
        seconds = time.perf_counter() - starts[0]
        unfinished = audit.open_jobs(engine.store.database)
    leases = [lease for each in seen for lease in each.leases]
    errors = sum(each.errors for each in seen)
    rate = len(leases) / seconds
    return Drained(workers, batches, len(leases), rate, double_claims(leases), errors, unfinished)


def double_claims(leases: Iterable[frozenset[str]]) -> int:
    """The leases that repeat an entry of another."""
    given: Counter[str] = Counter()
    repeats = 0
    for entries in leases:
        repeats += any(given[entry] for entry in entries)
        given.update(entries)
    return repeats


def _work(url: str, number: int, ready: threading.Barrier) -> Seen:
    labels = {"environment": CONDITIONS.environment}
    claim = json.dumps({"worker": f"simulated-{number}", "gpu": CONDITIONS.gpu} | labels).encode()
    seen = Seen()
    ready.wait()
    with closing(LeanClient(url)) as client:
        while seen.errors < _MOST_ERRORS:
            try:
                if not (answer := client.post("/v1/leases", claim)):
                    break
                lease = json.loads(answer)
                seen.leases.append(frozenset(map(json.dumps, lease["entries"])))
                timings = [entry | {"runtime_s": _RUNTIME_S} for entry in lease["entries"]]
                result = json.dumps({"timings": timings} | labels).encode()
                client.post(f"/v1/leases/{lease['lease']}/result", result)
            except GemmwiseError:
                seen.errors += 1
    return seen
