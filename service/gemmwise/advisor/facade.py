"""Everything that the server and the command line do with a store."""

import dataclasses
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Self

from gemmwise import _fields, model
from gemmwise._arguments import ConfigLike, rank_candidates
from gemmwise.advisor import imports, refit
from gemmwise.advisor.refit_queue import RefitQueue
from gemmwise.advisor.revisions import Revisions, Subject
from gemmwise.answers import DiscoveryEntry, Estimate, Ranking
from gemmwise.backends import find_backend
from gemmwise.config import Config
from gemmwise.errors import InputError
from gemmwise.formats.timings_file import TimingsFile
from gemmwise.gpus import find_gpu
from gemmwise.problem import Problem
from gemmwise.records import CalibrationHistory, ImportReport, RefitReport, Revision, TimingPage
from gemmwise.store import Store
from gemmwise.timing import CACHE_STATES, METHODS, Conditions, Timing, TimingBatch

LISTED_REFITS = 20


@dataclass(frozen=True)
class Question:
    problem: Problem
    gpu: str | int
    backend: str = "triton"
    method: str = "profiler"
    cache: str = "cold"
    revision: str | None = None


class Advisor:
    """Answers from the served calibrations and the stored timings. Threads may share one."""

    def __init__(self, database: str | None = None) -> None:
        self.store = Store(database)
        self.revisions = Revisions(self.store)
        self._refits = RefitQueue(self.store, self.revisions)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._refits.close()
        self.store.close()

    def best(self, question: Question, count: int) -> Ranking:
        return model.rank(**self._evidence(question), count=count)

    def rank(self, question: Question, candidates: Iterable[ConfigLike]) -> Ranking:
        evidence = self._evidence(question)
        return rank_candidates(candidates, lambda sound: model.rank(**evidence, candidates=sound))

    def estimate(self, question: Question, config: Config) -> Estimate:
        return model.estimate(**self._evidence(question), config=config)

    def discovery_set(
        self, gpu: str | int, backend: str, precision: str, layout: str, count: int
    ) -> list[DiscoveryEntry]:
        subject = _subject(gpu, backend)
        return model.discovery_set(
            *subject,
            self.revisions.served(subject),
            precision=precision,
            layout=layout,
            count=count,
            known=self.store.timings.problems(subject.target),
        )

    def commit(self, batch: TimingBatch, source: str, idempotency_key: str | None = None) -> None:
        """Store every timing, or raise for the first bad one and store none."""
        subject, conditions = _settled(batch.conditions)
        batch = TimingBatch(conditions, batch.timings)
        # A replay must succeed even if a refit has since changed what is plausible.
        if idempotency_key is None or not self.store.timings.is_replay(batch, idempotency_key):
            model.check_timings(batch, *subject, self.revisions.served(subject))
            self.store.timings.add(batch, source, idempotency_key)

    def import_file(self, file: TimingsFile, source: str, gpu: str | None = None) -> ImportReport:
        """Store the sound timings that are not stored yet, and report on the others."""
        subject, conditions = _settled(file.batch.conditions)
        if gpu is not None and (named := find_gpu(gpu)) != subject.gpu:
            raise InputError(
                "gpu", f"is {named.name}, but the file was measured on {conditions.gpu}; omit it"
            )
        calibration = self.revisions.served(subject)

        def check(timings: Iterable[Timing]) -> None:
            model.check_timings(TimingBatch(conditions, tuple(timings)), *subject, calibration)

        sound, skipped = imports.sift(file, check)
        added = self.store.timings.add_missing(TimingBatch(conditions, tuple(sound)), source)
        timed = [timing for timing in added if timing.failure is None]
        vendor = sum(timing.config is None for timing in timed)
        kernel_version = conditions.kernel_version or subject.backend.kernel_version
        return ImportReport(
            gpu=conditions.gpu,
            backend=conditions.backend,
            kernel_version=kernel_version,
            outdated=kernel_version != subject.backend.kernel_version,
            accepted=len(timed) - vendor,
            vendor=vendor,
            failures=len(added) - len(timed),
            duplicates=len(sound) - len(added),
            skipped=tuple(skipped),
        )

    def timings(self, filters: Mapping[str, Any], limit: int, offset: int) -> TimingPage:
        return self.store.timings.page(filters, limit, offset)

    def calibrate(self, gpu: str | int, backend: str) -> Future[RefitReport]:
        """Queue a refit. When the future ends, whatever it promoted is being served."""
        return self._refits.submit(_subject(gpu, backend))

    def calibrate_here(self, gpu: str | int, backend: str) -> RefitReport:
        """Refit in this thread, for a process that has no requests to serve."""
        report = refit.refit(self.store, _subject(gpu, backend))
        self.revisions.refresh()
        return report

    def calibrations(self, gpu: str | None, backend: str) -> CalibrationHistory:
        """One GPU's revisions, the shipped one last; or the stored revisions of every GPU."""
        backend = find_backend(backend).name
        gpu = None if gpu is None else find_gpu(gpu).name
        # Read first, so that a refit which has ended is among those listed.
        refitting = any(
            subject.backend.name == backend and gpu in (None, subject.gpu.name)
            for subject in self._refits.unfinished()
        )
        revisions = self.store.calibrations.revisions(gpu, backend)
        if gpu is not None:
            subject = _subject(gpu, backend)
            served = self.revisions.served(subject).revision
            shipped = model.shipped_calibration(*subject).revision
            revisions.append(Revision(*subject.target, shipped, False, True, 0, None))
            revisions = [
                dataclasses.replace(each, served=each.revision == served) for each in revisions
            ]
        refits = self.store.calibrations.latest_refits(gpu, backend, LISTED_REFITS)
        return CalibrationHistory(tuple(revisions), tuple(refits), refitting)

    def _evidence(self, question: Question) -> dict[str, Any]:
        """The arguments that every answer of the model starts from."""
        subject = _subject(question.gpu, question.backend)
        method = _fields.one_of("method", question.method, METHODS)
        cache = _fields.one_of("cache", question.cache, CACHE_STATES)
        calibration, last_id = self.revisions.served(subject), None
        if question.revision is not None:
            calibration, last_id = self.revisions.pinned(subject, question.revision)
        problem = question.problem
        return subject._asdict() | {
            "problem": problem,
            "calibration": calibration,
            "timings": self.store.timings.of_problem(
                problem, subject.target, method, cache, last_id
            ),
            "method": method,
            "cache": cache,
        }


def _subject(gpu: str | int, backend: str) -> Subject:
    return Subject(find_gpu(gpu), find_backend(backend))


def _settled(conditions: Conditions) -> tuple[Subject, Conditions]:
    """The conditions as they are stored: canonical names, and a definite kernel version."""
    subject = _subject(conditions.gpu, conditions.backend)
    return subject, dataclasses.replace(
        conditions,
        gpu=subject.gpu.name,
        backend=subject.backend.name,
        kernel_version=conditions.kernel_version or subject.backend.kernel_version,
    )
