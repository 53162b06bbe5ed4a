"""Stands between the servers and everyone else. It loses and doubles requests, and writes down
every answer to a result or a commit."""

import json
import random
import re
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

from gemmwise.types.arguments import as_problem
from gemmwise.types.config import Config
from gemmwise.types.errors import GemmwiseError
from tests.benchmarks.faults.audit import TimingRow
from tests.benchmarks.faults.ledger import ACCEPTED, REFUSED, Ledger, Parcel
from tests.benchmarks.support.server_process import LeanClient

LOST_REQUEST, LOST_REPLY, DOUBLED = "request lost", "reply lost", "request sent twice at once"
PARCEL_ROUTES = ("result", "timings")
_CHANCE = 0.03
"""Of each mishap. A route's first requests meet every one."""
_EXPECTED = (ACCEPTED, 204, REFUSED, 503)
_FORWARDED = ("Content-Type", "Idempotency-Key")

_Answer = tuple[int, bytes]


class _Request(NamedTuple):
    method: str
    path: str
    body: bytes
    headers: Mapping[str, str]

    @property
    def route(self) -> str:
        """The path's last word, such as `leases`, `heartbeat` or `result`."""
        return self.path.rpartition("/")[2]

    @property
    def parcel(self) -> str | None:
        found = re.fullmatch(r"/v1/leases/(\w+)/result", self.path)
        return found[1] if found else self.headers.get("Idempotency-Key")


class Proxy:
    def __init__(self, ledger: Ledger, seed: int) -> None:
        self.mishaps: Counter[tuple[str, str]] = Counter()
        """How often each has happened, with its route."""
        self.is_faulty = True
        self._ledger = ledger
        self._draws = random.Random(f"proxy {seed}")
        self._lock = threading.Lock()
        self._in_flight: dict[str, list[str]] = {}
        """The parcels that each live server has yet to answer, by its URL."""
        self._blocked: Counter[str] = Counter()
        self._listener = _Listener(self)
        self.url = f"http://127.0.0.1:{self._listener.server_port}"
        threading.Thread(target=self._listener.serve_forever, args=(0.1,), daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown()
        self._listener.server_close()

    def add_server(self, url: str) -> None:
        with self._lock:
            self._in_flight[url] = []

    def remove_server(self, url: str) -> list[str]:
        """Gives the parcels that it has yet to answer, a list that stays up to date."""
        with self._lock:
            return self._in_flight.pop(url)

    def busy_server(self) -> str | None:
        with self._lock:
            return next((url for url, parcels in self._in_flight.items() if parcels), None)

    @contextmanager
    def blocking(self, *routes: str) -> Iterator[None]:
        with self._lock:
            self._blocked.update(routes)
        try:
            yield
        finally:
            with self._lock:
                self._blocked.subtract(routes)

    def relay(self, request: _Request) -> _Answer | None:
        """None if the sender is to hear nothing."""
        with self._lock:
            if request.parcel and request.parcel not in self._ledger.parcels:
                self._ledger.parcels[request.parcel] = Parcel(_timings_in(request.body))
            if self._blocked[request.route] or not self._in_flight:
                return None
            urls = self._draws.sample(sorted(self._in_flight), len(self._in_flight))
            if self._befalls(LOST_REQUEST, request):
                return None
            is_doubled = request.parcel and self._befalls(DOUBLED, request)
        with ThreadPoolExecutor(1) as twin:
            second = twin.submit(self._forward, urls[-1], request) if is_doubled else None
            answer = self._forward(urls[0], request)
        if second:
            second.result()
        with self._lock:
            is_lost = answer and answer[0] == ACCEPTED and self._befalls(LOST_REPLY, request)
        return None if is_lost else answer

    def _befalls(self, mishap: str, request: _Request) -> bool:
        is_drawn = self._draws.random() < _CHANCE or not self.mishaps[mishap, request.route]
        if befalls := self.is_faulty and is_drawn:
            self.mishaps[mishap, request.route] += 1
        return befalls

    def _forward(self, url: str, request: _Request) -> _Answer | None:
        with self._lock:
            if (parcels := self._in_flight.get(url)) is None:
                return None
            if request.parcel:
                parcels.append(request.parcel)
        try:
            with closing(LeanClient(url)) as client:
                status, body = client.exchange(*request)
        except GemmwiseError:
            return None
        with self._lock:
            if request.parcel:
                parcels.remove(request.parcel)
                self._ledger.parcels[request.parcel].answers[status] += 1
            if status not in _EXPECTED:
                self._ledger.surprises.append(f"{request.path} got {status}: {body.decode()}")
        return status, body


class _Listener(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, proxy: Proxy) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.proxy = proxy


class _Handler(BaseHTTPRequestHandler):
    server: _Listener
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):  # The sender was killed.
            super().handle()

    def do_POST(self) -> None:
        size = int(self.headers.get("Content-Length", 0))
        headers = {name: self.headers[name] for name in _FORWARDED if name in self.headers}
        request = _Request("POST", self.path, self.rfile.read(size), headers)
        answer = self.server.proxy.relay(request) if len(request.body) == size else None
        if answer is None:
            self.close_connection = True
            return
        status, body = answer
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any, **__: Any) -> None:
        pass


def _timings_in(body: bytes) -> list[TimingRow]:
    return [
        TimingRow(
            as_problem(row["problem"]).key,
            row["config"] and Config.from_dict(row["config"]).key,
            row.get("runtime_s"),
            row.get("failure"),
        )
        for row in json.loads(body)["timings"]
    ]
