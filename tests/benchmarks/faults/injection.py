"""The faults. Each tells whether it came off as meant, judged by what was then seen."""

import random
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import NamedTuple

from gemmwise.store.database import Database
from gemmwise.types.errors import GemmwiseError
from tests.benchmarks.faults import audit
from tests.benchmarks.faults.ledger import Ledger, Parcel
from tests.benchmarks.faults.proxy import PARCEL_ROUTES, Proxy
from tests.benchmarks.faults.testbed import Testbed
from tests.benchmarks.faults.traps import Catch, Point, Trap
from tests.benchmarks.support.server_process import ServerProcess

_LOOK_S = 0.5
_LONGEST_DELAY_S = 0.03


class Injector:
    def __init__(self, testbed: Testbed, proxy: Proxy, ledger: Ledger) -> None:
        self.hungry: list[object] = []
        """Not empty while a fault waits for work to inject at."""
        self.in_flight_at_kills: Counter[bool] = Counter()
        """Parcels that a killed server had not answered, by whether they were then stored."""
        self._testbed = testbed
        self._proxy = proxy
        self._ledger = ledger

    def kill_worker_at(self, _: random.Random, point: Point) -> bool:
        with self._trapping(point) as catch:
            if (name := self._testbed.worker_of(catch.pid)) is None:
                return False
            if catch.subject:
                self._ledger.spooled.add(catch.subject)
            self._testbed.replace_worker(name)
        return True

    def kill_any_worker(self, draws: random.Random) -> bool:
        self._testbed.replace_worker(draws.choice(sorted(self._testbed.workers)))
        return True

    def kill_server_at(self, _: random.Random, point: Point) -> bool:
        with self._trapping(point) as catch:
            [server] = (each for each in self._testbed.servers if each.process.pid == catch.pid)
            stored = self._kill_server(server)
        return stored.get(catch.subject) == (point is Point.RESULT_COMMITTED)

    def kill_busy_server(self, draws: random.Random) -> bool:
        with self._wanting_work():
            url = self._testbed.wait_for(self._proxy.busy_server, 0.002)
        if url is None:
            raise GemmwiseError("no result or commit reached a server")
        time.sleep(draws.uniform(0, _LONGEST_DELAY_S))
        [server] = (each for each in self._testbed.servers if each.url == url)
        self._kill_server(server)
        return True

    def crash_database_at(self, draws: random.Random, point: Point) -> bool:
        with self._trapping(point) as catch, self._proxy.blocking(*PARCEL_ROUTES):
            if self._testbed.postgres:
                self._testbed.postgres.restart(crash=True)
            else:
                self._testbed.cut_sqlite_off(draws)
            is_stored = self._testbed.look(partial(_is_stored, parcel=catch.subject))
        return is_stored == (point is Point.RESULT_COMMITTED)

    def commit_late(self, _: random.Random, is_taken: bool) -> bool:
        """Freeze a worker that is about to send its result, until its lease has run out."""
        with ExitStack() as blocks, ExitStack() as frozen:
            with self._trapping(Point.SPOOLED) as catch:
                if (name := self._testbed.worker_of(catch.pid)) is None:
                    return False
                worker = self._testbed.workers[name]
                worker.send_signal(signal.SIGSTOP)
                frozen.callback(worker.send_signal, signal.SIGCONT)
            if not is_taken:
                blocks.enter_context(self._proxy.blocking("leases"))
            waiting = ("leased", "queued") if is_taken else ("leased",)
            self._testbed.wait_for(lambda: self._state(catch.subject) not in waiting, _LOOK_S)
            if self._state(catch.subject) != (None if is_taken else "queued"):
                return False
            # Or one might renew the lease, and the result would no longer be late.
            blocks.enter_context(self._proxy.blocking(*() if is_taken else ("heartbeat",)))
            frozen.close()
            parcel = self._testbed.wait_for(partial(self._answered, catch.subject))
        return parcel is not None and (parcel.is_refused if is_taken else parcel.is_accepted)

    def _state(self, lease: str) -> str | None:
        """None once its task has gone to another worker."""
        task = self._testbed.look(partial(audit.task_of, lease=lease))
        return task and task.state

    def _answered(self, lease: str) -> Parcel | None:
        parcel = self._ledger.parcels.get(lease)
        return parcel if parcel and (parcel.is_accepted or parcel.is_refused) else None

    def _kill_server(self, server: ServerProcess) -> dict[str, bool]:
        """Whether each parcel in flight turned out to be stored, before it could be sent again."""
        with self._proxy.blocking(*PARCEL_ROUTES):
            parcels = self._testbed.kill_server(server)
            stored = self._testbed.look(lambda base: {p: _is_stored(base, p) for p in parcels})
        self.in_flight_at_kills.update(stored.values())
        self._testbed.start_server()
        return stored

    @contextmanager
    def _trapping(self, point: Point) -> Iterator[Catch]:
        with closing(Trap(self._testbed.traps, point)) as trap:
            with self._wanting_work():
                catch = self._testbed.wait_for(trap.catch)
            if catch is None:
                raise GemmwiseError(f"no process reached the point {point.name}")
            yield catch

    @contextmanager
    def _wanting_work(self) -> Iterator[None]:
        self.hungry.append(None)
        try:
            yield
        finally:
            self.hungry.pop()


def _is_stored(database: Database, parcel: str) -> bool:
    task = audit.task_of(database, parcel)
    return task.state == "done" if task else audit.has_key(database, parcel)


class Fault(NamedTuple):
    name: str
    lane: str
    """Those of one lane take turns, and the lanes run at once."""
    inject: Callable[[Injector, random.Random], bool]


def _kill_worker(moment: str, point: Point) -> Fault:
    return Fault(
        f"worker killed {moment}", "workers", partial(Injector.kill_worker_at, point=point)
    )


def _kill_server(moment: str, point: Point) -> Fault:
    return Fault(
        f"server killed {moment}", "servers", partial(Injector.kill_server_at, point=point)
    )


def _crash(moment: str, point: Point) -> Fault:
    inject = partial(Injector.crash_database_at, point=point)
    return Fault(f"database crashed {moment}", "servers", inject)


def _late(case: str, is_taken: bool) -> Fault:
    return Fault(f"late result, {case}", "late", partial(Injector.commit_late, is_taken=is_taken))


# A short run has only the first of each list, so those that matter most lead.
KILLS = (
    _kill_worker("between spooling and sending", Point.SPOOLED),
    _kill_server("in a result's transaction, before COMMIT", Point.RESULT_SETTLED),
    _kill_worker("between the answer and unspooling", Point.ANSWERED),
    _kill_server("between a result's COMMIT and its answer", Point.RESULT_COMMITTED),
    _kill_worker("while measuring", Point.MEASURING),
    _kill_server("in a result's transaction, half done", Point.RESULT_INSERTED),
    Fault("worker killed at a random moment", "workers", Injector.kill_any_worker),
    _kill_server("in a direct commit's transaction", Point.BATCH_INSERTED),
    Fault(
        "server killed 0 to 30 ms after a request to store", "servers", Injector.kill_busy_server
    ),
)
LATE_RESULTS = (
    _late("work taken by another: refused", is_taken=True),
    _late("work not yet taken: accepted", is_taken=False),
)
CRASHES = (
    _crash("between a result's COMMIT and its answer", Point.RESULT_COMMITTED),
    _crash("in a result's transaction", Point.RESULT_SETTLED),
)
