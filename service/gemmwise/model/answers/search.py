"""Prices a problem's contenders, and puts the fastest in order with those that were timed."""

import heapq
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from gemmwise.backends.base import Backend, Candidates, Entries, candidates_of
from gemmwise.backends.table import ConfigTable, config_of
from gemmwise.hardware.gpus import Gpu
from gemmwise.model.answers.advice import advise, has_vendor_call
from gemmwise.model.answers.evidence import evidence
from gemmwise.model.answers.measurements import Measurement, Measurements
from gemmwise.model.calibration.calibration import Calibration
from gemmwise.model.calibration.observed_configs import proposals
from gemmwise.model.calibration.scales import scale_name
from gemmwise.model.prediction import Prediction, Predictor, SharedSpread
from gemmwise.model.replay import Replayed
from gemmwise.native import least
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.options import NO_OPTIONS
from gemmwise.types.options.flags import REFINE_CANDIDATES
from gemmwise.types.problem import Problem
from gemmwise.types.rankings import RankedConfig, Ranking, Rejection, VendorTime
from gemmwise.types.timing import Timing


class Rivals(NamedTuple):
    """What the estimates are compared with."""

    measured: Measurements
    expected_vendor: VendorTime | None
    shared_spread: SharedSpread

    @classmethod
    def of(cls, predictor: Predictor, measured: Measurements) -> "Rivals":
        vendor = predictor.vendor() if has_vendor_call(predictor.problem) else None
        return cls(measured, vendor, predictor.shared_spread())

    @property
    def vendor(self) -> VendorTime | None:
        if not (runs := self.measured.vendor):
            return self.expected_vendor
        return VendorTime(
            runs.runtime_s, "measured", runs.range_s, "stored timings of this problem"
        )


class Priced(NamedTuple):
    candidates: Candidates
    prediction: Prediction
    rivals: Rivals


def price(
    predictor: Predictor, backend: Backend, candidates: Candidates, measured: Measurements
) -> Priced:
    prediction = predictor.predict(backend, candidates)
    return Priced(candidates, prediction, Rivals.of(predictor, measured))


def screened(
    predictor: Predictor, backend: Backend, measured: Measurements, count: int | None
) -> tuple[Candidates, Measurements]:
    """The configs to price, and the timed ones that may join them."""
    problem, gpu, calibration = predictor.problem, predictor.gpu, predictor.calibration
    candidates = proposals(problem, gpu, backend, calibration)
    if out := backend.ruled_out(problem, gpu, measured.configs, candidates):
        kept = {config: runs for config, runs in measured.configs.items() if config not in out}
        measured = measured._replace(configs=kept)
    if not (candidates.size or measured.configs):
        observed = proposals(problem, gpu, backend.plain, calibration).table
        raise backend.why_none(problem, gpu, observed if calibration.observed_keys else None)
    screen = predictor.fit.contenders.get(predictor.variety)
    if screen and count and count + len(measured.failures) <= screen:
        candidates = predictor.contenders(candidates, screen)
    return candidates, measured


def can_replay(backend: Backend, timings: Sequence[Timing]) -> bool:
    """Whether all problems of one form are priced by the same steps."""
    return not timings and backend.search_options is NO_OPTIONS


def _price_contenders(
    problem: Problem,
    gpu: Gpu,
    backend: Backend,
    calibration: Calibration,
    scale: str,
    count: int | None,
    timings: Sequence[Timing] = (),
) -> Priced:
    predictor, measured = evidence(problem, gpu, backend, calibration, scale, timings)
    return price(predictor, backend, *screened(predictor, backend, measured, count))


replayed = Replayed(_price_contenders)


