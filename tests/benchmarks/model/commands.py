"""The commands for the model's accuracy and speed. None of these needs a GPU."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from gemmwise.backends.custom import CustomBackend
from gemmwise.cli import options
from gemmwise.hardware.gpus import find_gpu
from gemmwise.model import Calibration, shipped_calibration
from gemmwise.model.calibration import libraries
from gemmwise.model.calibration.methods import FILE as METHODS_FILE
from gemmwise.model.calibration.shipped import nearest
from gemmwise.model.fitting.observations import Observation
from gemmwise.types.checks import one_of
from gemmwise.types.errors import InputError
from gemmwise.types.timing import Conditions
from tests.benchmarks import COUNTERS, SHAPES, SWEEPS
from tests.benchmarks.metrics.recording import read_recording
from tests.benchmarks.model import method_fitting, nvmmh
from tests.benchmarks.model import uploads as replaying
from tests.benchmarks.model.holdout import fit_without_held_out
from tests.benchmarks.model.learning import (
    benchmark_discovery,
    benchmark_few_shapes,
    benchmark_half,
)
from tests.benchmarks.model.method_scoring import benchmark_methods
from tests.benchmarks.model.ranking import benchmark_ranking, render
from tests.benchmarks.model.shipping import rebuild_calibrations
from tests.benchmarks.model.speed import BACKENDS, compare_checkouts, measure_speed
from tests.benchmarks.model.speed import render as render_speed
from tests.benchmarks.model.sweep_files import Sweep, read_sweeps, read_table
from tests.benchmarks.model.unseen import score_unseen
from tests.benchmarks.model.vendor_fitting import fit_libraries, write_fits
from tests.benchmarks.model.vendor_scoring import benchmark_vendor
from tests.benchmarks.model.vendor_sources import Rows, read_ours, read_public
from tests.benchmarks.support.options import read_problems
from tests.benchmarks.support.reporting import print_report

_SLOWER = 1.2
_DISCOVERY_COUNT = 2000
_FITTING = "Fitting the model without the held-out shapes; this takes some minutes."

Sweeps = Annotated[
    list[Path] | None, typer.Argument(help="Timings files.", show_default="the recorded sweeps")
]
Fits = Annotated[
    Path | None, typer.Option(help="A folder that keeps the fits from one run to the next.")
]
Draws = Annotated[int, typer.Option(min=1, help="How often to draw the timings to learn from.")]
TableFile = Annotated[Path, typer.Argument(help="A CSV table of timings, gzipped or not.")]
Published = Annotated[
    Path, typer.Argument(help="A folder of published timings, as docs/benchmarks.md describes.")
]
Method = Annotated[str, typer.Option(help="How the table's times were taken.")]


def ranking(sweeps: Sweeps = None, fits: Fits = None) -> None:
    """Fit the model to some shapes of recorded sweeps, and score its picks on the others."""

    recorded = _read(sweeps)
    print(_FITTING, file=sys.stderr)
    for report in benchmark_ranking(recorded, keep_in=fits):
        print_report(render(report))


def unseen(
    sweeps: Annotated[
        list[Path] | None, typer.Argument(help="Timings files.", show_default="sweeps/unseen")
    ] = None,
) -> None:
    """Score the shipped calibrations on shapes that no fit saw."""
    for report in score_unseen(sweeps or _recorded(SWEEPS / "unseen")):
        print_report(render(report))


def discovery(
    sweep: Annotated[Path, typer.Argument(help="A timings file.")] = SWEEPS / "h100-bf16.jsonl.gz",
    count: Annotated[int, typer.Option(min=100, help="Timings to learn from.")] = 2000,
    draws: Draws = 5,
) -> None:
    """What unfitted physics learns from a discovery set, and from as many random timings."""

    print_report(render(benchmark_discovery(_read([sweep])[0], count, draws)))


def uploads(
    sweeps: Sweeps = None,
    gpu: Annotated[str, typer.Option(help="Whose timings to replay.")] = "H100_SXM",
    backend: options.Backend = "triton",
    draws: Annotated[int, typer.Option(min=1, help="Of each upload of up to 20 shapes.")] = 20,
    large_draws: Annotated[int, typer.Option(min=1, help="Of each larger one.")] = 3,
    faults: Annotated[bool, typer.Option(help="Replay faulty uploads too.")] = True,
    fits: Fits = None,
) -> None:
    """Upload recorded timings, clean and faulty, and score the answers about other shapes."""

    recorded, subject = _read(sweeps), (find_gpu(gpu), backend)
    sweep = next((each for each in recorded if (each.gpu, each.backend.name) == subject), None)
    if sweep is None:
        raise InputError("sweeps", f"hold no timings of {backend} on {gpu}; name some that do")
    print(_FITTING, file=sys.stderr)
    base = nearest(fit_without_held_out(recorded, keep_in=fits), sweep.gpu, sweep.backend)
    replay = replaying.Replay(sweep, base)
    names = tuple(replaying.FAULTS) if faults else (replaying.CLEAN,)
    drawn = replaying.SIZES, draws, large_draws
    print_report(replaying.render("calibrated", list(replay.rows(*drawn, names))))
    print_report(replaying.render_slower(_SLOWER, replay.slower_gpu(_SLOWER, _DISCOVERY_COUNT)))
    replay = replaying.Replay(sweep, Calibration.unfitted(sweep.gpu, sweep.backend))
    print_report(replaying.render("unmeasured", list(replay.rows(*drawn, [replaying.CLEAN]))))


def table(
    file: TableFile,
    gpu: options.Gpu,
    backend: options.Backend = "triton",
    method: Method = "profiler",
) -> None:
    """Score the shipped model on someone's timings, and again once half of them are committed."""

    sweep = read_table(file, Conditions(gpu, backend, method))
    print_report(render(benchmark_half(sweep, shipped_calibration(sweep.gpu, sweep.backend))))


