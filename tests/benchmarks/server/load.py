"""Takes each figure on a new server and database, and lays them out beside their targets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from rich.table import Table

from gemmwise.types.timing import TimingBatch
from tests.benchmarks.server.claims import LEASE_OPTION, Drained, measure_claims
from tests.benchmarks.server.ingest import Delivery, measure_ingest
from tests.benchmarks.server.refitting import AnswerTimes, measure_answers
from tests.benchmarks.support.databases import KINDS, scratch_databases
from tests.benchmarks.support.reporting import new_table
from tests.benchmarks.support.server_process import serving


@dataclass(frozen=True)
class Load:
    deliveries: Sequence[Delivery]
    workers: int
    batches: int
    refitted: TimingBatch
    requests: int


@dataclass(frozen=True)
class Figures:
    ingest_rates: Mapping[str, float]
    drained: Drained
    answers: AnswerTimes


def measure(kind: str, load: Load) -> Figures:
    rates = {}
    with scratch_databases(kind) as databases:
        for delivery in load.deliveries:
            with serving(databases.create()) as server:
                rates[delivery.label] = measure_ingest(server.url, delivery)
        with serving(database := databases.create(), LEASE_OPTION) as server:
            drained = measure_claims(server.url, database, load.workers, load.batches)
        with serving(databases.create()) as server:
            answers = measure_answers(server.url, load.refitted, load.requests)
    return Figures(rates, drained, answers)


def render(by_kind: Mapping[str, Figures]) -> Table:
    table = new_table("Service", *(KINDS[kind] for kind in by_kind), "target")
    for row in zip(*map(_column, by_kind.values()), strict=True):
        label, _, target = row[0]
        table.add_row(label, *(figure for _, figure, _ in row), target)
    return table


def _column(figures: Figures) -> list[tuple[str, str, str]]:
    drained, answers = figures.drained, figures.answers
    idle, refitting = (np.percentile(s, (50, 99, 100)) for s in (answers.idle, answers.refitting))
    return [
        *(
            (f"timings a second, {label}", f"{rate:,.0f}", "20,000")
            for label, rate in figures.ingest_rates.items()
        ),
        (f"{drained.workers} workers: claims", f"{drained.claims:,}", f"{drained.batches:,}"),
        ("  a second, each with its result", f"{drained.claims_per_s:,.0f}", ""),
        ("  double claims", f"{drained.double_claims:,}", "0"),
        ("  errors", f"{drained.errors:,}", "0"),
        ("  jobs left unfinished", f"{drained.unfinished:,}", "0"),
        ("GET /v1/configs, idle: requests", f"{len(answers.idle):,}", ""),
        ("  median, p99, worst in ms", ", ".join(f"{s * 1e3:.1f}" for s in idle), ""),
        (f"during a refit of {answers.timings:,} timings", f"{len(answers.refitting):,}", ""),
        ("  median, p99, worst in ms", ", ".join(f"{s * 1e3:.1f}" for s in refitting), ""),
        ("  p99 over the idle p99", f"{refitting[1] / idle[1]:.2f}x", "3x"),
    ]
