"""The command `faults`."""

import sys
from typing import Annotated

import typer

from gemmwise.types.errors import GemmwiseError
from tests.benchmarks.faults import report, run
from tests.benchmarks.support.options import Databases, database_kinds
from tests.benchmarks.support.reporting import print_report
from tests.benchmarks.support.server_process import clean_up_when_terminated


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

    clean_up_when_terminated()
    complaints = []
    for kind in database_kinds(database):
        print(f"Running the faults on {kind}, which takes minutes at full size.", file=sys.stderr)
        evidence = run.run(run.Plan(kind, workers, jobs, kills, seed))
        print_report(report.render(evidence))
        complaints += [f"{kind}: {complaint}" for complaint in report.complaints(evidence)]
    for complaint in complaints:
        print(complaint, file=sys.stderr)
    raise typer.Exit(1 if complaints else 0)
