"""The commands for nvFuser. They need an sm90 GPU and nvFuser 0.2.36."""

import os
import random
from pathlib import Path
from typing import Annotated

import typer

from gemmwise.formats.timings_file import read_timings
from gemmwise.hardware.gpus import find_gpu
from gemmwise.types.errors import InputError
from tests.benchmarks import SHAPES
from tests.benchmarks.model.unseen import seen_shapes
from tests.benchmarks.nvfuser import duel, sweep
from tests.benchmarks.support.options import read_problems
from tests.benchmarks.support.reporting import new_table, print_report

Source = Annotated[Path, typer.Argument(help="A list of shapes.")]


def nvfuser_sweep(
    output: Annotated[Path, typer.Option("--output", "-o", help="Resumed if it exists.")],
    source: Source = SHAPES / "bf16.csv",
    gpu: Annotated[str, typer.Option(help="The one in this machine.")] = "h100",
    shapes: Annotated[int, typer.Option(min=1, help="How many to add to the file.")] = 80,
    count: Annotated[int, typer.Option(min=2, help="Configs for each shape.")] = 28,
    vary_layouts: Annotated[bool, typer.Option(help="Give half of them another layout.")] = True,
    processes: Annotated[int, typer.Option(min=1)] = len(os.sched_getaffinity(0)),
) -> None:
    """Record a sweep of nvFuser's kernels, with its own choice among them."""

    timings = read_timings(output).timings if output.exists() else ()
    done = {(t.problem.m, t.problem.n, t.problem.k) for t in timings}
    problems = [p for p in read_problems([str(source)]) if (p.m, p.n, p.k) not in done]
    problems = random.Random(0).sample(problems, min(shapes, len(problems)))
    if work := dict(sweep.plan(problems, find_gpu(gpu), count, vary_layouts)):
        sweep.record_in_parallel(work, output, processes)


def nvfuser_duel(
    plugin: Annotated[Path, typer.Option(exists=True, help="From `nvfuser build-plugin`.")],
    source: Source = SHAPES / "unseen-16-bit.csv",
) -> None:
    """Time nvFuser with and without the plug-in; exit with 1 unless it is clearly faster."""

    problems, seen = read_problems([str(source)]), seen_shapes()
    for problem in (p for p in problems if (p.m, p.n, p.k) in seen):
        raise InputError(str(source), f"a shipped fit has seen the shape of {problem}")
    pairs = list(duel.run(problems, duel.ALONE | {duel.PLUGIN: str(plugin.resolve())}))

    table = new_table("Problem", "alone us", "plug-in us", "speed", "warm", "kernel")
    for problem, (own, ours) in zip(problems, pairs, strict=True):
        table.add_row(
            str(problem),
            *(f"{each.cold_s * 1e6:.2f}" for each in (own, ours)),
            *(f"{speed:.3f}" for speed in (own.cold_s / ours.cold_s, own.warm_s / ours.warm_s)),
            "same" if own.kernel == ours.kernel else "ours",
        )
    print_report(table)
    is_met, summary = duel.verdict(pairs)
    print(summary)
    raise typer.Exit(0 if is_met else 1)
