"""Fits the power model, and how each timing method's times follow from the predicted ones."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from gemmwise.backends import find_backend
from gemmwise.hardware.gpus import find_gpu
from gemmwise.model import shipped_calibration
from gemmwise.model.calibration.libraries import MAIN_FAMILY, family_of
from gemmwise.model.calibration.methods import MethodFit
from gemmwise.model.calibration.scales import Offset
from gemmwise.model.fitting.observations import Observation, observe
from gemmwise.model.physics import power
from gemmwise.model.physics.power import Activity, Power
from gemmwise.model.prediction import Predictor
from gemmwise.model.scale import evictable_s, with_write_backs
from gemmwise.types.problem import Problem
from gemmwise.types.timing import Conditions, Timing, TimingBatch
from tests.benchmarks.metrics.recording import Recording
from tests.benchmarks.model.holdout import is_fitted

METERED = "metered"
"""Sustained for longer, beside the energy counter. There, all operands rotate."""
_IN_GRAPHS = ("graph", "sustained")
_UNDER_LOAD = ("sustained", METERED)
_OVERWRITING = ("events", "inductor")

_BACKEND = find_backend("triton")
_TYPICAL_ERROR = 0.03
_ENERGY_WEIGHT = 0.4
_METERED_WEIGHT = 2.0
_SHARED_PULL, _OWN_PULL = 0.1, 0.3
"""Towards the priors, and of each GPU's constants towards those that all share."""
_COVERAGE = 0.9
_DIGITS = 4


class Row(NamedTuple):
    gpu: str
    method: str
    problem: Problem
    is_vendor: bool
    lone_s: float
    """As the shipped calibration has it."""
    spread: float
    busy: Activity
    memory_s: float
    evictable_s: float
    seconds: float
    limit_s: float = np.nan
    """Its energy, as seconds at the power limit."""

    @property
    def series(self) -> tuple[str, bool]:
        """Rows that share an offset. Only the power limit tells sustained load from a burst."""
        return "graph" if self.method in _IN_GRAPHS else self.method, self.is_vendor


def rows_of(observations: Iterable[Observation]) -> list[Row]:
    rows = []
    for each in observations:
        fit = shipped_calibration(each.gpu, _BACKEND)
        lone = Predictor(each.problem, each.gpu, fit)
        heading, s = (each.gpu.name, each.scale.partition("/")[0], each.problem), lone.terms
        traffic = s.memory_s, evictable_s(s)
        busy = power.activities[False]((*fit.physics, *s), each.candidates.values)
        p = lone.predict(_BACKEND, each.candidates)
        for row, seconds in enumerate(each.runtime_s):
            expected = p.runtime_s[row], p.spread[row], Activity(*busy[:, row])
            rows.append(Row(*heading, False, *expected, *traffic, seconds))
        if each.vendor_s:
            expected = lone.vendor_modelled_s(fit), 0.0, power.library_activity(s)
            rows.append(Row(*heading, True, *expected, *traffic, each.vendor_s))
    return rows


def metered_rows(recording: Recording) -> list[Row]:
    """Without the cases on which `metrics` is scored."""
    gpu, rows = find_gpu(recording.gpu), []
    for case in recording.cases:
        if case.energy and is_fitted(case.problem):
            timing = Timing(case.problem, case.config, case.energy["seconds"])
            (row,) = rows_of(observe(gpu, _BACKEND, [TimingBatch(Conditions(gpu.name), (timing,))]))
            rows.append(row._replace(method=METERED, limit_s=case.energy["joules"] / gpu.tdp_w))
    return rows


class _Constants(NamedTuple):
    power: Power
    by_family: np.ndarray
    factors: np.ndarray
    overheads_s: np.ndarray
    dirty_share: float


