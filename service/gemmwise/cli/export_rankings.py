"""`gemmwise export table` and `gemmwise export triton-configs`."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated

import typer

from gemmwise.cli import options, output, questions, sources
from gemmwise.formats.pinned_table import table_text
from gemmwise.formats.triton_knobs import KERNELS, checked_names, parse_names
from gemmwise.formats.triton_source import configs_source
from gemmwise.types.arguments import DEFAULT_COUNT
from gemmwise.types.checks import one_of
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.pinned_tables import RefusedProblem
from gemmwise.types.rankings import Ranking

_SHOWN_REFUSALS = 20

Count = Annotated[int, typer.Option("--count", "-n", min=1, help="Configs of each problem.")]


def table(
    context: typer.Context,
    shapes: sources.Sources,
    gpu: options.Gpu,
    path: options.Output = None,
    backend: options.Backend = "triton",
    count: Count = DEFAULT_COUNT,
    precision: sources.Precision = None,
    layout: sources.Layout = None,
    scaling: options.Scaling = None,
    scale_block: options.ScaleBlock = None,
    zero_points: options.ZeroPoints = False,
    tokens: sources.Tokens = None,
    tensor_parallel: sources.TensorParallel = 1,
    expert_parallel: sources.ExpertParallel = 1,
    like: sources.Like = None,
    columns: sources.Columns = None,
    key: sources.Key = None,
    method: questions.Method = "profiler",
    cache: questions.Cache = "cold",
    url: options.Url = None,
    database: options.Database = None,
    shipped: options.Shipped = False,
    revision: questions.Revision = None,
) -> None:
    """Write the best configs of some GEMMs at one revision, for builds that have no service."""
    problems = list(sources.read_repeats(context, shapes))
    with questions.answering(context) as (api, question):
        pinned = api.pin_table(problems, **question, count=count)
    _report(pinned.refused)
    summary = f"{output.counted(len(pinned.rankings), 'problem')} at revision {pinned.revision}"
    output.write(table_text(pinned), path, summary)


def triton_configs(
    context: typer.Context,
    shapes: sources.Sources,
    gpu: options.Gpu,
    path: options.Output = None,
    count: Count = 3,
    name: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FIELD=KNOB",
            help="Your kernel's name for tile_m, tile_n, tile_k or swizzle; swizzle= if it has "
            "none. Naming split_k or swap_operands allows configs that use it.",
            show_default="BLOCK_M, BLOCK_N, BLOCK_K and GROUP_M",
        ),
    ] = None,
    kernel: Annotated[
        str, typer.Option(help="What your kernel is like: tiled, tma or persistent.")
    ] = "tiled",
    backend: options.Backend = "triton",
    precision: sources.Precision = None,
    layout: sources.Layout = None,
    scaling: options.Scaling = None,
    scale_block: options.ScaleBlock = None,
    zero_points: options.ZeroPoints = False,
    tokens: sources.Tokens = None,
    tensor_parallel: sources.TensorParallel = 1,
    expert_parallel: sources.ExpertParallel = 1,
    like: sources.Like = None,
    columns: sources.Columns = None,
    key: sources.Key = None,
    method: questions.Method = "profiler",
    cache: questions.Cache = "cold",
    url: options.Url = None,
    database: options.Database = None,
    shipped: options.Shipped = False,
    revision: questions.Revision = None,
) -> None:
    """Write a list for @triton.autotune that holds the best configs of each GEMM.

    With --kernel tma or persistent, add any pre_hook yourself.
    """
    names = parse_names("--name", ",".join(name or ()))
    checked_names({field: knob for field, knob in names.items() if knob or field != "swizzle"})
    kernel = one_of("--kernel", kernel, KERNELS)
    problems = list(sources.read_repeats(context, shapes))
    chosen: set[Config] = set()
    with questions.answering(context) as (api, question):
        pinned = api.pin_table(problems, **question, count=1)
        question |= {"revision": pinned.revision}
        refused = list(pinned.refused)
        for problem in (ranking.problem for ranking in pinned.rankings):
            best = _suited(functools.partial(api.rank, problem, **question), kernel, names)
            chosen.update(best[:count])
            if not best:
                refused.append(RefusedProblem(problem, f"no {kernel} config can run it"))
    _report(refused)
    if not chosen:
        raise InputError(
            "--kernel", f"no {kernel} config suits any problem; try another kernel or backend"
        )
    comments = (
        f"From `gemmwise export triton-configs`: the best {count} for each of "
        f"{output.counted(len(problems) - len(refused), 'problem')}, for a {kernel} kernel.",
        f"GPU {pinned.gpu}, backend {pinned.backend}, revision {pinned.revision}.",
    )
    source = configs_source(chosen, names, comments)
    output.write(source, path, output.counted(source.count("triton.Config("), "config"))


def _suited(rank: Callable[..., Ranking], kernel: str, names: Mapping[str, str]) -> list[Config]:
    """The configs that a user's kernel can take, best first. `tl.arange` needs powers of two."""
    configs = [
        config
        for config in (entry.config for entry in rank(count=None).configs)
        if config.kernel == kernel
        and all(side.bit_count() == 1 for side in (config.tile_m, config.tile_n, config.tile_k))
    ]
    if "swap_operands" not in names:
        # For 4-bit weights, every config that is proposed is swapped.
        unswapped = [config for config in configs if not config.swap_operands]
        configs = unswapped or [dataclasses.replace(c, swap_operands=False) for c in configs]
    if "split_k" not in names:
        # With a long K, every one may be split.
        configs = [dataclasses.replace(config, split_k=1) for config in configs]
    ranked = rank(candidates=dict.fromkeys(configs)).configs if configs else ()
    return [entry.config for entry in ranked]


def _report(refused: Sequence[RefusedProblem]) -> None:
    for each in refused[:_SHOWN_REFUSALS]:
        print(output.one_line(f"Left out {each.problem}: {each.reason}"), file=sys.stderr)
    if more := len(refused[_SHOWN_REFUSALS:]):
        print(f"Left out {more:,} more", file=sys.stderr)
