"""What a long command shows on standard error."""

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


def progress_bar() -> Progress:
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=console, transient=True)
