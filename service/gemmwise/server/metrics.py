"""Prometheus metrics: this server's own, and those that all servers read from the database."""

import collections
import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector

from gemmwise.engine.shared_read import SharedRead
from gemmwise.server.capacity import Capacity
from gemmwise.store import Store, Target
from gemmwise.types.errors import UnavailableError

_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_WORKER_STATES = ("working", "idle", "gone")


class Metrics:
    def __init__(self, store: Store, capacity: Capacity, shared_folder: str | None) -> None:
        """Several processes keep their counts in a folder, so that any can report them all."""
        self._own = prometheus.CollectorRegistry()
        registry = None if shared_folder else self._own
        if shared_folder:
            MultiProcessCollector(self._own, shared_folder)  # type: ignore[no-untyped-call]
        else:
            prometheus.ProcessCollector(registry=self._own)
        requests = prometheus.Counter(
            "gemmwise_http_requests",
            "Requests that this server has answered.",
            ("method", "route", "status"),
            registry=registry,
        )
        durations = prometheus.Histogram(
            "gemmwise_http_request_duration_seconds",
            "How long they took.",
            ("method", "route"),
            buckets=_BUCKETS_S,
            registry=registry,
        )
        # Looking up labels costs more than counting does.
        self._requests = functools.cache(requests.labels)
        self._durations = functools.cache(durations.labels)
        gauge = functools.partial(prometheus.Gauge, registry=registry, multiprocess_mode="livesum")
        self._in_flight = gauge(
            "gemmwise_http_requests_in_flight", "Requests that count toward this server's caps."
        )
        self._body_bytes = gauge(
            "gemmwise_http_body_bytes_in_flight",
            "Bytes of bodies that count toward this server's caps.",
        )
        self._capacity = capacity
        self._read_stored = SharedRead(lambda: list(_stored(store)))

    def count(self, method: str, route: str, status: int, duration_s: float) -> None:
        self._requests(method, route, status).inc()
        self._durations(method, route).observe(duration_s)

    async def note_load(self) -> None:
        self._in_flight.set(self._capacity.requests)
        self._body_bytes.set(self._capacity.body_bytes)

    async def render(self) -> bytes:
        """Even without the database, since that is when they matter most."""
        try:
            stored, is_up = await self._read_stored(), True
        except UnavailableError:
            stored, is_up = [], False
        await self.note_load()
        up = GaugeMetricFamily("gemmwise_database_up", "Whether this scrape could read it.", is_up)
        return prometheus.generate_latest(_Scrape([*self._own.collect(), up, *stored]))


@dataclass
class _Scrape:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def _stored(store: Store) -> Iterable[Metric]:
    yield _gauges(
        "gemmwise_queue_entries",
        "Entries that wait for a worker, or that one holds.",
        ("gpu", "backend", "state"),
        {
            (depth.gpu, depth.backend, state): entries
            for depth in store.jobs.depths()
            for state, entries in (("queued", depth.queued), ("leased", depth.leased))
        },
    )
    workers = collections.Counter((w.gpu, w.backend, str(w.state)) for w in store.workers.all())
    yield _gauges(
        "gemmwise_workers",
        "Workers that were seen in the last day.",
        ("gpu", "backend", "state"),
        {
            (gpu, backend, state): workers[gpu, backend, state]
            for gpu, backend, _ in workers
            for state in _WORKER_STATES
        },
    )
    yield CounterMetricFamily(
        "gemmwise_timings_accepted",
        "Timings in the store, with failures and retracted ones.",
        store.timings.page({}, 0, 0).total,
    )
    yield CounterMetricFamily(
        "gemmwise_refits",
        "Refits that have ended, promoted or not.",
        store.calibrations.last_refit(),
    )
    yield GaugeMetricFamily(
        "gemmwise_refits_running", "Refits under way.", len(store.refit_turns.running())
    )
    yield _gauges(
        "gemmwise_served_revision_info",
        "The calibrations that are served in place of the shipped ones.",
        (*Target._fields, "revision"),
        {(*target, revision): 1 for target, revision in store.calibrations.served().items()},
    )


def _gauges(name: str, meaning: str, labels: tuple[str, ...], values: Mapping[Any, int]) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=labels)
    for label_values, value in values.items():
        family.add_metric(label_values, value)
    return family
