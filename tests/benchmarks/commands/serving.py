"""`gemmwise bench serving`, `service` and `faults`."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from gemmwise.cli.output import print_report
from gemmwise.types.checks import one_of
from gemmwise.types.errors import GemmwiseError, InputError

Sweep = Annotated[Path, typer.Option(help="Where the recorded timings come from.")]
Databases = Annotated[
    list[str] | None,
    typer.Option(
        metavar="sqlite|postgresql",
        help="The kind of throwaway database; may be repeated.",
        show_default="both",
    ),
]
_SWEEP = Path("tests/benchmarks/sweeps/h100-bf16.jsonl.gz")


def serving(
    rows: Annotated[
        int, typer.Option(min=10_000, help="Synthetic timings in the full store.")
    ] = 10_000_000,
    requests: Annotated[int, typer.Option(min=1, help="Of each kind.")] = 2000,
    refit_rows: Annotated[
        int, typer.Option(min=0, max=100_000, help="Recorded timings to refit; 0 skips that.")
    ] = 30_000,
    sweep: Sweep = _SWEEP,
) -> None:
    """Time a real server's answers and a refit, and read its memory. Needs no GPU."""
    from tests.benchmarks import serving

    if refit_rows:
        _require(sweep)
    _clean_up_when_terminated()
    print(f"Filling a temporary database with {rows:,} synthetic timings.", file=sys.stderr)
    latencies = serving.measure_latencies(rows, requests)
    refit = serving.measure_refit(sweep, refit_rows) if refit_rows else None
    print_report(serving.render(latencies, refit))


def service(
    database: Databases = None,
    rows: Annotated[
        int, typer.Option(min=1, help="Recorded timings to take in, from the sweep's start.")
    ] = 100_000,
    batch: Annotated[
        int, typer.Option(min=1, max=100_000, help="Timings in each request.")
    ] = 10_000,
    workers: Annotated[int, typer.Option(min=1, max=900, help="Simulated ones.")] = 200,
    jobs: Annotated[int, typer.Option(min=1, max=10_000, help="For them to drain.")] = 600,
    refit_rows: Annotated[
        int, typer.Option(min=1, max=100_000, help="Recorded timings to refit.")
    ] = 30_000,
    requests: Annotated[
        int, typer.Option(min=1, help="At least this many when idle, and during the refit.")
    ] = 2000,
    sweep: Sweep = _SWEEP,
) -> None:
    """Time a real server's ingest, its leases, and its answers during a refit. Needs no GPU."""
    from gemmwise.formats.timings_file import read_timings
    from gemmwise.types.timing import TimingBatch
    from tests.benchmarks.service import ingest, report
    from tests.benchmarks.serving import drawn_evenly

    kinds = _kinds(database)
    _require(sweep)
    _clean_up_when_terminated()
    recorded = read_timings(sweep)
    if not recorded.timings:
        raise InputError("--sweep", f"{sweep} holds no timings; name a file that does")
    sent = TimingBatch(recorded.conditions, recorded.timings[:rows])
    deliveries = [ingest.delivery(sent, batch, shuffled=shuffled) for shuffled in (False, True)]
    load = report.Load(deliveries, workers, jobs, drawn_evenly(recorded, refit_rows), requests)
    print_report(report.render({kind: report.measure(kind, load) for kind in kinds}))


def faults(
    database: Databases = None,
    workers: Annotated[int, typer.Option(min=2, max=64, help="Processes.")] = 8,
    jobs: Annotated[int, typer.Option(min=10, max=100_000, help="At least this many.")] = 2000,
    kills: Annotated[
        int, typer.Option(min=1, max=5000, help="Of workers and servers; other faults scale too.")
    ] = 50,
    seed: int = 0,
) -> None:
    """Kill servers and workers mid-commit; exit with 1 if anything is lost. Needs no GPU."""
    if sys.platform != "linux":
        raise GemmwiseError("the fault run needs Linux, as workers do")
    from tests.benchmarks.faults import report, run

    _clean_up_when_terminated()
    complaints = []
    for kind in _kinds(database):
        print(f"Running the faults on {kind}, which takes minutes at full size.", file=sys.stderr)
        evidence = run.run(run.Plan(kind, workers, jobs, kills, seed))
        print_report(report.render(evidence))
        complaints += [f"{kind}: {complaint}" for complaint in report.complaints(evidence)]
    for complaint in complaints:
        print(complaint, file=sys.stderr)
    raise typer.Exit(1 if complaints else 0)


def _kinds(named: list[str] | None) -> list[str]:
    from tests.benchmarks.scratch_database import KINDS
    from tests.benchmarks.scratch_postgres import INSTALL_HINT, find_programs

    kinds = list(dict.fromkeys(one_of("--database", name, tuple(KINDS)) for name in named or KINDS))
    # Now, rather than after minutes of SQLite.
    if "postgresql" in kinds and find_programs() is None:
        raise GemmwiseError(f"{INSTALL_HINT}; or give --database sqlite")
    return kinds


def _require(sweep: Path) -> None:
    if not sweep.exists():
        raise InputError("--sweep", f"{sweep} is missing; run in a checkout, or name a file")


def _clean_up_when_terminated() -> None:
    """Or the servers would outlive the benchmark."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
