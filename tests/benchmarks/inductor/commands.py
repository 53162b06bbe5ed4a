"""The command `inductor`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from gemmwise.cli.measuring import require_gpu_extra
from gemmwise.types.errors import GemmwiseError
from tests.benchmarks import SHAPES
from tests.benchmarks.inductor.report import render
from tests.benchmarks.inductor.results import append_result, read_results
from tests.benchmarks.inductor.run import name_of, run
from tests.benchmarks.support.options import read_problems
from tests.benchmarks.support.reporting import print_report


def inductor(
    sources: Annotated[
        list[str] | None,
        typer.Argument(help="Shapes, or lists of them.", show_default="models.csv"),
    ] = None,
    results: Annotated[
        Path, typer.Option(help="Keeps each result; what it holds is not run again.")
    ] = Path("inductor-results.jsonl"),
    top_k: Annotated[int, typer.Option(min=1, help="Configs for Inductor to time.")] = 3,
    block: Annotated[bool, typer.Option(help="Also compile a transformer block.")] = True,
) -> None:
    """Compile GEMMs from cold caches with stock max-autotune, and with the plug-in's two modes."""

    problems = read_problems(sources or [str(SHAPES / "models.csv")])
    subjects = [*problems, *([None] if block else [])]
    done = {result.subject: result for result in read_results(results, top_k)}
    wanted = [each for each in subjects if name_of(each) not in done]
    if wanted:
        require_gpu_extra()
    for subject, outcome in zip(wanted, run(wanted, top_k), strict=True):
        if not isinstance(outcome, GemmwiseError):
            append_result(results, outcome, top_k)
            done[outcome.subject] = outcome
            print(f"Compiled {outcome.subject}", file=sys.stderr)
        elif done:
            print(f"Left out {name_of(subject)}: {outcome}", file=sys.stderr)
        else:
            raise outcome
    print_report(render([done[name] for name in map(name_of, subjects) if name in done]))
    if failed := sum(name_of(subject) not in done for subject in subjects):
        raise GemmwiseError(f"{failed} of {len(subjects)} failed, and are not in these figures")
