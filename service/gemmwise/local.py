"""Answers from the shipped calibrations, in this process: no server, database or GPU."""

import functools
from collections.abc import Iterable

from gemmwise import model
from gemmwise._arguments import (
    DEFAULT_COUNT,
    DEFAULT_DISCOVERY_COUNT,
    ConfigLike,
    ProblemLike,
    as_config,
    as_problem,
    rank_candidates,
)
from gemmwise.answers import DiscoveryEntry, Estimate, Ranking
from gemmwise.backends import find_backend
from gemmwise.backends.base import Backend
from gemmwise.gpus import Gpu, find_gpu


def rank(
    problem: ProblemLike,
    gpu: Gpu | str | int,
    *,
    backend: str = "triton",
    count: int | None = DEFAULT_COUNT,
    candidates: Iterable[ConfigLike] | None = None,
    method: str = "profiler",
    cache: str = "cold",
) -> Ranking:
    """The backend's best `count` configs (None for all), or else all of `candidates`, ranked."""
    ask = functools.partial(
        model.rank, as_problem(problem), *_shipped(gpu, backend), method=method, cache=cache
    )
    if candidates is None:
        return ask(count=count)
    return rank_candidates(candidates, lambda configs: ask(candidates=configs))


def estimate(
    problem: ProblemLike,
    gpu: Gpu | str | int,
    config: ConfigLike,
    *,
    backend: str = "triton",
    method: str = "profiler",
    cache: str = "cold",
) -> Estimate:
    """One config's runtime, bottleneck and silicon metrics."""
    return model.estimate(
        as_problem(problem), *_shipped(gpu, backend), as_config(config), method=method, cache=cache
    )


def discovery_set(
    gpu: Gpu | str | int,
    *,
    backend: str = "triton",
    precision: str = "TST",
    layout: str = "TN",
    count: int = DEFAULT_DISCOVERY_COUNT,
) -> list[DiscoveryEntry]:
    """The problems and configs whose timings would teach the model most."""
    return model.discovery_set(
        *_shipped(gpu, backend), precision=precision, layout=layout, count=count
    )


def _shipped(gpu: Gpu | str | int, backend: str) -> tuple[Gpu, Backend, model.Calibration]:
    subject = find_gpu(gpu), find_backend(backend)
    return *subject, model.shipped_calibration(*subject)
