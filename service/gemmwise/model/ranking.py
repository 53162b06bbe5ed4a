"""Configs from fastest to slowest."""

from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from gemmwise._fields import whole_number
from gemmwise.answers import Basis, RankedConfig, Ranking, Rejection, VendorTime
from gemmwise.backends.base import Backend
from gemmwise.backends.table import ConfigTable, Floats, Ints
from gemmwise.config import Config
from gemmwise.gpus import Gpu
from gemmwise.model.calibration import Calibration
from gemmwise.model.measurements import Measurement, Measurements, summarise
from gemmwise.model.prediction import predict, predict_vendor
from gemmwise.model.scales import scale_name
from gemmwise.problem import Problem
from gemmwise.timing import Timing

T = TypeVar("T")


class _Field(NamedTuple):
    """The configs in the running. Those with a measurement come first."""

    table: ConfigTable
    measurements: list[Measurement]
    indices: list[int] | None = None
    """Each config's place among the caller's candidates."""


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
        table, measurements, indices = _proposed_and_measured(problem, gpu, backend, measured)
    else:
        rejected, count = _rejections(problem, gpu, backend, candidates, measured), None
        table, measurements, indices = _accepted(backend, candidates, rejected, measured)

    timed = len(measurements)
    runtimes, modelled = np.zeros((2, len(table)))
    runtimes[:timed] = [measurement.runtime_s for measurement in measurements]
    if timed < len(table):
        untimed = ConfigTable(table.kernels, table.values[:, timed:])
        prediction = predict(problem, gpu, backend, calibration, untimed, scale)
        runtimes[timed:], modelled[timed:] = prediction.runtime_s, prediction.modelled_s

    entries = []
    for row in _fastest(runtimes, modelled, table, count).tolist():
        index = indices[row] if indices else None
        config = candidates[index] if candidates and index is not None else table[row]
        basis: Basis
        if row < timed:
            bounds, basis = measurements[row].range_s, "measured"
        else:
            bounds, basis = prediction.range_s(row - timed), prediction.basis
        entries.append(RankedConfig(config, float(runtimes[row]), bounds, basis, index))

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
) -> _Field:
    proposed = backend.propose(problem, gpu)
    tried = [*measured.configs, *measured.failures]
    if not tried:
        return _Field(proposed, [])
    illegal = backend.rejections(problem, gpu, tried)
    known = ConfigTable.of(backend.kernels, _without(illegal, tried))
    measurements = _without(illegal, measured.configs.values())
    seen = set(_identities(known))
    untried = np.array([identity not in seen for identity in _identities(proposed)])
    values = np.hstack([known.values[:, : len(measurements)], proposed.values[:, untried]])
    return _Field(ConfigTable(backend.kernels, values), measurements)


def _accepted(
    backend: Backend, candidates: Sequence[Config], rejected: dict[int, str], measured: Measurements
) -> _Field:
    timed: dict[int, Measurement] = {}
    untimed = []
    for index in _without(rejected, range(len(candidates))):
        if measured.configs and (measurement := measured.configs.get(candidates[index])):
            timed[index] = measurement
        else:
            untimed.append(index)
    indices = [*timed, *untimed]
    table = ConfigTable.of(backend.kernels, [candidates[index] for index in indices])
    return _Field(table, list(timed.values()), indices)


def _without(indices: Container[int], items: Iterable[T]) -> list[T]:
    return [item for index, item in enumerate(items) if index not in indices]


def _identities(table: ConfigTable) -> list[bytes]:
    rows = np.ascontiguousarray(table.values.T)
    identities: list[bytes] = rows.view(f"V{rows.shape[1] * rows.itemsize}").ravel().tolist()
    return identities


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


def _fastest(runtimes: Floats, modelled: Floats, table: ConfigTable, count: int | None) -> Ints:
    """Rows by runtime. Estimates that the roofline has raised to one time keep the model's order.

    Other ties go by the configs' fields, so the input's order does not matter.
    """
    rows = np.arange(len(runtimes))
    if count is not None and count < len(rows):
        rows = rows[runtimes <= np.partition(runtimes, count - 1)[count - 1]]
    order: Ints = rows[np.lexsort((*table.values[::-1, rows], modelled[rows], runtimes[rows]))]
    return order[:count]
