"""How much a refit slows the answers of its server."""

import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

from gemmwise.client import Client
from gemmwise.types.problem import Problem
from gemmwise.types.timing import TimingBatch
from tests.benchmarks.server import filler
from tests.benchmarks.server.serving import configs_path
from tests.benchmarks.support.server_process import LeanClient

_WARM_UP_SHARE = 0.2


@dataclass(frozen=True)
class AnswerTimes:
    """In seconds, of each request."""

    timings: int
    """How many the refit read."""
    idle: list[float]
    refitting: list[float]


def measure_answers(url: str, recorded: TimingBatch, requests: int) -> AnswerTimes:
    """At least `requests` on each side. It refits again, should one refit leave too few."""
    gpu, backend = recorded.conditions.gpu, recorded.conditions.backend
    paths = (configs_path(problem, gpu) for problem in _new_shapes())
    with (
        Client(url, token="", timeout=None) as client,
        closing(LeanClient(url)) as asker,
        ThreadPoolExecutor(1) as thread,
    ):

        def refit() -> tuple[float, float, int]:
            start = time.perf_counter()
            report = client.calibrate(gpu, backend=backend)
            return start, time.perf_counter(), report.timings

        client.commit(recorded)
        warm_up = round(requests * _WARM_UP_SHARE)
        idle = [asker.get(next(paths))[0] for _ in range(warm_up + requests)][warm_up:]
        refitting: list[float] = []
        while len(refitting) < requests:
            running, asked = thread.submit(refit), []
            while not running.done():
                path = next(paths)
                asked.append((time.perf_counter(), asker.get(path)[0]))
            start, end, timings = running.result()
            refitting += [seconds for sent, seconds in asked if start <= sent <= end]
    return AnswerTimes(timings, idle, refitting)


def _new_shapes() -> Iterator[Problem]:
    """One stream for both sides, in which no shape comes twice."""
    draws, seen = random.Random(0), set[Problem]()
    while True:
        [problem] = filler.shapes(1, draws, odd_m=False)
        if problem not in seen:
            seen.add(problem)
            yield problem
