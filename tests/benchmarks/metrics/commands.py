"""The command `metrics`."""

import enum
from pathlib import Path
from typing import Annotated

import typer

from gemmwise.cli.measuring import require_gpu_extra
from gemmwise.types.errors import GemmwiseError, InputError
from tests.benchmarks import COUNTERS
from tests.benchmarks.metrics import measuring
from tests.benchmarks.metrics.recording import read_recording
from tests.benchmarks.metrics.report import render
from tests.benchmarks.support.reporting import print_report


class Part(enum.StrEnum):
    COUNTERS = "counters"
    ENERGY = "energy"


def metrics(
    files: Annotated[
        list[Path] | None,
        typer.Argument(help="Recordings to report on.", show_default="the recorded counters"),
    ] = None,
    record: Annotated[
        Path | None,
        typer.Option(help="First measure on this GPU, into this file; resumed if it exists."),
    ] = None,
    only: Annotated[
        Part | None, typer.Option(help="Record just Nsight Compute's counters, or NVML's energy.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Record just the first N cases.")] = None,
) -> None:
    """The silicon metrics' errors against recorded hardware counters and energy."""

    paths, faults = list(files or ()), []
    if record:
        require_gpu_extra()

        faults = measuring.record(record, [p.value for p in Part if only in (None, p)], limit)
        paths.append(record)
    elif only or limit:
        raise InputError("--only" if only else "--limit", "applies to measuring; add --record FILE")
    for path in paths or sorted(COUNTERS.glob("*.json")):
        print_report(render(read_recording(path)))
    if faults:
        raise GemmwiseError(f"{'; '.join(faults)}. The same command retries what is missing")