def fit_methods(rows: Sequence[Row]) -> dict[str, MethodFit]:
    """Each constant has a part that the GPUs share, and a smaller one for each."""
    gpus = sorted({row.gpu for row in rows})
    families = sorted({family_of(row.problem) for row in rows} - {MAIN_FAMILY})
    series = sorted({row.series for row in rows})
    ends = np.cumsum([len(Power._fields), len(families), len(series), len(series), 1])
    samples = {gpu: _Sample([r for r in rows if r.gpu == gpu], families, series) for gpu in gpus}

    def constants(values: np.ndarray) -> _Constants:
        shares, by_family, factors, us, (dirty,) = np.split(values, ends[:-1])
        # The profiler sees only the kernel, so it has no overhead.
        overheads_s = np.abs(us) * [1e-6 * (method != "profiler") for method, _ in series]
        return _Constants(
            Power(*np.exp(shares) * Power()),
            np.exp(by_family),
            np.exp(factors),
            overheads_s,
            MethodFit.dirty_share * np.exp(dirty),
        )

    def by_gpu(values: np.ndarray) -> dict[str, _Constants]:
        shared, *own = values.reshape(-1, ends[-1])
        return {gpu: constants(shared + each) for gpu, each in zip(gpus, own, strict=True)}

    pull = np.repeat([_SHARED_PULL, *[_OWN_PULL] * len(gpus)], ends[-1])

    def residuals(values: np.ndarray) -> np.ndarray:
        errors = (samples[gpu].residuals(each) for gpu, each in by_gpu(values).items())
        return np.concatenate([*errors, pull * values])

    best = least_squares(residuals, 0.01 + 0 * pull, loss="soft_l1", f_scale=_TYPICAL_ERROR).x
    fits = {}
    for gpu, c in by_gpu(best).items():
        offsets = dict(zip(series, map(Offset, c.factors, c.overheads_s), strict=True))
        # Others' timers add the host's delays, so those methods keep their typical overheads.
        ours = dict.fromkeys(_IN_GRAPHS, offsets["graph", False])
        level, (factor, overhead_s) = offsets["profiler", True].factor, offsets["graph", True]
        vendors = dict.fromkeys(_IN_GRAPHS, Offset(factor / level, overhead_s))
        # Sustained load is timed in graphs, so it is no surer, although its sample's shapes are.
        spreads = np.maximum.accumulate([samples[gpu].further_spread(c, m) for m in _IN_GRAPHS])
        fits[gpu] = MethodFit(
            c.power,
            dict(zip(families, c.by_family, strict=True)),
            ours,
            vendors,
            dict(zip(_IN_GRAPHS, spreads, strict=True)),
            level,
            c.dirty_share,
        )
    return fits


class _Sample:
    def __init__(self, rows: Sequence[Row], families: Sequence[str], series: Sequence) -> None:
        self._all = Row(*map(np.array, zip(*(r._replace(problem=None) for r in rows), strict=True)))
        kinds = [*families, MAIN_FAMILY]
        self._family = np.array([kinds.index(family_of(row.problem)) for row in rows])
        self._series = np.array([series.index(row.series) for row in rows])
        self._is_loaded, self._is_overwritten = (
            np.isin(self._all.method, methods) for methods in (_UNDER_LOAD, _OVERWRITING)
        )

    def residuals(self, c: _Constants) -> np.ndarray:
        r, seconds = self._all, self._seconds(c)
        is_metered = r.method == METERED
        limit_s = seconds * np.minimum(self._load(c, seconds), 1)
        energy = _ENERGY_WEIGHT * np.log(limit_s / r.limit_s)[is_metered]
        times = np.log(seconds / r.seconds) * np.where(is_metered, _METERED_WEIGHT, 1)
        return np.concatenate([times, _METERED_WEIGHT * energy])

    def further_spread(self, c: _Constants, method: str) -> float:
        """What must join a config's own spread for its range to hold."""
        r = self._all
        excess = np.square(np.log(self._seconds(c) / r.seconds)) - np.square(r.spread)
        return max(np.quantile(excess[(r.method == method) & ~r.is_vendor], _COVERAGE), 0) ** 0.5

    def _seconds(self, c: _Constants) -> np.ndarray:
        r = self._all
        slowed = power.slowdown(c.power, self._load(c, r.lone_s), r.lone_s)
        extra_s = c.dirty_share * r.evictable_s * self._is_overwritten
        seconds = with_write_backs(r.lone_s, r.memory_s, extra_s)
        seconds *= np.where(self._is_loaded, slowed, 1)
        return seconds * c.factors[self._series] + c.overheads_s[self._series]

    def _load(self, c: _Constants, seconds: np.ndarray) -> np.ndarray:
        arithmetic = c.power.arithmetic * np.append(c.by_family, 1)[self._family]
        shares, busy = c.power._replace(arithmetic=arithmetic), Activity(*self._all.busy.T)
        return power.load(shares, busy, seconds, self._all.is_vendor)


def write_fits(fits: Mapping[str, MethodFit], path: Path) -> None:
    def rounded(text: str) -> float:
        return round(float(f"{float(text):.{_DIGITS}g}"), 9)

    plain = {gpu: asdict(fit) | {"power": fit.power._asdict()} for gpu, fit in fits.items()}
    document = json.loads(json.dumps(plain), parse_float=rounded)
    path.write_text(json.dumps(document, indent=1) + "\n")
