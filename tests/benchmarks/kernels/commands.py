"""The commands that compile or time our own kernels."""

import statistics
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from gemmwise.backends import find_backend
from gemmwise.cli import options
from gemmwise.cli.measuring import (
    Sources,
    Top,
    choose_work,
    open_measurer,
    record,
    require_gpu_extra,
)
from gemmwise.cli.sources import read_entries
from gemmwise.formats.timings_file import read_timings
from gemmwise.hardware.gpus import find_gpu
from gemmwise.types.errors import GemmwiseError
from tests.benchmarks.kernels.compiling import GPUS, compile_all, recommendations, summary
from tests.benchmarks.kernels.duels import render, time_duel, winners
from tests.benchmarks.model.rivals import sweep_configs
from tests.benchmarks.support.options import read_problems
from tests.benchmarks.support.reporting import new_table, print_report

# The three kinds of launch: pointers, TMA descriptors, and a split with its second kernel.
_HOST_SHAPES = ("128x128x129", "1024x1024x1024", "4096x4096x512", "16x1024x16384")


def compiling(
    count: Annotated[int, typer.Option(min=1, help="Configs for each architecture.")] = 170,
    seed: int = 0,
    backend: options.Backend = "triton",
) -> None:
    """Compile recommended configs for six architectures; exit with 1 if any would not launch."""

    require_gpu_extra()
    backend, faults = find_backend(backend).name, 0
    for gpu in map(find_gpu, GPUS):
        outcomes = list(compile_all(gpu, recommendations(gpu, count, seed, backend), backend))
        print(f"sm{gpu.arch}: {summary(outcomes)}", flush=True)
        for outcome in filter(lambda outcome: outcome.fault, outcomes):
            print(f"  {outcome.problem}: {outcome.config}: {outcome.fault}")
            faults += 1
    raise typer.Exit(1 if faults else 0)


def sweep(
    sources: Sources,
    output: Annotated[Path, typer.Option("--output", "-o", help="Resumed if it exists.")],
    backend: options.Backend = "triton",
    sample: Annotated[int, typer.Option(min=1, help="Configs for a shape that is fitted.")] = 120,
    held_out_sample: Annotated[
        int | None, typer.Option(min=1, help="For one that is scored.", show_default="all")
    ] = None,
) -> None:
    """Record a sweep for `ranking` and the shipped calibrations, with the rivals' picks in it."""

    entries = read_entries(sources, {})
    with open_measurer(backend) as measurer:
        subject = measurer.gpu, find_backend(backend)
        work = {
            problem: sweep_configs(problem, *subject, sample, held_out_sample)
            for problem in choose_work(entries, measurer.gpu, 1, backend)
        }
        record(measurer, work, output)


def kernels(
    sources: Sources,
    sweep: Annotated[
        Path,
        typer.Option(help="The timings that choose the winners; problems it lacks are added."),
    ] = Path("timings.jsonl.gz"),
    top: Top = None,
) -> None:
    """Time each problem's best config again, interleaved with cuBLAS."""

    entries = read_entries(sources, {})
    problems = list(dict.fromkeys(problem for problem, _ in entries))
    with open_measurer() as measurer:
        best = winners(read_timings(sweep), measurer.conditions) if sweep.exists() else {}
        if missing := [entry for entry in entries if entry[0] not in best]:
            record(measurer, choose_work(missing, measurer.gpu, top), sweep)
            best = winners(read_timings(sweep), measurer.conditions)
        if failed := [problem for problem in problems if problem not in best]:
            raise GemmwiseError(f"no config ran on {failed[0]}; any reasons are in {sweep}")
        for problem in problems:
            measurer.compile_ahead(problem, [best[problem]])
        duels = []
        for problem in problems:
            if duel := time_duel(measurer, problem, best[problem]):
                duels.append(duel)
            else:
                print(f"Left out, since PyTorch has no single call for it: {problem}")
        print(_hardware(measurer.conditions.environment))
    print_report(render(duels))


def matmul(sources: Sources) -> None:
    """Time `matmul`, and our kernels alone, against torch: in CUDA graphs and under load."""

    problems = read_problems(sources)
    with open_measurer() as triton, open_measurer("hopper") as hopper:
        # Here, since they need torch.
        from gemmwise_kernels.measuring.graphs import Recorder
        from gemmwise_kernels.triton.device_info import cuda_device
        from tests.benchmarks.kernels import in_graphs

        in_graphs.compile_ahead(problems, {"triton": triton, "hopper": hopper})
        recorder = Recorder(cuda_device())
        races = [each for one in problems for each in in_graphs.race(one, triton.gpu, recorder)]
        print(_hardware(triton.conditions.environment))
    for report in in_graphs.render(races):
        print_report(report)


def quantised(
    sources: Sources,
    vllm: Annotated[
        Path | None, typer.Option(help="vLLM's fp8_utils.py, with its `configs` folder beside it.")
    ] = None,
) -> None:
    """Time the first pick for block fp8 and 4-bit weights, interleaved with what people run."""

    entries = read_entries(sources, {})
    with open_measurer() as measurer:
        # Here, since it needs torch.
        from tests.benchmarks.kernels import quantised

        work = choose_work(entries, measurer.gpu, top=1)
        for problem, configs in work.items():
            measurer.compile_ahead(problem, configs)
        races = [quantised.race(measurer, problem, pick, vllm) for problem, (pick,) in work.items()]
        print(_hardware(measurer.conditions.environment))
    print_report(quantised.render(races))


def measure(sources: Sources) -> None:
    """Measure every config of some shapes twice: how fast that goes, and how well it repeats."""
    with open_measurer() as measurer:
        work = choose_work(read_entries(sources, {}), measurer.gpu, top=None)
        runs = []
        for label in ("first, with compiling or loading", "second"):
            start = time.perf_counter()
            timings = [timing for _, found in measurer.measure_all(work) for timing in found]
            rate = len(timings) / (time.perf_counter() - start)
            print(f"{len(timings):,} checked timings at {rate:,.0f} a second ({label})")
            runs.append({(t.problem, t.config): t.runtime_s for t in timings if t.runtime_s})
        first, second = runs
        differences = [abs(second[key] / first[key] - 1) for key in first.keys() & second.keys()]
        print(f"Median difference between the two: {statistics.median(differences):.2%}")
        print(_hardware(measurer.conditions.environment))


def launch() -> None:
    """The host time of `gemmwise_kernels.matmul` on a repeated shape."""

    report = new_table(
        *("Host time, us", "config", "matmul", "our kernels alone", "bare Triton", "torch.mm"),
        "ratio to Triton",
    )
    with open_measurer() as measurer:
        # Here, since it needs torch.
        from tests.benchmarks.kernels.host_time import host_seconds

        work = choose_work(read_entries(_HOST_SHAPES, {}), measurer.gpu, top=1)
        for problem, (config,) in work.items():
            times = host_seconds(problem)
            figures = (f"{seconds * 1e6:.1f}" for seconds in times.values())
            ratio = times["matmul"] / times["triton"]
            report.add_row(str(problem), str(config), *figures, f"{ratio:.2f}")
        print(_hardware(measurer.conditions.environment))
    print_report(report)


def _hardware(environment: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {value}" for name, value in environment.items())
