"""How the benchmarks lay out their tables."""

from rich import box
from rich.table import Table


def new_table(subject: str, *headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column(subject, no_wrap=True)
    for heading in headings:
        table.add_column(heading, justify="right")
    return table
