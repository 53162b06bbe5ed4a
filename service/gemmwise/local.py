"""Answers from the shipped calibrations, in this process: no server, database or GPU."""

import functools
from collections.abc import Iterable, Mapping, Sequence

from gemmwise import model
from gemmwise.backends import find_backend
from gemmwise.backends.base import Backend
from gemmwise.backends.constrained.backend import constrain
from gemmwise.hardware.gpus import Gpu, find_gpu, list_gpus
from gemmwise.model.answers import paddings, sweeps, workloads
from gemmwise.model.answers.accuracy import accuracy as accuracy_of
from gemmwise.model.answers.accuracy import summary
from gemmwise.types.accuracy import Accuracy, AccuracyList
from gemmwise.types.arguments import (
    DEFAULT_COUNT,
    DEFAULT_DISCOVERY_COUNT,
    ConfigLike,
    ProblemLike,
    as_config,
    as_problem,
    rank_candidates,
)
from gemmwise.types.errors import InputError
from gemmwise.types.options import (
    NO_OPTIONS,
    Callbacks,
    ConstraintsLike,
    FlagsLike,
    Options,
    PropertiesLike,
    as_options,
)
from gemmwise.types.options.flags import TUNE_THE_MODEL
from gemmwise.types.pinned_tables import PinnedTable, pin
from gemmwise.types.rankings import DiscoveryEntry, Estimate, Ranking
from gemmwise.types.sweeps import Paddings, Sweep, as_grid
from gemmwise.types.workloads import (
    DEFAULT_MAX_LOSS,
    DEFAULT_PRICED,
    OpenProblem,
    RangeCover,
    Workload,
    WorkloadItem,
    as_span,
    as_workload,
)


def rank(
    problem: ProblemLike,
    gpu: Gpu | str | int,
    *,
    backend: str = "triton",
    count: int | None = DEFAULT_COUNT,
    candidates: Iterable[ConfigLike] | None = None,
    method: str = "profiler",
    cache: str = "cold",
    properties: PropertiesLike = None,
    flags: FlagsLike = None,
    constraints: ConstraintsLike = None,
    callbacks: Callbacks | None = None,
) -> Ranking:
    """The backend's best `count` configs (None for all), or else all of `candidates`, ranked."""
    options = as_options(properties, flags, constraints, callbacks)
    ask = functools.partial(
        model.rank,
        as_problem(problem),
        *_shipped(gpu, backend, options),
        method=method,
        cache=cache,
    )
    if candidates is None:
        return ask(count=count)
    options.check_for_candidates()
    return rank_candidates(candidates, lambda configs: ask(candidates=configs))


def estimate(
    problem: ProblemLike,
    gpu: Gpu | str | int,
    config: ConfigLike,
    *,
    backend: str = "triton",
    method: str = "profiler",
    cache: str = "cold",
    properties: PropertiesLike = None,
    constraints: ConstraintsLike = None,
    callbacks: Callbacks | None = None,
) -> Estimate:
    """One config's runtime, bottleneck and silicon metrics."""
    options = as_options(properties, None, constraints, callbacks)
    problem, subject = options.settle(as_problem(problem)), _shipped(gpu, backend, options)
    return model.estimate(problem, *subject, as_config(config), method=method, cache=cache)


def rank_workload(
    problems: Iterable[WorkloadItem],
    gpu: Gpu | str | int,
    *,
    backend: str = "triton",
    count: int = DEFAULT_COUNT,
    method: str = "profiler",
    cache: str = "cold",
    properties: PropertiesLike = None,
    flags: FlagsLike = None,
    constraints: ConstraintsLike = None,
    callbacks: Callbacks | None = None,
) -> Workload:
    """A ranking of each problem, and their total time. An item may be `(problem, repeat)`."""
    options = as_options(properties, flags, constraints, callbacks)
    items, subject = as_workload(problems), _shipped(gpu, backend, options)
    return workloads.rank_workload(items, *subject, count=count, method=method, cache=cache)


def pin_table(
    problems: Iterable[ProblemLike],
    gpu: Gpu | str | int,
    *,
    backend: str = "triton",
    count: int = DEFAULT_COUNT,
    method: str = "profiler",
    cache: str = "cold",
) -> PinnedTable:
    """The best `count` configs of each problem that can run, for `write_table`."""
    ask = functools.partial(
        rank_workload, gpu=gpu, backend=backend, count=count, method=method, cache=cache
    )
    return pin(problems, lambda batch, _: ask(batch))


def cover_range(
    problem: OpenProblem,
    gpu: Gpu | str | int,
    *,
    m_min: int | None = None,
    m_max: int | None = None,
    m_values: Sequence[int] | None = None,
    max_loss: float = DEFAULT_MAX_LOSS,
    max_priced: int = DEFAULT_PRICED,
    backend: str = "triton",
    method: str = "profiler",
    cache: str = "cold",
) -> RangeCover:
    """The fewest configs that stay within `max_loss` of the best at each M, with intervals."""
    span = as_span(problem, m_min, m_max, m_values, max_loss, max_priced)
    return workloads.cover_range(span, *_shipped(gpu, backend), method=method, cache=cache)


def sweep(
    problem: ProblemLike,
    gpu: Gpu | str | int,
    axes: Mapping[str, Sequence[int]],
    *,
    backend: str = "triton",
    method: str = "profiler",
    cache: str = "cold",
) -> Sweep:
    """The best config at each combination of the sizes in `axes`: one or two of m, n and k."""
    return sweeps.sweep(as_grid(problem, axes), *_shipped(gpu, backend), method=method, cache=cache)


def find_paddings(
    problem: ProblemLike,
    gpu: Gpu | str | int,
    *,
    backend: str = "triton",
    method: str = "profiler",
    cache: str = "cold",
) -> Paddings:
    """Slightly larger shapes that would take less time, the fastest first."""
    return paddings.find_paddings(
        as_problem(problem), *_shipped(gpu, backend), method=method, cache=cache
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


def accuracy(gpu: Gpu | str | int, *, backend: str = "triton") -> Accuracy:
    """How well the shipped model does on shapes that it was not fitted to, point by point."""
    return accuracy_of(*_shipped(gpu, backend))


def list_accuracy(*, backend: str = "triton") -> AccuracyList:
    """The same in short, for every GPU."""
    summaries = (summary(accuracy(gpu, backend=backend)) for gpu in list_gpus())
    return AccuracyList(find_backend(backend).name, tuple(summaries))


def _shipped(
    gpu: Gpu | str | int, backend: str, options: Options = NO_OPTIONS
) -> tuple[Gpu, Backend, model.Calibration]:
    device, kernels = find_gpu(gpu), find_backend(backend)
    if options.has(TUNE_THE_MODEL):
        raise InputError(
            "flags", f"{TUNE_THE_MODEL} needs stored timings; ask a server, or leave it out"
        )
    return device, constrain(kernels, options), model.shipped_calibration(device, kernels)