class Searcher:
    """For any number of problems."""

    def __init__(
        self, gpu: Gpu, backend: Backend, calibration: Calibration, method: str, cache: str
    ) -> None:
        self.gpu, self.backend, self.calibration = gpu, backend, calibration
        self.scale = scale_name(method, cache)
        self.method, _, self.cache = self.scale.partition("/")
        self.arguments = gpu, backend, calibration, self.scale
        """As `evidence` takes them."""

    @property
    def heading(self) -> dict[str, Any]:
        """The fields that every kind of answer has."""
        return {
            "gpu": self.gpu.name,
            "backend": self.backend.name,
            "method": self.method,
            "cache": self.cache,
            "revision": self.calibration.revision,
        }

    def search(self, problem: Problem, timings: Sequence[Timing], count: int | None) -> "Search":
        """The best `count` of the backend's configs."""
        if can_replay(self.backend, timings):
            return Search(
                self, problem, replayed(problem, *self.arguments, self.alike(count)), count
            )
        return Search(
            self, problem, _price_contenders(problem, *self.arguments, count, timings), count
        )

    def alike(self, count: int | None) -> int | None:
        """Counts for which the same contenders are priced share one replay."""
        return 1 if count and count <= self.calibration.fewest_contenders else count

    def ranking(
        self, problem: Problem, rivals: Rivals, entries: Entries, rejected: dict[int, str]
    ) -> Ranking:
        backend, measured = self.backend, rivals.measured
        if entries and backend.search_options.has(REFINE_CANDIDATES):
            slowest_s = entries[0].runtime_range_s[1]
            reason = f"is slower than the whole range of the best, so {REFINE_CANDIDATES} drops it"
            rejected |= {
                e.index: reason for e in entries if e.index is not None and e.runtime_s > slowest_s
            }
            entries = tuple(entry for entry in entries if entry.runtime_s <= slowest_s)

        vendor = rivals.vendor
        # Times that are all off alike compare with each other, but not with an estimate.
        is_unlike = measured.is_shifted and entries and entries[0].basis != "measured"
        rival = rivals.expected_vendor if is_unlike else vendor
        shared = 0.0
        if entries and rival:
            # An unknown overhead is a smaller share of the longer time, and only that much cancels.
            shared = rivals.shared_spread.at(max(entries[0].runtime_s, rival.runtime_s))
        prefer_vendor, advice = advise(
            problem, entries, rival, backend.missing_kernel(problem), shared
        )
        return Ranking(
            problem=problem,
            **self.heading,
            configs=backend.built_in.with_extras(entries, problem, self.gpu, backend),
            vendor=vendor,
            rejected=tuple(itertools.starmap(Rejection, sorted(rejected.items()))),
            prefer_vendor=prefer_vendor,
            advice=advice,
        )


class Search:
    def __init__(
        self, searcher: Searcher, problem: Problem, priced: Priced, count: int | None
    ) -> None:
        self._searcher, self.problem = searcher, searcher.backend.search_options.settle(problem)
        self._candidates, prediction, self.rivals = priced
        configs, failures = self.rivals.measured.configs, self.rivals.measured.failures
        count_with_tried = count and count + len(configs) + len(failures)
        self._estimates, self._rows = fastest(prediction, self._candidates, count_with_tried)
        entries: Iterable[RankedConfig] = self._estimates
        if configs or failures:
            untried = (e for e in entries if e.config not in configs and e.config not in failures)
            entries = merged(itertools.starmap(as_measured, configs.items()), untried)
        self.entries = tuple(itertools.islice(entries, count))

    def required(self) -> Self:
        if not self.entries:
            raise all_failed(self.problem)
        return self

    def ranking(self) -> Ranking:
        return self._searcher.ranking(self.problem, self.rivals, self.entries, {})

    def best_row(self) -> tuple[Candidates, int]:
        """Where the first entry is described. Doing that afresh takes as long as finding it."""
        best, gpu, backend = self.entries[0], self._searcher.gpu, self._searcher.backend
        for entry, row in zip(self._estimates, self._rows, strict=True):
            if entry is best:
                return self._candidates, row
        table = ConfigTable.of(backend.kernels, [best.config])
        return candidates_of(backend, self.problem, gpu, table), 0


def all_failed(problem: Problem) -> InputError:
    return InputError("problem", f"every config has failed on {problem}; leave it out")


def as_measured(config: Config, runs: Measurement, index: int | None = None) -> RankedConfig:
    return RankedConfig(config, runs.runtime_s, runs.range_s, "measured", index)


def merged(
    timed: Iterable[RankedConfig], estimates: Iterable[RankedConfig]
) -> Iterable[RankedConfig]:
    """The estimates are in order already."""
    timed = sorted(timed, key=lambda entry: (entry.runtime_s, entry.config.key))
    return heapq.merge(timed, estimates, key=lambda entry: entry.runtime_s)


def fastest(
    p: Prediction, candidates: Candidates, count: int | None, indices: Sequence[int] | None = None
) -> tuple[list[RankedConfig], list[int]]:
    """At least `count` entries with their rows, by the model's time before any roofline.

    Ties go by the configs' fields, so the candidates' order does not matter.
    """
    times = p.modelled_s
    chosen = least(times, count) if count and count < len(times) else np.arange(len(times))
    columns = times.take(chosen).tolist(), candidates.fields(chosen), chosen.tolist()
    entries, rows = [], []
    for _, fields, row in sorted(zip(*columns, strict=False)):
        config = config_of(candidates.kernels, candidates.knobs, fields)
        index = None if indices is None else indices[row]
        entries.append(RankedConfig(config, p.runtime_s.item(row), p.range_s(row), p.basis, index))
        rows.append(row)
    return entries, rows
