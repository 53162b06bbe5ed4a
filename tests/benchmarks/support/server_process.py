"""A real server in a process of its own, for the benchmarks."""

import http.client
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from gemmwise.types.errors import GemmwiseError, UnavailableError

_PATIENCE_S = 300


class LeanClient:
    """One connection. It adds as little as Python allows to the times that it takes."""

    def __init__(self, url: str) -> None:
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=_PATIENCE_S)

    def close(self) -> None:
        self._connection.close()

    def exchange(
        self, method: str, path: str, body: bytes | None, headers: Mapping[str, str]
    ) -> tuple[int, bytes]:
        """The status and the body of the answer."""
        try:
            self._connection.request(method, path, body, dict(headers))
            response = self._connection.getresponse()
            return response.status, response.read()
        except (OSError, http.client.HTTPException) as error:
            self.close()
            raise UnavailableError(f"{method} {path} got no answer: {error!r}") from error

    def get(self, path: str) -> tuple[float, bytes]:
        """The seconds that it took, and the answer."""
        start = time.perf_counter()
        answer = self._succeed("GET", path, None, {})
        return time.perf_counter() - start, answer

    def post(self, path: str, body: bytes, headers: Mapping[str, str] | None = None) -> bytes:
        typed = {"Content-Type": "application/json", **(headers or {})}
        return self._succeed("POST", path, body, typed)

    def _succeed(
        self, method: str, path: str, body: bytes | None, headers: Mapping[str, str]
    ) -> bytes:
        status, answer = self.exchange(method, path, body, headers)
        if status >= 300:
            raise GemmwiseError(f"{method} {path} answered {status}: {answer.decode()}")
        return answer


class ServerProcess:
    """`gemmwise serve` on a free port of loopback, without automatic refits."""

    def __init__(
        self, database: str | Path, *arguments: str, program: Sequence[str] = ("gemmwise",)
    ) -> None:
        """`program` is a module and its first arguments. Returns once the server answers."""
        command = [sys.executable, "-m", *program, "serve", "--port", "0", "--no-auto-refit"]
        # Unlike a pipe, a file never fills up and stops the server.
        with tempfile.NamedTemporaryFile() as log:
            self.process = subprocess.Popen(
                [*command, *arguments],
                stdin=subprocess.DEVNULL,
                stderr=log,
                env=child_environment() | {"GEMMWISE_DATABASE_URL": str(database)},
            )
            self._log = Path(log.name).open(errors="replace")  # noqa: SIM115
        try:
            self.url = self._await_url()
            with closing(LeanClient(self.url)) as client:
                client.get("/healthz")
        except BaseException:
            self.process.kill()
            self.close()
            raise

    def close(self) -> None:
        self.process.terminate()
        self.process.wait()
        self._log.close()

    def log(self) -> str:
        self._log.seek(0)
        return self._log.read()

    def peak_resident_bytes(self) -> int | None:
        return peak_resident_bytes(self.process.pid)

    def _await_url(self) -> str:
        deadline = time.monotonic() + _PATIENCE_S
        while not (found := re.search(r"serving at (http://[\d.]+:\d+) ", self.log())):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise GemmwiseError(f"the server did not start: {self.log()}")
            time.sleep(0.02)
        return found[1]


@contextmanager
def serving(database: str | Path, *arguments: str) -> Iterator[ServerProcess]:
    """`arguments` are more options of `gemmwise serve`."""
    with closing(ServerProcess(database, *arguments)) as server:
        try:
            yield server
        except UnavailableError as error:
            code = server.process.poll()
            state = "still runs" if code is None else f"ended with code {code}"
            said = server.log()[-2000:]
            raise UnavailableError(f"{error}. The server {state}, and logged: {said}") from error


def child_environment() -> dict[str, str]:
    """Lets a child import these modules from any folder, and drops the user's own settings."""
    kept = {name: text for name, text in os.environ.items() if not name.startswith("GEMMWISE_")}
    return kept | {"PYTHONPATH": os.pathsep.join(sys.path)}


def clean_up_when_terminated() -> None:
    """Or the servers would outlive the benchmark."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def peak_resident_bytes(pid: int) -> int | None:
    """A child's `ru_maxrss` would count its parent's memory."""
    try:
        found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    except OSError:
        return None
    return int(found[1]) * 1024 if found else None
