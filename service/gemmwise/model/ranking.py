"""Configs from fastest to slowest."""

from collections.abc import Sequence

import numpy as np

from gemmwise._fields import whole_number
from gemmwise.answers import RankedConfig, Ranking, Rejection, VendorTime
from gemmwise.backends.base import Backend
from gemmwise.backends.table import ConfigTable, Floats, Ints
from gemmwise.config import Config
from gemmwise.gpus import Gpu
from gemmwise.model.calibration import Calibration
from gemmwise.model.measurements import Measurements, summarise
from gemmwise.model.prediction import predict, predict_vendor
from gemmwise.model.scales import scale_name
from gemmwise.problem import Problem
from gemmwise.timing import Timing


def rank(
    problem: Problem,
    gpu: Gpu,
    backend: Backend,
    calibration: Calibration,
    *,
    count: int | None = 8,
    candidates: Sequence[Config] | None = None,
    timings: Sequence[Timing] = (),
    method: str = "profiler",
    cache: str = "cold",
) -> Ranking:
    """Rank the backend's best `count` configs (None for all), or else all of `candidates`.

    `timings` are this very problem's, taken with this method and cache state. Their medians
    override estimates, and a config that has only ever failed is left out or rejected.
    """
    scale = scale_name(method, cache)
    backend.check_problem(problem, gpu)
    if count is not None:
        count = whole_number("count", count)
    measured = summarise(timings)

    rejected: dict[int, str] = {}
    if candidates is None:
        table, given = _proposed_and_measured(problem, gpu, backend, measured)
        indices: list[int] = []
    else:
        rejected = _rejections(problem, gpu, backend, candidates, measured)
        indices = [index for index in range(len(candidates)) if index not in rejected]
        given, count = [candidates[index] for index in indices], None
        table = ConfigTable.of(backend.kernels, given)

    entries = []
    if len(table):
        prediction = predict(problem, gpu, backend, calibration, table, scale)
        runtimes = prediction.runtime_s.copy()
        if measured.configs:
            for row, config in enumerate(given):
                if measurement := measured.configs.get(config):
                    runtimes[row] = measurement.runtime_s
        for row in _fastest(runtimes, table, count).tolist():
            config = given[row] if row < len(given) else table[row]
            index = indices[row] if indices else None
            if measured.configs and (measurement := measured.configs.get(config)):
                entries.append(RankedConfig(config, *measurement, "measured", index))
            else:
                runtime, bounds = float(runtimes[row]), prediction.range_s(row)
                entries.append(RankedConfig(config, runtime, bounds, prediction.basis, index))

    return Ranking(
        problem=problem,
        gpu=gpu.name,
        backend=backend.name,
        method=scale.partition("/")[0],
        cache=scale.partition("/")[2],
        revision=calibration.revision,
        configs=tuple(entries),
        vendor=VendorTime(measured.vendor.runtime_s, "measured")
        if measured.vendor
        else predict_vendor(problem, gpu, calibration, scale),
        rejected=tuple(Rejection(index, rejected[index]) for index in sorted(rejected)),
    )


def _proposed_and_measured(
    problem: Problem, gpu: Gpu, backend: Backend, measured: Measurements
) -> tuple[ConfigTable, list[Config]]:
    """A table that begins with the measured legal configs, and those configs."""
    proposed = backend.propose(problem, gpu)
    timed = [*measured.configs, *measured.failures]
    if not timed:
        return proposed, []
    illegal = backend.rejections(problem, gpu, timed)
    legal = [config for index, config in enumerate(timed) if index not in illegal]
    known = set(map(tuple, ConfigTable.of(backend.kernels, legal).values.T.tolist()))
    untimed = np.array([tuple(row) not in known for row in proposed.values.T.tolist()])
    ran = [config for config in legal if config in measured.configs]
    values = np.hstack([ConfigTable.of(backend.kernels, ran).values, proposed.values[:, untimed]])
    return ConfigTable(backend.kernels, values), ran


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
                reasons.setdefault(index, f"failed whenever timed: {measured.failures[config]}")
    return reasons


def _fastest(runtimes: Floats, table: ConfigTable, count: int | None) -> Ints:
    """Rows by runtime. Ties go by the configs' fields, so the input's order does not matter."""
    rows = np.arange(len(runtimes))
    if count is not None and count < len(rows):
        rows = rows[runtimes <= np.partition(runtimes, count - 1)[count - 1]]
    order: Ints = rows[np.lexsort((*table.values[::-1, rows], runtimes[rows]))]
    return order[:count]
