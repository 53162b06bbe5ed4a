"""How the benchmarks lay out their tables."""

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table


def new_table(subject: str, *headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column(subject, no_wrap=True)
    for heading in headings:
        table.add_column(heading, justify="right")
    return table


def print_report(report: RenderableType) -> None:
    """At a width that a pipe does not squeeze."""
    console = Console(markup=False, highlight=False)
    if not console.is_terminal:
        console.width = 170
    console.print(report)
