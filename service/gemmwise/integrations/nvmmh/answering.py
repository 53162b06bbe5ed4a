"""Where answers come from and timings go: this process's memory, or a server."""

import dataclasses
import functools
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from gemmwise import model
from gemmwise.backends import find_backend
from gemmwise.backends.base import Backend
from gemmwise.backends.constrained import constrain
from gemmwise.hardware.gpus import Gpu, find_gpu
from gemmwise.integrations.notices import log
from gemmwise.integrations.nvmmh.targets import kind_of
from gemmwise.types.config import Config
from gemmwise.types.errors import GemmwiseError, InputError
from gemmwise.types.options import Callbacks, as_options
from gemmwise.types.options.flags import MAFI_SEEDS
from gemmwise.types.problem import Problem, given_scales
from gemmwise.types.rankings import DiscoveryEntry, Metrics, Ranking
from gemmwise.types.reports import RefitReport
from gemmwise.types.timing import Conditions, Timing, TimingBatch


class Question(NamedTuple):
    gpu: Gpu | str
    backend: str
    method: str
    cache: str
    properties: Mapping[str, Any]
    constraints: Mapping[str, Any]
    flags: tuple[str, ...] = ()
    callbacks: Callbacks | None = None

    def batch(self, timings: Sequence[Timing]) -> TimingBatch:
        name = self.gpu.name if isinstance(self.gpu, Gpu) else self.gpu
        return TimingBatch(Conditions(name, self.backend, self.method, self.cache), tuple(timings))


class _Learned(NamedTuple):
    calibration: model.Calibration
    batches: tuple[TimingBatch, ...]
    timings: Mapping[Problem, Sequence[Timing]]


class InMemory:
    """Starts from the shipped model, or from `start`, and learns from commits while it lives."""

    def __init__(
        self, start: Callable[[Gpu, Backend], model.Calibration] = model.shipped_calibration
    ) -> None:
        self._start = start
        self._learned: dict[tuple[Gpu, Backend], _Learned] = {}
        self._committing = threading.Lock()

    def best(self, problem: Problem, question: Question, count: int | None) -> Ranking:
        """At least `count`, and every config that has been timed."""
        evidence = self._evidence(problem, question)
        return model.rank(**evidence, count=None if evidence["timings"] else count)

    def rank(self, problem: Problem, question: Question, candidates: Sequence[Config]) -> Ranking:
        return model.rank(**self._evidence(problem, question), candidates=candidates)

    def metrics(self, problem: Problem, question: Question, config: Config) -> Metrics:
        return model.estimate(**self._evidence(problem, question), config=config).metrics

    def discovery_set(self, like: Problem, question: Question, count: int) -> list[DiscoveryEntry]:
        gpu, backend, (calibration, _, timings) = self._subject(question)
        known = [each for each in timings if kind_of(each) == kind_of(like)]
        return model.discovery_set(
            gpu, backend, calibration, count=count, known=known, **_kind_arguments(like)
        )

    def commit(self, question: Question, new: Sequence[Timing]) -> None:
        with self._committing:
            gpu, backend, (calibration, batches, old) = self._subject(question)
            batches += (question.batch(new),)
            model.check_timings(batches[-1], gpu, backend, calibration)
            timings = dict(old)
            for timing in new:
                timings[timing.problem] = [*timings.get(timing.problem, ()), timing]
            refit = model.refit(gpu, backend, calibration, batches)
            served = refit.calibration if refit.promoted else calibration
            self._learned[gpu, backend] = _Learned(served, batches, timings)
        _log_refit(refit)

    def forget(self) -> None:
        self._learned.clear()

    def _subject(self, question: Question) -> tuple[Gpu, Backend, _Learned]:
        subject = find_gpu(question.gpu), find_backend(question.backend)
        return *subject, self._learned.get(subject) or _Learned(self._start(*subject), (), {})

    def _evidence(self, problem: Problem, question: Question) -> dict[str, Any]:
        gpu, backend, (calibration, _, timings) = self._subject(question)
        options = as_options(
            question.properties, question.flags, question.constraints, question.callbacks
        )
        return {
            "problem": problem,
            "gpu": gpu,
            "backend": constrain(backend, options),
            "calibration": calibration,
            "timings": timings.get(options.settle(problem), ()),
            "method": question.method,
            "cache": question.cache,
        }


class OnServer:
    def __init__(self, url: str, token: str | None) -> None:
        from gemmwise.client import Client

        self._client = Client(url, token=token)
        weakref.finalize(self, self._client.close)

    def best(self, problem: Problem, question: Question, count: int | None) -> Ranking:
        """All, since only the server knows which have been timed."""
        callbacks = question.callbacks or Callbacks()
        if callbacks.shared_memory or callbacks.concurrent_ctas:
            raise InputError(
                "backend",
                "has a callback for shared memory or concurrent CTAs, which a server cannot call; "
                "give url='' to answer in this process",
            )
        ask = functools.partial(self._client.rank, problem, **_arguments(question), count=None)
        if not (is_valid := callbacks.is_valid):
            return ask(flags=question.flags)
        # The server cannot tell how few the callback will leave, so it offers every tile it has.
        ranking = ask(flags=(*question.flags, MAFI_SEEDS))
        valid = (entry for entry in ranking.configs if is_valid(entry.config, problem))
        return dataclasses.replace(ranking, configs=tuple(valid))

    def rank(self, problem: Problem, question: Question, candidates: Sequence[Config]) -> Ranking:
        return self._client.rank(problem, **_arguments(question), candidates=candidates)

    def metrics(self, problem: Problem, question: Question, config: Config) -> Metrics:
        return self._client.estimate(problem, config=config, **_arguments(question)).metrics

    def discovery_set(self, like: Problem, question: Question, count: int) -> list[DiscoveryEntry]:
        gpu, backend, *_ = question
        return self._client.discovery_set(
            gpu, backend=backend, count=count, **_kind_arguments(like)
        )

    def commit(self, question: Question, new: Sequence[Timing]) -> None:
        self._client.commit(question.batch(new))
        try:
            report = self._client.calibrate(question.gpu, backend=question.backend)
        except GemmwiseError as error:
            # An error would invite the caller to commit the same timings again.
            log.warning("Gemmwise: the timings are stored, but the refit failed: %s", error)
        else:
            _log_refit(report)

    def forget(self) -> None:
        """What a server has stored is everybody's, and stays."""


Answerer = InMemory | OnServer


def _arguments(question: Question) -> dict[str, Any]:
    names = ("gpu", "backend", "method", "cache", "properties", "constraints")
    return {name: getattr(question, name) for name in names}


def _kind_arguments(like: Problem) -> dict[str, Any]:
    return {"precision": like.precision, "layout": like.layout, **given_scales(like)}


def _log_refit(refit: model.Refit | RefitReport) -> None:
    """It is usual to have too few shapes or nothing to learn, but not suspect times or a loss."""
    if not refit.promoted and (refit.scores.get("left_out_timings") or "worse" in refit.reason):
        log.warning(
            "Gemmwise: the timings count only for their own problems, since the refit is not used "
            "(%s). Commit another discovery set.",
            refit.reason,
        )
    else:
        log.info("Gemmwise: refit: %s", refit.reason)
