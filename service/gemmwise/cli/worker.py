"""`gemmwise worker`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from gemmwise.cli import options
from gemmwise.cli.measuring import MeasuredBackend, require_gpu_extra
from gemmwise.types.backends import MEASURED_BACKENDS
from gemmwise.types.checks import one_of
from gemmwise.types.errors import GemmwiseError


def worker(
    url: options.ServerUrl = None,
    name: Annotated[
        str | None,
        typer.Option(help="Its name in the fleet.", show_default="the host's and the GPU's"),
    ] = None,
    device: Annotated[
        list[int] | None,
        typer.Option(min=0, help="A GPU's index; may be repeated.", show_default="all visible"),
    ] = None,
    backend: MeasuredBackend = "triton",
    spool: Annotated[
        Path | None,
        typer.Option(
            envvar="GEMMWISE_SPOOL",
            help="The folder in which results wait.",
            show_default="~/.local/state/gemmwise/spool",
        ),
    ] = None,
    exit_when_idle: Annotated[
        float | None,
        typer.Option(min=0, metavar="SECONDS", help="Exit after this long without work."),
    ] = None,
    wait_when_disturbed: Annotated[
        float,
        typer.Option(
            min=0,
            metavar="SECONDS",
            help="How long to wait for a busy or throttled GPU, before taking marked timings.",
        ),
    ] = 60,
    log_format: options.LogFormat = "text",
) -> None:
    """Time a server's jobs on this machine's GPUs. The token comes from GEMMWISE_TOKEN."""
    if sys.platform != "linux":
        raise GemmwiseError("a worker needs Linux, as Triton does")
    from gemmwise.cli.logs import configure_logging
    from gemmwise_kernels.worker.node import run_node
    from gemmwise_kernels.worker.waiting import Pace

    backend = one_of("--backend", backend, MEASURED_BACKENDS)
    configure_logging(log_format)
    require_gpu_extra()
    pace = Pace(calm_wait_s=wait_when_disturbed, idle_exit_s=exit_when_idle)
    run_node(url, name, device or (), backend, spool, pace)
