"""Our tables against an engine's default and its shipped table, timed as its own benchmark does.

That is, in CUDA graphs of ten layers, with a fresh random routing for each replay. Only the two
GEMMs run: the sort, the activation and the sum are compiled operators of the whole engine.
"""

import statistics
from collections.abc import Callable, Iterator, Sequence

import torch
from rich.table import Table

from gemmwise.backends.moe.launches import launches
from gemmwise.model.answers import moe_tables
from gemmwise.model.answers.moe import LayerModel
from gemmwise.types.config import Config
from gemmwise.types.errors import GemmwiseError
from gemmwise_kernels.measuring.vendor import Call
from gemmwise_kernels.moe.measurer import MoeMeasurer, bind
from gemmwise_kernels.moe.sorting import order_rows
from tests.benchmarks.moe.layers import configs_of
from tests.benchmarks.moe.shipped_tables import ShippedTables
from tests.benchmarks.support.reporting import new_table

_LAYERS_IN_A_GRAPH = 10

Contenders = dict[str, tuple[Config, Config]]
"""By name: the configs of the two GEMMs."""


def line_up(
    model: LayerModel, sizes: Sequence[int], shipped: ShippedTables | None
) -> dict[int, Contenders]:
    theirs = shipped.of(model.layer, model.gpu, model.backend) if shipped else []
    by_size = {}
    for batch in moe_tables.tables(model, sizes).batches:
        tokens = batch.tokens
        by_size[tokens] = {"ours": configs_of(batch.chosen), "default": configs_of(batch.default)}
        if theirs:
            entries = [moe_tables.nearest_entry(each, tokens) for each in theirs]
            configs, faults = moe_tables.accept_entries(model, tokens, entries)
            if faults:
                print(f"At {tokens} tokens, the shipped entry is refused: {faults}")
            else:
                by_size[tokens]["shipped"] = configs[0], configs[1]
        pair = launches(model.layer, tokens, model.routing)
        by_size[tokens] = {
            name: tuple(model.as_launched(p, [c])[0] for p, c in zip(pair, configs, strict=True))
            for name, configs in by_size[tokens].items()
        }
    return by_size


def compile_ahead(measurer: MoeMeasurer, model: LayerModel, lineup: dict[int, Contenders]) -> None:
    for tokens, contenders in lineup.items():
        for gemm, problem in enumerate(launches(model.layer, tokens, model.routing)):
            measurer.compile_ahead(problem, [configs[gemm] for configs in contenders.values()])


def graph_timer(calls: Sequence[Call]) -> Callable[[], float]:
    """Each call of the result replays the graph, and gives the seconds of one layer."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in list(calls) * _LAYERS_IN_A_GRAPH:
            call()
    graph.replay()

    def replay() -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda.synchronize()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3 / _LAYERS_IN_A_GRAPH

    return replay


def time_contenders(
    measurer: MoeMeasurer,
    model: LayerModel,
    tokens: int,
    contenders: Contenders,
    routings: int,
    timer: Callable[[Sequence[Call]], Callable[[], float]] = graph_timer,
) -> dict[str, float]:
    """Mean seconds. All get the same routings, in turn, and equal configs are timed once."""
    layer, pair = model.layer, launches(model.layer, tokens, model.routing)
    checkers = [measurer.checker(problem) for problem in pair]
    if "shipped" in contenders:
        launched = map(measurer.plan, pair, contenders["shipped"])
        if any(measurer.failure(each.variant) for each in launched):
            print(f"At {tokens} tokens, the shipped entry does not launch.")
            contenders = {name: each for name, each in contenders.items() if name != "shipped"}
    replays, counter = {}, torch.zeros(1, device=measurer.device)
    for configs in dict.fromkeys(contenders.values()):
        calls = []
        for problem, config, checker in zip(pair, configs, checkers, strict=True):
            launch = measurer.plan(problem, config)
            if failure := measurer.failure(launch.variant):
                raise GemmwiseError(f"{problem}: {config}: {failure}")
            calls.append(bind(launch, checker.tensors(config.tile_m), measurer.arch))
            calls[-1]()
            if wrong := checker.count_wrong():
                raise GemmwiseError(f"{problem}: {config}: {wrong:,} elements are wrong")
            # In an engine, other kernels part the GEMMs, so none starts while another runs.
            if launch.variant.dependent_launch:
                calls.append(counter.neg_)
        replays[configs] = calls
    for problem, checker in zip(pair, checkers, strict=True):
        checker.make_realistic(problem)
    replays = {configs: timer(calls) for configs, calls in replays.items()}

    times: dict[tuple[Config, Config], list[float]] = {configs: [] for configs in replays}
    generator = torch.Generator().manual_seed(tokens)
    for turn in range(routings):
        scores = torch.rand(tokens, layer.experts, generator=generator)
        experts = scores.topk(layer.top_k).indices.flatten()
        for tile_m in {configs[0].tile_m for configs in replays}:
            order = order_rows(pair.up, model.backend, experts, tile_m)
            for checker in checkers:
                for name, tensor in order._asdict().items():
                    checker.tensors(tile_m)[name].copy_(tensor)
        for configs in list(replays)[:: (-1) ** turn]:
            times[configs].append(replays[configs]())
    return {name: statistics.fmean(times[configs]) for name, configs in contenders.items()}


def rows(times: dict[int, dict[str, float]]) -> Iterator[str]:
    """Our speed over each rival's: the geometric mean, and the worst with its batch size."""
    for rival in ("default", "shipped"):
        gains = {tokens: t[rival] / t["ours"] for tokens, t in times.items() if rival in t}
        worst = min(gains, key=gains.__getitem__, default=None)
        yield f"{statistics.geometric_mean(gains.values()):.3f}" if gains else ""
        yield f"{gains[worst]:.3f} at {worst}" if worst else ""


def new_report(title: str) -> Table:
    return new_table(title, "vs default", "worst", "vs shipped", "worst")
