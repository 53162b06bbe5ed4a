"""`gemmwise workload` and `gemmwise range`."""

import re
from typing import Annotated, Any

import typer

from gemmwise._fields import shown
from gemmwise.cli import options, output, questions, sources, tailoring
from gemmwise.errors import InputError
from gemmwise.formats.typed import problem_fields, read_size
from gemmwise.workloads import DEFAULT_MAX_LOSS, DEFAULT_PRICED, Interval, RangeCover, Workload

_SHOWN_INTERVALS = 6
_GUARANTEES = {
    "exact": "Every M was priced.",
    "stepwise": "{:,} values of M were priced, one or more between any two multiples of 16.",
    "sampled": "Only {:,} values of M were priced; the others may lose more. Raise --max-priced.",
}


def workload(
    context: typer.Context,
    shapes: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE_OR_SHAPE[:REPEAT]...",
            help=f"{sources.HELP} With :32, it runs 32 times.",
        ),
    ],
    gpu: options.Gpu,
    precision: sources.Precision = None,
    layout: sources.Layout = None,
    tokens: sources.Tokens = None,
    tensor_parallel: sources.TensorParallel = 1,
    count: Annotated[int, typer.Option("--count", "-n", help="Configs of each, in JSON.")] = 1,
    backend: options.Backend = "triton",
    method: questions.Method = "profiler",
    cache: questions.Cache = "cold",
    url: options.Url = None,
    revision: questions.Revision = None,
    as_json: options.AsJson = False,
    properties: tailoring.Properties = None,
    flags: tailoring.Flags = None,
    constraints: tailoring.Constraints = None,
) -> None:
    """Show the best config of each of many GEMMs, and their total time."""
    repeats = sources.read_repeats(context, shapes)
    with questions.answering(context) as (answerer, question):
        try:
            answer = answerer.rank_workload(repeats.items(), **question, count=count)
        except InputError as error:
            # Its place in the request means nothing to someone who gave a trace or a model.
            if place := re.match(r"problems\[(\d+)\]", error.field):
                raise InputError(str(list(repeats)[int(place[1])]), error.reason) from None
            raise
    (output.print_json if as_json else _print_workload)(answer)


def cover_range(
    context: typer.Context,
    m: Annotated[str, typer.Argument(metavar="M", help="A range, 1-4096, or a list, 1,8,64.")],
    n: Annotated[str, typer.Argument(metavar="N")],
    k: Annotated[str, typer.Argument(metavar="K")],
    gpu: options.Gpu,
    max_loss: Annotated[
        float, typer.Option(help="0.05 allows 5% more time than the best config takes.")
    ] = DEFAULT_MAX_LOSS,
    max_priced: Annotated[
        int, typer.Option(help="How many values of M may be priced.")
    ] = DEFAULT_PRICED,
    precision: options.Precision = "bf16",
    layout: options.Layout = "TN",
    backend: options.Backend = "triton",
    method: questions.Method = "profiler",
    cache: questions.Cache = "cold",
    url: options.Url = None,
    revision: questions.Revision = None,
    as_json: options.AsJson = False,
    batch: questions.Batch = 1,
    lda: questions.Leading = None,
    ldb: questions.Leading = None,
    ldd: questions.Leading = None,
    bias: questions.Bias = False,
    beta: questions.Beta = 0,
    activation: questions.Activation = None,
    scaling: questions.Scaling = None,
    fast_accum: questions.FastAccum = True,
    groups: questions.Groups = None,
    group_axis: questions.GroupAxis = None,
) -> None:
    """List the fewest configs that stay near the best for every M, with their intervals."""
    texts = questions.problem_texts(context)
    del texts["m"]
    with questions.answering(context) as (answerer, question):
        cover = answerer.cover_range(
            problem_fields(texts),
            **question,
            **_m_arguments(m),
            max_loss=max_loss,
            max_priced=max_priced,
        )
    (output.print_json if as_json else _print_cover)(cover)


def _m_arguments(text: str) -> dict[str, Any]:
    if ends := re.fullmatch(r"([0-9]+)(?:-|\.\.|:)([0-9]+)", text.strip()):
        return {"m_min": read_size("m_min", ends[1]), "m_max": read_size("m_max", ends[2])}
    if re.fullmatch(r"[0-9]+([\s,]+[0-9]+)*", text.strip()):
        return {"m_values": [read_size("m", size) for size in re.findall(r"[0-9]+", text)]}
    raise InputError("m", f"got {shown(text)}; give a range such as 1-4096, or a list: 1,8,64")


def _print_workload(answer: Workload) -> None:
    output.print_heading(output.counted(len(answer.entries), "problem"), answer)
    totals = answer.totals
    rows = [["problem", "repeat", "best config", "time", "cuBLAS", "share", "basis"]]
    for entry in answer.entries:
        best, vendor = entry.ranking.configs[0], entry.ranking.vendor
        times = [output.duration(each.runtime_s) if each else "" for each in (best, vendor)]
        share = f"{entry.repeat * best.runtime_s / totals.runtime_s:.1%}"
        problem = str(entry.ranking.problem)
        rows.append([problem, f"{entry.repeat:,}", str(best.config), *times, share, best.basis])
    output.print_table(rows, "<><>>><")
    total, low, high = map(output.duration, (totals.runtime_s, *totals.runtime_range_s))
    print(f"\nTotal: {total} ({low} to {high}), {totals.energy_joules:.3g} J")
    if totals.vendor_runtime_s is not None:
        vendor_s, mixed_s = map(output.duration, (totals.vendor_runtime_s, totals.mixed_runtime_s))
        print(f"cuBLAS alone: {vendor_s}; the faster of the two for each problem: {mixed_s}")


def _print_cover(cover: RangeCover) -> None:
    output.print_heading(f"Mx{str(cover.problem).partition('x')[2]}", cover)
    rows = [["config", "worst loss", "M"]]
    for entry in cover.configs:
        spans = [_interval(each) for each in entry.intervals[:_SHOWN_INTERVALS]]
        if more := len(entry.intervals) - len(spans):
            spans.append(f"and {more:,} more in --json")
        rows.append([str(entry.config), f"{entry.worst_loss:.1%}", ", ".join(spans)])
    output.print_table(rows, "<><")
    print(f"\n{_GUARANTEES[cover.guarantee].format(cover.priced)}")


def _interval(interval: Interval) -> str:
    low, high = interval.m_min, interval.m_max
    return str(low) if low == high else f"{low}-{high}"
