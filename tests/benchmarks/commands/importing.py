"""`gemmwise bench import`."""

from typing import Annotated

import typer

from gemmwise.cli.output import print_report


def import_log(
    megabytes: Annotated[float, typer.Option(min=0.01, max=900, help="The log's size.")] = 500,
    share: Annotated[
        list[float] | None,
        typer.Option(min=0, max=1, help="AUTOTUNE blocks' part of it.", show_default="0.01 and 1"),
    ] = None,
    shapes: Annotated[int, typer.Option(min=1, help="Distinct problems in it.")] = 1000,
) -> None:
    """The time and peak memory of importing a generated Inductor log through a server."""
    from tests.benchmarks import importing

    outcomes = [importing.measure(megabytes, each, shapes) for each in share or (0.01, 1)]
    print_report(importing.render(outcomes))
