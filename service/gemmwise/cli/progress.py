"""What a long command shows on standard error."""

import time

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from gemmwise.client import Client
from gemmwise.types.errors import UnavailableError
from gemmwise.types.jobs import Job

_OUTAGE_S = 300
"""A server that restarts has lost nothing, so it is waited for."""
_INTERRUPTED = 130

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


def progress_bar() -> Progress:
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=console, transient=True)


def follow(client: Client, job: Job) -> Job:
    """The job, once it has ended."""
    answered_at, shown_tenths = time.monotonic(), 0
    try:
        with progress_bar() as progress:
            bar = progress.add_task(f"Job {job.id}", total=job.total)
            while not job.ended_at:
                progress.update(bar, completed=job.settled)
                # A log file shows no bar.
                if not console.is_terminal and job.settled * 10 // job.total > shown_tenths:
                    shown_tenths = job.settled * 10 // job.total
                    console.print(f"Job {job.id}: {job.settled:,}/{job.total:,}")
                try:
                    job, answered_at = client.job(job.id, wait=1), time.monotonic()
                except UnavailableError:
                    if time.monotonic() - answered_at > _OUTAGE_S:
                        raise
                    time.sleep(1)
    except KeyboardInterrupt:
        console.print(f"Job {job.id} goes on. To end it: gemmwise jobs cancel {job.id}")
        raise typer.Exit(_INTERRUPTED) from None
    return job
