"""Searching for many batches' best configs on a GPU, while the compilers stay busy."""

import functools
import itertools
import math
import random
import statistics
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import torch

from gemmwise.backends.moe.launches import Launches, launches
from gemmwise.model.answers.moe import LayerModel
from gemmwise.types.config import Config
from gemmwise.types.problem import Problem
from gemmwise.types.timing import Timing
from gemmwise_kernels.measuring.measurer import Calls
from gemmwise_kernels.moe.arguments import Variant, all_rows
from gemmwise_kernels.moe.check import Inputs
from gemmwise_kernels.moe.measurer import MoeMeasurer, bind
from gemmwise_kernels.triton.tensors import TORCH_DTYPES
from tests.benchmarks.moe import search

RUN_TIME = ("GROUP_SIZE_M", "GDC_EARLY")
"""They only order the tiles and signal the next kernel, so one binary stands for all values."""
_AT_ONCE = 6
"""Batches, so that some have configs to time while the others' compile."""
_POLL_S = 0.05
_LIKELY, _RANDOM = 16, 12
"""How many tiles join those that the search chose."""
_ROUNDS = ((32, 0), (10, 0.5e-3))
"""How many of the fastest configs run again, and for about how many seconds each."""
_HELD_OUT_ROUNDS = ((48, 0), (20, 1e-3), (10, 3e-3))
"""The best of many noisy timings is too fast, which a score feels more than a fit does."""
_WITHIN_REACH = 2.0
_DISPLACING_S = 50e-6


@dataclass(eq=False)
class Search:
    name: str
    model: LayerModel
    tokens: int
    is_held_out: bool
    """Then each config's output is checked, and the fastest run more often."""
    is_whole: bool = False
    """Whether to time the whole space, which shows what the search would miss."""
    space: dict[Config, None] = field(default_factory=dict)
    screened_s: dict[Config, tuple[float, float]] = field(default_factory=dict)
    due: list[Config] = field(default_factory=list)
    variants: list[Variant] = field(default_factory=list)
    inputs: dict[Problem, Inputs] = field(default_factory=dict)

    @functools.cached_property
    def launches(self) -> Launches:
        return launches(self.model.layer, self.tokens, self.model.routing)

    def advance(self, measurer: MoeMeasurer) -> None:
        """Choose the configs to time next, and start compiling them."""
        if self.space:
            self.due = search.next_configs(
                self.screened_s, self.space, self.model.backend.tunes_down
            )
        else:
            self.space = dict.fromkeys(search.space_of(self.model, self.tokens))
            first = search.first_configs(self.model, self.tokens, self.space)
            self.due = list(self.space) if self.is_whole else first
        self.variants = []
        for problem in self.launches:
            configs = self.model.as_launched(problem, self.due)
            self.variants += measurer.compile_ahead(problem, configs)

    def screen(self, measurer: MoeMeasurer) -> None:
        both = []
        for problem in self.launches:
            configs = self.model.as_launched(problem, self.due)
            samples = measurer.sample(self._bound(measurer, problem, configs), 1)
            both.append([min(samples.get(config, [math.inf])) for config in configs])
        self.screened_s |= zip(self.due, zip(*both, strict=True), strict=True)

    def _bound(self, measurer: MoeMeasurer, problem: Problem, configs: list[Config]) -> Calls:
        """Those that compile. They are unchecked, since the reference takes longer than they do."""
        if problem not in self.inputs:
            self.inputs[problem] = Inputs(problem, measurer.backend, measurer.device)
            self.inputs[problem].fill(exact=False)
        shape, dtype = (all_rows(problem), problem.n), TORCH_DTYPES[problem.d.dtype.name]
        d, calls = torch.empty(shape, dtype=dtype, device=measurer.device), {}
        for config in configs:
            if not measurer.failure((launch := measurer.plan(problem, config)).variant):
                tensors = self.inputs[problem].buffers(config.tile_m, d)
                calls[config] = bind(launch, tensors, measurer.arch)
        return calls

    def finish(self, measurer: MoeMeasurer) -> Iterator[Timing]:
        """Time them all again in one go, so that a drifting clock favours none."""
        configs = [*self.screened_s, *self.due, *self._further(measurer)]
        for problem in self.launches:
            launched = list(dict.fromkeys(self.model.as_launched(problem, configs)))
            if self.is_held_out:
                self.inputs.clear()
                checked = measurer.prepare(problem, launched)
                yield from checked.failures
                times_s = _timed(measurer, checked.calls, _HELD_OUT_ROUNDS)
            else:
                times_s = _timed(measurer, self._bound(measurer, problem, launched), _ROUNDS)
            yield from (Timing(problem, *each) for each in times_s.items())

    def _further(self, measurer: MoeMeasurer) -> list[Config]:
        """Tiles that other batches have compiled: the model's favourites, and some at random.

        A fit that saw only winners would not know what loses.
        """
        timed = set(map(search.tile_of, self.screened_s))
        shuffled = random.Random(self.name).sample(list(self.space), len(self.space))
        by_tile = {search.tile_of(each): each for each in shuffled}
        configs = [each for tile, each in by_tile.items() if tile not in timed]
        if not configs:
            return []

        def is_compiled(config: Config) -> bool:
            launched = ((p, *self.model.as_launched(p, [config])) for p in self.launches)
            return measurer.has_compiled(measurer.plan(*each).variant for each in launched)

        likely = (configs[row] for row in self.model.price(self.tokens, configs).order())
        return [
            *itertools.islice(filter(is_compiled, likely), _LIKELY),
            *itertools.islice(filter(is_compiled, configs), _RANDOM),
        ]


def sweep(
    measurer: MoeMeasurer, searches: Iterable[Search], deadline: float
) -> Iterator[tuple[Search, list[Timing]]]:
    """Those that finish in time. None waits for a slow compilation of another."""
    waiting, running = iter(searches), []
    while time.monotonic() < deadline:
        for each in itertools.islice(waiting, _AT_ONCE - len(running)):
            each.advance(measurer)
            running.append(each)
        if not running:
            return
        if not (ready := next((e for e in running if measurer.has_compiled(e.variants)), None)):
            time.sleep(_POLL_S)
            continue
        if not ready.is_whole:
            ready.screen(measurer)
            ready.advance(measurer)
        if ready.is_whole or not ready.due:
            running.remove(ready)
            yield ready, list(ready.finish(measurer))


def _timed(
    measurer: MoeMeasurer, calls: Calls, rounds: Iterable[tuple[int, float]]
) -> dict[Config, float]:
    samples = measurer.sample(calls, 1)
    best_s = min(itertools.chain(*samples.values()), default=math.inf)
    for count, budget_s in rounds:
        ordered = sorted(samples, key=lambda config: statistics.median(samples[config]))
        again = {c: calls[c] for c in ordered[:count] if min(samples[c]) < _WITHIN_REACH * best_s}
        repeats = max(round(budget_s / (best_s + _DISPLACING_S)), 2)
        for config, times_s in measurer.sample(again, repeats).items():
            samples[config] += times_s
    return {config: statistics.median(times_s) for config, times_s in samples.items()}
