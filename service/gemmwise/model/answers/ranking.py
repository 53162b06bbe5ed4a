"""Configs from fastest to slowest."""

from collections.abc import Sequence
from typing import NamedTuple

from gemmwise.backends.base import Backend, candidates_of
from gemmwise.backends.table import ConfigTable
from gemmwise.hardware.gpus import Gpu
from gemmwise.model.answers.evidence import evidence
from gemmwise.model.answers.measurements import Measurements
from gemmwise.model.answers.search import Rivals, Searcher, as_measured, fastest, merged
from gemmwise.model.calibration.calibration import Calibration
from gemmwise.model.physics.work import count_waves
from gemmwise.types.arguments import DEFAULT_COUNT
from gemmwise.types.checks import whole_number
from gemmwise.types.config import Config
from gemmwise.types.problem import Problem
from gemmwise.types.rankings import RankedConfig, Ranking, VendorTime
from gemmwise.types.timing import Timing


def rank(
    problem: Problem,
    gpu: Gpu,
    backend: Backend,
    calibration: Calibration,
    *,
    count: int | None = DEFAULT_COUNT,
    candidates: Sequence[Config] | None = None,
    timings: Sequence[Timing] = (),
    method: str = "profiler",
    cache: str = "cold",
) -> Ranking:
    """Rank the backend's best `count` configs (None for all), or else all of `candidates`.

    `timings` are this very problem's, taken with this method and cache state. Those that
    `weigh` believes override estimates, and a config that fails is left out or rejected.
    """
    searcher = Searcher(gpu, backend, calibration, method, cache)
    if candidates is None:
        count = None if count is None else whole_number("count", count)
        return searcher.search(problem, timings, count).ranking()
    predictor, measured = evidence(problem, *searcher.arguments, timings)
    problem, runs = predictor.problem, measured.configs
    rejected = _rejections(problem, gpu, backend, candidates, measured)
    accepted = [index for index in range(len(candidates)) if index not in rejected]
    timed = {i: runs[candidates[i]] for i in accepted if candidates[i] in runs} if runs else {}
    untimed = [index for index in accepted if index not in timed]
    estimates: list[RankedConfig] = []
    if untimed:
        table = ConfigTable.of(backend.kernels, [candidates[index] for index in untimed])
        own = candidates_of(backend, problem, gpu, table)
        estimates, _ = fastest(predictor.predict(backend, own), own, None, untimed)
    entries = merged((as_measured(candidates[i], each, i) for i, each in timed.items()), estimates)
    return searcher.ranking(problem, Rivals.of(predictor, measured), tuple(entries), rejected)


class Pick(NamedTuple):
    best: RankedConfig
    waves: float
    vendor: VendorTime | None


def first_pick(searcher: Searcher, problem: Problem, timings: Sequence[Timing]) -> Pick:
    """The first entry of `rank`'s answer, with its waves."""
    search = searcher.search(problem, timings, 1).required()
    candidates, row = search.best_row()
    waves = count_waves(candidates.entry(row)[1], searcher.gpu.sms, candidates.geometry(row))
    return Pick(search.entries[0], waves, search.rivals.vendor)


def _rejections(
    problem: Problem,
    gpu: Gpu,
    backend: Backend,
    candidates: Sequence[Config],
    measured: Measurements,
) -> dict[int, str]:
    reasons = backend.rejections(problem, gpu, candidates) if candidates else {}
    if measured.failures:
        for index, config in enumerate(candidates):
            if config in measured.failures:
                reasons.setdefault(index, f"has failed: {measured.failures[config]}")
    return reasons
