"""`gemmwise measure`."""

import functools
import importlib.util
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gemmwise._fields import one_of
from gemmwise.cli import sources
from gemmwise.config import Config
from gemmwise.errors import GemmwiseError, InputError
from gemmwise.formats.shapes import read_shapes, read_work
from gemmwise.gpus import Gpu
from gemmwise.problem import Problem
from gemmwise.timing import Timing

if TYPE_CHECKING:
    from gemmwise_kernels._measure import BaseMeasurer

Work = dict[Problem, list[Config]]

BACKENDS = ("triton", "inductor")
"""Those that a worker measures too."""
CUTLASS_BACKENDS = ("cutlass", "cutlass3")
Backend = Annotated[
    str, typer.Option(help="triton for our kernels, or inductor for PyTorch's templates.")
]
Sources = Annotated[
    list[str],
    typer.Argument(
        metavar="FILE_OR_SHAPE...",
        help=f"A discovery set. Or: {sources.HELP}",
    ),
]
Top = Annotated[
    int | None,
    typer.Option(min=1, help="Time the model's best N configs of a shape, instead of all."),
]


def measure(
    context: typer.Context,
    shapes: Sources,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The timings file; resumed if it exists.")
    ] = Path("timings.jsonl.gz"),
    precision: sources.Precision = None,
    layout: sources.Layout = None,
    tokens: sources.Tokens = None,
    tensor_parallel: sources.TensorParallel = 1,
    top: Top = None,
    backend: Annotated[
        str, typer.Option(help="triton for our kernels, or inductor, cutlass or cutlass3.")
    ] = "triton",
) -> None:
    """Check and time configs on this machine's GPU, with cuBLAS beside them. Needs no server."""
    entries = read_entries(shapes, sources.reading_options(context))
    with open_measurer(backend) as measurer:
        record(measurer, choose_work(entries, measurer.gpu, top, backend), output)


def read_problems(shapes: Iterable[str]) -> list[Problem]:
    """The distinct ones, in order."""
    return list(dict.fromkeys(problem for problem, _ in read_entries(shapes, {})))


def read_entries(
    shapes: Iterable[str], options: Mapping[str, Any]
) -> list[tuple[Problem, Config | None]]:
    entries: list[tuple[Problem, Config | None]] = []
    for source in shapes:
        if sources.is_typed(source):
            entries += ((each.problem, None) for each in read_shapes(source, **options).entries)
        else:
            entries += read_work(source, options, functools.partial(sources.report, source))
    return entries


def choose_work(
    entries: Iterable[tuple[Problem, Config | None]],
    gpu: Gpu,
    top: int | None,
    backend_name: str = "triton",
) -> Work:
    """Each problem's distinct configs. Refuses what cannot run before anything is timed."""
    from gemmwise.backends import find_backend
    from gemmwise.backends.base import require_kernel
    from gemmwise.model import rank, shipped_calibration

    backend = find_backend(backend_name)
    named: dict[Problem, list[Config | None]] = {}
    for problem, config in entries:
        named.setdefault(problem, []).append(config)
    work: Work = {}
    for problem, wanted in named.items():
        try:
            backend.check_problem(problem, gpu)
            require_kernel(backend.missing_kernel(problem))
        except InputError as error:
            raise InputError(f"{problem}: {error.field}", error.reason) from None
        configs = [config for config in wanted if config]
        for index, reason in backend.rejections(problem, gpu, configs).items() if configs else ():
            raise InputError(f"{problem}: {configs[index]}", reason)
        if None in wanted and top is None:
            configs += backend.propose(problem, gpu)
        elif None in wanted:
            ranking = rank(problem, gpu, backend, shipped_calibration(gpu, backend), count=top)
            configs += (entry.config for entry in ranking.configs)
        work[problem] = list(dict.fromkeys(configs))
    return work


def require_gpu_extra() -> None:
    for name in ("torch", "triton"):
        if importlib.util.find_spec(name) is None:
            raise GemmwiseError(f"this needs {name}; install the gpu extra: pip install '.[gpu]'")


def open_measurer(backend: str = "triton") -> AbstractContextManager["BaseMeasurer"]:
    backend = one_of("backend", backend, BACKENDS + CUTLASS_BACKENDS)
    require_gpu_extra()
    if backend in CUTLASS_BACKENDS:
        from gemmwise_kernels._cutlass.measurer import CutlassMeasurer

        return CutlassMeasurer.open(backend)
    if backend == "inductor":
        from gemmwise_kernels._inductor.measurer import InductorMeasurer

        return InductorMeasurer.open()
    from gemmwise_kernels._measure import Measurer

    return Measurer.open()


def record(
    measurer: "BaseMeasurer", work: Mapping[Problem, Sequence[Config]], output: Path
) -> None:
    """Measure what the file lacks, and append each problem's timings as soon as they exist."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from gemmwise.formats.timings_file import TimingsWriter

    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with TimingsWriter(output, measurer.conditions) as writer:
        todo = {
            problem: missing
            for problem, configs in work.items()
            if (missing := [c for c in configs if (problem, c) not in writer.done])
        }
        start, rows, failures = time.perf_counter(), 0, 0
        with Progress(*columns, console=console, transient=True) as progress:
            task = progress.add_task("Measuring", total=sum(map(len, todo.values())))
            for number, (problem, timings) in enumerate(measurer.measure_all(todo), start=1):
                writer.append(timings)
                rows += len(timings)
                failures += sum(timing.failure is not None for timing in timings)
                progress.advance(task, len(todo[problem]))
                console.print(f"[{number}/{len(todo)}] {problem}: {_summary(timings)}")
    console.print(
        f"Added {rows:,} timings ({failures:,} failures) to {output} in "
        f"{time.perf_counter() - start:.0f} s. Commit them with: gemmwise import {output}"
    )


def _summary(timings: Sequence[Timing]) -> str:
    if not timings:
        return "skipped, since the GPU has too little free memory to check its output"
    times = {t.config: t.runtime_s * 1e6 for t in timings if t.runtime_s is not None}
    vendor = times.pop(None, None)
    if not times:
        return f"every config failed; the last: {timings[-1].failure}"
    best = min(times, key=times.__getitem__)
    return f"{times[best]:,.1f} us with {best}" + (f"; cuBLAS {vendor:,.1f} us" if vendor else "")
