"""Checks timings and stores them, with their GPU if it is new."""

import dataclasses
from collections.abc import Iterable

from gemmwise import model
from gemmwise.advisor import imports
from gemmwise.advisor.barred import Barred
from gemmwise.advisor.catalog import Catalog, Subject
from gemmwise.advisor.revisions import Revisions
from gemmwise.custom_gpus import from_environment
from gemmwise.detection import INTERPRETER, INTERPRETER_DEVICE
from gemmwise.errors import InputError
from gemmwise.formats.timings_file import TimingsFile
from gemmwise.gpus import Gpu
from gemmwise.records import ImportReport
from gemmwise.store import Store
from gemmwise.timing import Conditions, Timing, TimingBatch


class Intake:
    def __init__(
        self, store: Store, catalog: Catalog, revisions: Revisions, barred: Barred
    ) -> None:
        self._store = store
        self._catalog = catalog
        self._revisions = revisions
        self._barred = barred

    def commit(self, batch: TimingBatch, source: str, idempotency_key: str | None = None) -> None:
        """Store every timing, or raise for the first bad one and store none."""
        subject = self._subject(batch.conditions)
        batch = TimingBatch(_settled(batch.conditions, subject), batch.timings)
        # A replay must succeed even if a refit has since changed what is plausible.
        if idempotency_key is None or not self._store.timings.is_replay(
            batch, source, idempotency_key
        ):
            self.check(batch, subject)
            self._store.timings.add(self._registered(batch, subject.gpu), source, idempotency_key)
            self.take_note(batch.timings)

    def check(self, batch: TimingBatch, subject: Subject) -> None:
        _check_device(batch.conditions, subject.gpu)
        model.check_timings(batch, *subject, self._revisions.served(subject))

    def take_note(self, stored: Iterable[Timing]) -> None:
        """So that the very next answer avoids a config that gave a wrong result."""
        if any(timing.failure for timing in stored):
            self._barred.refresh()

    def enrol(self, conditions: Conditions) -> Subject:
        """What a worker measures, with its GPU registered if it is new."""
        gpu, backend = self._subject(conditions)
        _check_device(conditions, gpu)
        return Subject(self._catalog.gpus.adopt(gpu), backend)

    def import_file(self, file: TimingsFile, source: str, gpu: str | None = None) -> ImportReport:
        """Store the sound timings that are not stored yet, and report on the others."""
        subject = self._subject(file.batch.conditions, gpu)
        conditions = _settled(file.batch.conditions, subject)
        _check_device(conditions, subject.gpu)
        calibration = self._revisions.served(subject)

        def check(timings: Iterable[Timing]) -> None:
            model.check_timings(TimingBatch(conditions, tuple(timings)), *subject, calibration)

        sound, skipped = imports.sift(file, check)
        batch = TimingBatch(conditions, tuple(sound))
        if sound:
            batch = self._registered(batch, subject.gpu)
        added = self._store.timings.add_missing(batch, source)
        self.take_note(added)
        timed = [timing for timing in added if timing.failure is None]
        vendor = sum(timing.config is None for timing in timed)
        kernel_version = conditions.kernel_version or subject.backend.kernel_version
        return ImportReport(
            gpu=batch.conditions.gpu,
            backend=conditions.backend,
            kernel_version=kernel_version,
            outdated=kernel_version != subject.backend.kernel_version,
            accepted=len(timed) - vendor,
            vendor=vendor,
            failures=len(added) - len(timed),
            duplicates=len(sound) - len(added),
            skipped=tuple(skipped),
        )

    def _subject(self, conditions: Conditions, named: str | None = None) -> Subject:
        # Another process may just have given the backend a new kernel version.
        self._catalog.refresh()
        gpus, backend = self._catalog.gpus, self._catalog.backends.find(conditions.backend)
        # A GPU that this release lists may have been unlisted where it was measured.
        is_listed = conditions.gpu in gpus and not gpus.find(conditions.gpu).custom
        if not is_listed and (found := from_environment(conditions.gpu, conditions.environment)):
            return Subject(gpus.match(found, named), backend)
        gpu = gpus.find(conditions.gpu)
        if named is not None and (other := gpus.find(named)) != gpu:
            raise InputError(
                "gpu", f"is {other.name}, but the file was measured on {gpu.name}; omit it"
            )
        return Subject(gpu, backend)

    def _registered(self, batch: TimingBatch, gpu: Gpu) -> TimingBatch:
        """Only once timings have passed, so that refused ones leave no GPU behind."""
        name = self._catalog.gpus.adopt(gpu).name
        return TimingBatch(dataclasses.replace(batch.conditions, gpu=name), batch.timings)


def _check_device(conditions: Conditions, gpu: Gpu) -> None:
    if conditions.environment.get("device_name") == INTERPRETER_DEVICE and gpu.name != INTERPRETER:
        raise InputError(
            "gpu", f"is {gpu.name}, but Triton's interpreter can only be the gpu {INTERPRETER}"
        )


def _settled(conditions: Conditions, subject: Subject) -> Conditions:
    """The conditions as they are stored: canonical names, and a definite kernel version."""
    return dataclasses.replace(
        conditions,
        gpu=subject.gpu.name,
        backend=subject.backend.name,
        kernel_version=conditions.kernel_version or subject.backend.kernel_version,
    )
