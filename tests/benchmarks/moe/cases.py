"""Timings of a layer's two GEMMs, from our sweep files or from a table with a row for both."""

import csv
import functools
import gzip
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from gemmwise.backends import find_backend
from gemmwise.backends.moe.backend import KERNELS, MoeBackend, tiled
from gemmwise.backends.moe.launches import Launches, launches_for
from gemmwise.backends.table import ConfigTable
from gemmwise.formats.timings_file import read_timings
from gemmwise.hardware.gpus import Gpu, find_gpu
from gemmwise.model.answers.measurements import summarise
from gemmwise.types.config import Config
from gemmwise.types.moe import MoeLayer
from gemmwise.types.problem import Problem, given_scales
from gemmwise.types.timing import Conditions, Timing, TimingBatch
from tests.benchmarks.moe.layers import held_out_sizes, sizes_of

_DTYPES = {"bf16": {}, "fp8_block": {"precision": "fp8", "scaling": "block"}}
_CONFIG_COLUMNS = ("tile_m", "tile_n", "tile_k", "group_m", "warps", "stages")


@dataclass(frozen=True, eq=False)
class Case:
    """One layer at one batch size."""

    gpu: Gpu
    backend: MoeBackend
    layer: MoeLayer
    tokens: int
    launches: Launches
    times_s: dict[Config, tuple[float, float]]
    is_recorded: bool = True
    """Whether its timings are the project's to ship. Those of an outside table are not."""

    def batch(self) -> TimingBatch:
        timings = tuple(
            Timing(problem, *each)
            for problem, times_s in zip(self.launches, self.by_gemm, strict=True)
            for each in times_s.items()
        )
        return TimingBatch(Conditions(self.gpu.name, self.backend.name), timings)

    @functools.cached_property
    def by_gemm(self) -> tuple[dict[Config, float], dict[Config, float]]:
        """The times, by the configs as each GEMM is launched with them."""
        up_s, down_s = zip(*self.times_s.values(), strict=True)
        downs = _as_launched(self.backend, self.launches.down, self.times_s)
        return dict(zip(self.times_s, up_s, strict=True)), dict(zip(downs, down_s, strict=True))

    @property
    def is_held_out(self) -> bool:
        return self.sizes in held_out_sizes()

    @property
    def sizes(self) -> tuple[int, int, int]:
        return sizes_of(self.layer)

    @property
    def kind(self) -> str:
        types = self.launches.up.types
        if self.layer.scaling == "block":
            return "block fp8"
        if types.a.bits == types.b.bits:
            return "16-bit" if types.a.bits == 16 else "fp8" if types.is_fp8 else "int8"
        return f"{types.b.name} weights"


def _as_launched(backend: MoeBackend, problem: Problem, configs: Iterable[Config]) -> ConfigTable:
    return backend.as_launched(problem, ConfigTable.of(KERNELS, list(configs)))


def read_cases(paths: Iterable[Path]) -> list[Case]:
    return [
        case
        for path in paths
        for case in (_table_cases if ".csv" in path.suffixes else _sweep_cases)(path)
    ]


def _table_cases(path: Path) -> Iterator[Case]:
    """Of vLLM's kernel on an H100. A batch's first row has `seed_counts`, its rows by expert."""
    batches: defaultdict[tuple, list[dict[str, str]]] = defaultdict(list)
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        for row in csv.DictReader(file):
            sizes = (int(row[name]) for name in ("experts", "top_k", "hidden", "n", "tokens"))
            batches[*sizes, row["dtype"]].append(row)
    for (*sizes, tokens, dtype), rows in batches.items():
        layer, counts = MoeLayer(*sizes, **_DTYPES[dtype]), rows[0]["seed_counts"].split()
        counts = list(map(int, counts))
        # These were all sorted. With fewer empty experts, vLLM makes that very launch.
        while 4 * sum(counts) <= len(counts):
            counts.remove(0)
        times_s = {
            tiled(*(int(row[name]) for name in _CONFIG_COLUMNS)): (
                float(row["up_us"]) / 1e6,
                float(row["down_us"]) / 1e6,
            )
            for row in rows
        }
        subject = find_gpu("H100_SXM"), find_backend("vllm")
        pair = launches_for(layer, tokens, counts)
        yield Case(*subject, layer, tokens, pair, times_s, is_recorded=False)


def _sweep_cases(path: Path) -> Iterator[Case]:
    """A sweep writes each batch's first GEMM, and then its second."""
    batch = read_timings(path)
    subject = find_gpu(batch.conditions.gpu), find_backend(batch.conditions.backend)
    by_problem = defaultdict(list)
    for timing in batch.timings:
        by_problem[timing.problem].append(timing)
    problems = list(by_problem)
    for up, down in zip(problems[::2], problems[1::2], strict=False):
        rows, scales = up.m + up.remote_rows, given_scales(up)
        if up.rescales_sums:
            scales["scale_block"] = None  # The layer's width says how its blocks are cut.
        layer = MoeLayer(
            len(up.groups), up.routed_top_k, up.k, down.k, up.precision, **scales,
            gated=up.n > down.k, expert_parallel=round(rows / up.m),
        )  # fmt: skip
        of_up, of_down = (summarise(by_problem[each]).configs for each in (up, down))
        times_s = {
            first: (of_up[first].runtime_s, of_down[second].runtime_s)
            for first, second in zip(of_up, _as_launched(subject[1], down, of_up), strict=True)
            if second in of_down
        }
        if times_s:
            yield Case(*subject, layer, rows // layer.top_k, Launches(up, down), times_s)
