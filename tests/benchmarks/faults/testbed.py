"""The processes of a fault run, and their database."""

import itertools
import random
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from gemmwise.store.database import Database
from gemmwise.types.errors import GemmwiseError, UnavailableError
from tests.benchmarks.faults import stand_in_worker, trapped_server
from tests.benchmarks.faults.ledger import Ledger
from tests.benchmarks.faults.proxy import Proxy
from tests.benchmarks.support.databases import ScratchDatabases
from tests.benchmarks.support.server_process import ServerProcess, child_environment

LEASE_S = 2
PATIENCE_S = 180
_TORN_BYTES = 6000
"""A frame and a half of SQLite's log."""

T = TypeVar("T")


class Testbed:
    def __init__(self, databases: ScratchDatabases, ledger: Ledger, proxy: Proxy) -> None:
        self.postgres = databases.postgres
        self.traps = databases.folder / "traps"
        self.traps.mkdir()
        self.servers: list[ServerProcess] = []
        self.workers: dict[str, subprocess.Popen[bytes]] = {}
        self.aborted = threading.Event()
        self._folder = databases.folder
        self._database = databases.create()
        self._ledger = ledger
        self._proxy = proxy
        self._authors = itertools.count(1)
        self._looking = threading.RLock()

    def start(self, workers: int) -> None:
        replicas = 2 if self.postgres else 1
        with ThreadPoolExecutor() as threads:
            starts = [threads.submit(self.start_server) for _ in range(replicas)]
            for number in range(workers):
                self.start_worker(f"stand-in-{number}")
        for start in starts:
            start.result()

    def close(self) -> None:
        for worker in self.workers.values():
            worker.kill()
            worker.communicate()
        for server in self.servers:
            server.process.kill()
            server.close()

    def pause(self, seconds: float) -> None:
        if self.aborted.wait(seconds):
            raise GemmwiseError("the fault run was stopped")

    def wait_for(self, found: Callable[[], T | None], interval_s: float = 0.02) -> T | None:
        """What is found in time, if anything."""
        deadline = time.monotonic() + PATIENCE_S
        while not (result := found()) and time.monotonic() < deadline:
            self.pause(interval_s)
        return result

    def look(self, query: Callable[[Database], T]) -> T:
        """Read the database past the servers, waiting out a restart."""

        def attempt() -> list[T]:
            # Not kept open, or SQLite would never find itself without a connection, and recover.
            try:
                with self._looking, closing(self._open()) as database:
                    return [query(database)]
            except UnavailableError:
                return []

        if not (results := self.wait_for(attempt, 0.2)):
            with closing(self._open()) as database:
                return query(database)
        return results[0]

    def start_server(self) -> None:
        program = trapped_server.__name__, str(self.traps)
        server = ServerProcess(self._database, f"--lease-seconds={LEASE_S}", program=program)
        self.servers.append(server)
        self._proxy.add_server(server.url)

    def kill_server(self, server: ServerProcess) -> set[str]:
        """Gives the parcels that it had not answered."""
        # First, so that nothing is sent to a port which another program may take.
        unanswered = self._proxy.remove_server(server.url)
        self._note_tracebacks(server)
        server.process.kill()
        server.close()
        self.servers.remove(server)
        return set(unanswered)

    def cut_sqlite_off(self, draws: random.Random) -> None:
        """Leave the files as a power cut in mid-write might, for a new server to recover."""
        with self._looking:
            self.kill_server(self.servers[0])
            Path(f"{self._database}-shm").unlink()
            with Path(f"{self._database}-wal").open("ab") as log:
                log.write(draws.randbytes(_TORN_BYTES))
            self.start_server()

    def start_worker(self, name: str) -> None:
        arguments = self._proxy.url, name, next(self._authors), self._spool(name), self.traps
        command = [sys.executable, "-m", stand_in_worker.__name__, *map(str, arguments)]
        with self._log(name).open("w") as log:
            self.workers[name] = subprocess.Popen(
                command, stdin=subprocess.PIPE, stderr=log, env=child_environment()
            )

    def replace_worker(self, name: str) -> None:
        """The new one finds the old one's spool."""
        worker = self.workers[name]
        if worker.poll() is not None:
            self._note_exit(name)
        worker.kill()
        worker.communicate()
        self.start_worker(name)

    def worker_of(self, pid: int) -> str | None:
        return next((name for name, each in list(self.workers.items()) if each.pid == pid), None)

    def unsent(self) -> int:
        return sum(len(list(self._spool(name).glob("*/*.json"))) for name in self.workers)

    def stop(self) -> None:
        """Let the workers finish, and note whatever went wrong unprovoked."""
        for name, worker in self.workers.items():
            worker.communicate(timeout=PATIENCE_S)
            if worker.returncode:
                self._note_exit(name)
        self.workers.clear()
        for server in self.servers:
            self._note_tracebacks(server)

    def _open(self) -> Database:
        return Database(self._database, create=False, upgrade=False)

    def _spool(self, name: str) -> Path:
        return self._folder / "spools" / name

    def _log(self, name: str) -> Path:
        return self._folder / f"{name}.log"

    def _note_exit(self, name: str) -> None:
        self._ledger.surprises.append(f"{name} ended: {self._log(name).read_text()[-2000:]}")

    def _note_tracebacks(self, server: ServerProcess) -> None:
        _, found, rest = server.log().partition("Traceback")
        if found or server.process.poll() is not None:
            self._ledger.surprises.append(f"a server failed: {found}{rest[:20_000]}")
