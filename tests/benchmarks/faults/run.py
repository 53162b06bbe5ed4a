"""Spreads the faults over the jobs, lets the fleet finish, and gathers the evidence."""

import itertools
import random
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from gemmwise.client import Client
from tests.benchmarks.faults import audit
from tests.benchmarks.faults.injection import CRASHES, KILLS, LATE_RESULTS, Fault, Injector
from tests.benchmarks.faults.ledger import Ledger
from tests.benchmarks.faults.proxy import Proxy
from tests.benchmarks.faults.testbed import Testbed
from tests.benchmarks.faults.users import Users
from tests.benchmarks.support.databases import scratch_databases

_TRIES = 10
"""A cancel or another fault can spoil one."""
_KILLS_PER_CRASH = 10
_EXTRA_JOB_S = 0.1


@dataclass(frozen=True)
class Plan:
    database: str
    workers: int
    jobs: int
    kills: int
    seed: int

    @property
    def faults(self) -> list[Fault]:
        crashes = max(self.kills // _KILLS_PER_CRASH, 1)
        counts = {KILLS: self.kills, LATE_RESULTS: 2 * crashes, CRASHES: crashes}
        return [
            fault
            for kinds, count in counts.items()
            for fault in itertools.islice(itertools.cycle(kinds), count)
        ]


@dataclass(frozen=True)
class Evidence:
    plan: Plan
    ledger: Ledger
    stored: audit.Contents
    struck: Counter[str]
    """The faults that came off, by name."""
    mishaps: Counter[tuple[str, str]]
    in_flight_at_kills: Counter[bool]
    seconds: float


def run(plan: Plan) -> Evidence:
    ledger, start = Ledger(), time.monotonic()
    with (
        scratch_databases(plan.database) as databases,
        closing(Proxy(ledger, plan.seed)) as proxy,
        closing(Testbed(databases, ledger, proxy)) as testbed,
        Client(proxy.url, token="") as client,
    ):
        testbed.start(plan.workers)
        injector = Injector(testbed, proxy, ledger)
        struck = _Storm(plan, testbed, ledger, injector).rage(
            Users(client, testbed, ledger, plan.seed)
        )
        proxy.is_faulty = False
        _drain(testbed)
        testbed.stop()
        stored = testbed.look(audit.contents)
    seconds = time.monotonic() - start
    return Evidence(
        plan, ledger, stored, struck, proxy.mishaps, injector.in_flight_at_kills, seconds
    )


class _Storm:
    """The jobs and each lane of faults keep in step, so that every fault meets work."""

    def __init__(self, plan: Plan, testbed: Testbed, ledger: Ledger, injector: Injector) -> None:
        self._plan = plan
        self._testbed = testbed
        self._ledger = ledger
        self._injector = injector
        self._lanes: dict[str, list[Fault]] = {}
        for fault in random.Random(plan.seed).sample(plan.faults, len(plan.faults)):
            self._lanes.setdefault(fault.lane, []).append(fault)
        self._finished = dict.fromkeys(self._lanes, 0)

    def rage(self, users: Users) -> Counter[str]:
        with ThreadPoolExecutor(len(self._lanes) + 1) as threads:
            try:
                lanes = [threads.submit(self._inject_in_turn, lane) for lane in self._lanes]
                parts: list[Future[Any]] = [*lanes, threads.submit(self._submit_jobs, users)]
                for part in as_completed(parts):
                    part.result()
            except BaseException:
                self._testbed.aborted.set()
                raise
        return Counter(name for lane in lanes for name in lane.result())

    def _inject_in_turn(self, lane: str) -> Sequence[str]:
        faults, draws = self._lanes[lane], random.Random(f"{lane} {self._plan.seed}")
        struck = []
        for index, fault in enumerate(faults):
            due = self._plan.jobs * (index + draws.random() / 2) / len(faults)
            while len(self._ledger.jobs) < due:
                self._testbed.pause(0.02)
            if any(fault.inject(self._injector, draws) for _ in range(_TRIES)):
                struck.append(fault.name)
            self._finished[lane] += 1
        return struck

    def _submit_jobs(self, users: Users) -> None:
        while True:
            shares = [
                (self._finished[lane] + 1) / len(faults)
                for lane, faults in self._lanes.items()
                if self._finished[lane] < len(faults)
            ]
            if len(self._ledger.jobs) < self._plan.jobs * min(shares, default=1):
                self._testbed.pause(0)
                users.take_turn()
            elif not shares:
                return
            else:
                self._testbed.pause(_EXTRA_JOB_S)
                if self._injector.hungry:
                    users.take_turn()


def _drain(testbed: Testbed) -> None:
    """Wait for as long as the fleet makes progress. The checks name whatever is left."""

    def left() -> int:
        return testbed.look(audit.open_jobs) + testbed.unsent()

    while (before := left()) and testbed.wait_for(lambda: left() < before, 0.2):
        pass
