"""`gemmwise bench dashboard`."""

from typing import Annotated

import typer

from gemmwise.cli.output import print_report


def dashboard(
    rows: Annotated[
        int, typer.Option(min=1000, help="Synthetic timings in the full store.")
    ] = 1_000_000,
    changes: Annotated[int, typer.Option(min=1, help="How many shapes to type.")] = 30,
) -> None:
    """Time the dashboard's views in Chromium. Needs the dev extra, but no GPU."""
    from tests.benchmarks import dashboard

    print_report(dashboard.render(rows, *dashboard.measure(rows, changes)))
