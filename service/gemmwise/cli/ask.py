"""`gemmwise rank` and `gemmwise estimate`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

import gemmwise
from gemmwise._arguments import DEFAULT_COUNT
from gemmwise._fields import defaults_of
from gemmwise.cli import options, output, tailoring
from gemmwise.errors import InputError
from gemmwise.formats.shape_lists import parse_shape
from gemmwise.formats.typed import parse_config, problem_fields
from gemmwise.problem import ACTIVATIONS, Problem


def _of_problem(help_text: str, *names: str) -> Any:
    return typer.Option(*names, help=help_text, rich_help_panel="More about the GEMM")


Shape = Annotated[list[str], typer.Argument(metavar="M N K", help="Or one word: MxNxK.")]
Batch = Annotated[int, _of_problem("How many equal GEMMs.")]
Leading = Annotated[int | None, _of_problem("A leading dimension; dense by default.")]
Bias = Annotated[bool, _of_problem("A row vector is added.", "--bias")]
Beta = Annotated[float, _of_problem("Anything but 0 reads a full C.")]
Activation = Annotated[str | None, _of_problem(f"One of {', '.join(ACTIVATIONS)}.")]
Scaling = Annotated[str | None, _of_problem("Of 8-bit inputs: tensor or row.")]
FastAccum = Annotated[bool, _of_problem("Fast accumulation, for fp8.")]
Groups = Annotated[str | None, _of_problem("The group sizes of a grouped mm: 64,128,32.")]
GroupAxis = Annotated[str | None, _of_problem("What the groups divide: m, n or k.")]
Method = Annotated[str, typer.Option(help="profiler, events, graph or inductor.")]
Cache = Annotated[str, typer.Option(help="The L2's state: cold or warm.")]
Revision = Annotated[str | None, typer.Option(help="Pin one of a server's calibrations.")]


def rank(
    context: typer.Context,
    shape: Shape,
    gpu: options.Gpu,
    precision: options.Precision = "bf16",
    layout: options.Layout = "TN",
    count: Annotated[int, typer.Option("--count", "-n", help="How many configs.")] = DEFAULT_COUNT,
    backend: options.Backend = "triton",
    method: Method = "profiler",
    cache: Cache = "cold",
    url: options.Url = None,
    revision: Revision = None,
    as_json: options.AsJson = False,
    batch: Batch = 1,
    lda: Leading = None,
    ldb: Leading = None,
    ldd: Leading = None,
    bias: Bias = False,
    beta: Beta = 0,
    activation: Activation = None,
    scaling: Scaling = None,
    fast_accum: FastAccum = True,
    groups: Groups = None,
    group_axis: GroupAxis = None,
    properties: tailoring.Properties = None,
    flags: tailoring.Flags = None,
    constraints: tailoring.Constraints = None,
) -> None:
    """List the best configs for a GEMM, with cuBLAS's time beside them."""
    with _asking(context) as (source, question):
        ranking = source.rank(**question, count=count)
    (output.print_json if as_json else output.print_ranking)(ranking)


def estimate(
    context: typer.Context,
    shape: Shape,
    gpu: options.Gpu,
    config: Annotated[
        str | None,
        typer.Option(
            "--config",
            "-c",
            help="JSON, or words: 'tma 128x256x64 stages=3 warps=8'.",
            show_default="the best",
        ),
    ] = None,
    precision: options.Precision = "bf16",
    layout: options.Layout = "TN",
    backend: options.Backend = "triton",
    method: Method = "profiler",
    cache: Cache = "cold",
    url: options.Url = None,
    revision: Revision = None,
    as_json: options.AsJson = False,
    batch: Batch = 1,
    lda: Leading = None,
    ldb: Leading = None,
    ldd: Leading = None,
    bias: Bias = False,
    beta: Beta = 0,
    activation: Activation = None,
    scaling: Scaling = None,
    fast_accum: FastAccum = True,
    groups: Groups = None,
    group_axis: GroupAxis = None,
    properties: tailoring.Properties = None,
    constraints: tailoring.Constraints = None,
) -> None:
    """Show one config's time, bottleneck and silicon metrics."""
    with _asking(context) as (source, question):
        if config is not None:
            chosen = parse_config(config)
        elif best := source.rank(**question, count=1).configs:
            chosen = best[0].config
        else:
            raise InputError("config", "every config has failed on this problem; name one")
        answer = source.estimate(**question, config=chosen)
    (output.print_json if as_json else output.print_estimate)(answer)


def problem_texts(context: typer.Context) -> dict[str, str]:
    given = context.params
    return {name: str(given[name]) for name in defaults_of(Problem) if given.get(name) is not None}


@contextmanager
def _asking(context: typer.Context) -> Iterator[tuple[Any, dict[str, Any]]]:
    shape = context.params["shape"]
    for word in shape:
        if word.startswith("-") and not word[1:2].isdigit():
            raise InputError(word, f"is no option; see `gemmwise {context.info_name} --help`")
    problem = Problem(*parse_shape(" ".join(shape)), **problem_fields(problem_texts(context)))
    with answering(context) as (source, question):
        yield source, question | {"problem": problem}


@contextmanager
def answering(context: typer.Context) -> Iterator[tuple[Any, dict[str, Any]]]:
    """The client or the package itself, which answer alike, and the options as their arguments."""
    given = context.params
    question = {name: given[name] for name in ("gpu", "backend", "method", "cache")}
    question |= tailoring.arguments(context)
    if given["url"]:
        with gemmwise.Client(given["url"]) as client:
            yield client, question | {"revision": given["revision"]}
    elif given["revision"]:
        raise InputError("--revision", "needs the server that holds it; give --url")
    else:
        yield gemmwise, question