def custom(
    file: TableFile,
    gpu: options.Gpu,
    base: Annotated[str, typer.Option(help="The backend that the custom one follows.")] = "triton",
    method: Method = "profiler",
    shapes: Annotated[int, typer.Option(min=4, help="Shapes to learn from.")] = 60,
    draws: Draws = 5,
    fits: Fits = None,
) -> None:
    """Score a custom backend after it has learned a few shapes of its own kernel's timings."""

    sweep = read_table(file, Conditions(gpu, base, method))
    sweep, recorded = replace(sweep, backend=CustomBackend("custom", sweep.backend)), _read(None)
    print(_FITTING, file=sys.stderr)
    start = nearest(fit_without_held_out(recorded, keep_in=fits), sweep.gpu, sweep.backend)
    print_report(render(benchmark_few_shapes(sweep, start, shapes, draws)))


def vendor(folder: Published) -> None:
    """Score cuBLAS's times on weight shapes, and then on GPUs, that the fit never saw."""
    print("Fitting without the held-out shapes; this takes a minute or two.", file=sys.stderr)
    for report in benchmark_vendor(_vendor_rows(folder)):
        print_report(report)


def vendor_fit(folder: Published) -> None:
    """Refit the shipped constants of cuBLAS's model, and overwrite them in the package."""
    write_fits(fit_libraries(_vendor_rows(folder)).fits, libraries.FILE)
    print(libraries.FILE)


def methods() -> None:
    """Score answers against timings by each method: in CUDA graphs, sustained, and so on."""
    print_report(benchmark_methods(_by_method(), _metered()))


def methods_fit() -> None:
    """Refit the shipped power model and methods' offsets, and overwrite them in the package."""
    rows = [*method_fitting.rows_of(_by_method()), *_metered()]
    method_fitting.write_fits(method_fitting.fit_methods(rows), METHODS_FILE)
    print(METHODS_FILE)


def speed(
    sources: Annotated[
        list[str] | None, typer.Argument(help="Lists of shapes.", show_default="bf16.csv")
    ] = None,
    gpu: Annotated[str, typer.Option(help="The GPU to ask about.")] = "H100_SXM",
    backend: options.Backend = "triton",
    against: Annotated[
        Path | None,
        typer.Option(help="Another checkout, to compare first answers, workloads and sweeps with."),
    ] = None,
) -> None:
    """Time uncached answers in this process, beside nvMatmulHeuristics' if that is installed."""

    problems = read_problems(sources or [str(SHAPES / "bf16.csv")])
    backend = one_of("backend", backend, BACKENDS)
    print_report(render_speed(measure_speed(problems, find_gpu(gpu), backend)))
    if not nvmmh.is_installed():
        print(nvmmh.INSTALL_HINT)
    if against:
        print_report(compare_checkouts(against, find_gpu(gpu), backend))


def shipping(sweeps: Sweeps = None) -> None:
    """Refit the shipped calibrations and their scorecards, and overwrite them in the package."""
    print(*rebuild_calibrations(sweeps or _recorded(SWEEPS)), sep="\n")


def _by_method() -> list[Observation]:
    sweeps = read_sweeps(_recorded(SWEEPS / "methods"))
    return [each for sweep in sweeps for each in sweep.observations]


def _metered() -> list[method_fitting.Row]:
    return method_fitting.metered_rows(read_recording(COUNTERS / "h100.json"))


def _vendor_rows(folder: Path) -> Rows:
    return read_public(folder) | read_ours(_recorded(SWEEPS))


def _read(paths: list[Path] | None) -> list[Sweep]:
    return read_sweeps(paths or _recorded(SWEEPS))


def _recorded(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.jsonl.gz"))
