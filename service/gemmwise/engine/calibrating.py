"""Changes which revision is served, by a refit, a rollback or a retraction, and tells how."""

import dataclasses
from concurrent.futures import Future

from gemmwise import model
from gemmwise.engine.catalog import Catalog, Subject
from gemmwise.engine.denylist import Denylist
from gemmwise.engine.refit import Order
from gemmwise.engine.refit_queue import RefitQueue
from gemmwise.engine.revisions import Revisions
from gemmwise.store import Store, Target
from gemmwise.types.checks import nearest, shown
from gemmwise.types.errors import InputError, NotFoundError
from gemmwise.types.reports import (
    CalibrationHistory,
    QueuedRefit,
    RefitReport,
    Retraction,
    Revision,
    Rollback,
)

LISTED_EVENTS = 20
SHIPPED = "shipped"
_PATIENCE = 20
"""Commits that never pause put off an automatic refit for only this many quiet periods."""


class Calibrating:
    def __init__(
        self, store: Store, catalog: Catalog, revisions: Revisions, denylist: Denylist
    ) -> None:
        self._store = store
        self._catalog = catalog
        self._revisions = revisions
        self._denylist = denylist
        self._queue = RefitQueue(store, revisions)
        self._examined: set[tuple[Target, str]] = set()

    def close(self) -> None:
        self._queue.close()

    def wait(self) -> None:
        self._queue.wait()

    def refit(self, gpu: str | int, backend: str) -> Future[RefitReport]:
        """Queue a refit. When the future ends, whatever it promoted is being served."""
        return self._queue.submit(self._order(gpu, backend))

    def refit_if_due(self, quiet_s: float) -> Future[RefitReport] | None:
        """Start a refit, unless one is waiting: of what an upgrade has left stale, or else to new
        timings once they have paused."""
        if not self._queue.unfinished() and (stale := self._next_stale()):
            return self._queue.submit(self._ordered(stale, automatic=True))
        while not self._queue.unfinished():
            target = self._store.pending.claim(quiet_s, _PATIENCE * quiet_s)
            if target is None:
                break
            if subject := self._current(target):
                return self._queue.submit(self._ordered(subject, automatic=True))
        return None

    def retract(
        self,
        by: str,
        source: str | None = None,
        worker: str | None = None,
        import_id: str | None = None,
    ) -> Retraction:
        """Withdraw the timings that match, and queue a refit of whatever no rollback holds."""
        given = {"source": source, "worker": worker, "import_id": import_id}
        if not (named := {name: value for name, value in given.items() if value is not None}):
            raise InputError("source", "is missing; give a source, a worker or an import_id")
        if not (counts := self._store.retractions.add(named, by)):
            field, value = named.popitem()
            under = "".join(f" from the {name} {shown(other)}" for name, other in named.items())
            if field == "import_id":
                hint = "; it is unknown, is retracted already, or added nothing new"
            else:
                near = nearest(value, self._store.retractions.senders())
                hint = f"; senders include {', '.join(near)}" if near else ""
            raise NotFoundError(field, f"{shown(value)} has no timings{under} to retract{hint}")
        self._revisions.refresh()
        self._denylist.refresh()
        refits = []
        for target in counts:
            if not self._store.calibrations.is_held(target) and self._current(target):
                self.refit(target.gpu, target.backend)
                refits.append(QueuedRefit(target.gpu, target.backend))
        return Retraction(sum(counts.values()), tuple(refits))

    def roll_back(self, gpu: object, backend: str, revision: str | None) -> Rollback:
        """Serve a revision again, by default the one before, until someone asks for a refit."""
        subject = self._latest(gpu, backend)
        shipped = model.shipped_calibration(*subject).revision
        if revision is not None:
            revision = shipped if revision.lower() == SHIPPED else revision
            self._revisions.pinned(subject, revision)  # Refuses what cannot be served.
        rollback = self._store.calibrations.roll_back(subject.target, revision, shipped)
        self._revisions.refresh()
        return rollback

    def history(self, gpu: str | None, backend: str) -> CalibrationHistory:
        """One GPU's revisions, the shipped one last; or the stored revisions of every GPU."""
        backend = self._catalog.backends.find(backend).name
        gpu = None if gpu is None else self._catalog.gpus.find(gpu).name
        # Read first, so that a refit which has ended is among those listed.
        refitting = any(
            target.backend == backend and gpu in (None, target.gpu)
            for target in (*self._queue.unfinished(), *self._store.refit_turns.running())
        )
        stored = self._store.calibrations
        refits = stored.latest_refits(gpu, backend, LISTED_EVENTS)
        revisions = stored.revisions(gpu, backend)
        # Only now, so that whatever is listed as promoted is being served.
        self._revisions.refresh()
        if gpu is not None:
            subject = self._catalog.subject(gpu, backend)
            served, held = self._revisions.served(subject).revision, stored.is_held(subject.target)
            shipped = model.shipped_calibration(*subject).revision
            revisions.append(Revision(*subject.target, shipped, False, True, 0, None))
            revisions = [
                dataclasses.replace(each, served=is_served, held=is_served and held)
                for each in revisions
                for is_served in [each.revision == served]
            ]
        return CalibrationHistory(
            calibrations=tuple(revisions),
            refits=tuple(refits),
            refitting=refitting,
            rollbacks=tuple(stored.latest_rollbacks(gpu, backend, LISTED_EVENTS)),
        )

    def _next_stale(self) -> Subject | None:
        """Each only once, so that a refit which dies is not tried again."""
        for target, served in self._revisions.refits().items():
            if (target, served.revision) in self._examined:
                continue
            subject, is_held = self._current(target), self._store.calibrations.is_held(target)
            self._examined.add((target, served.revision))
            if (
                subject
                and not is_held
                and model.is_stale(served, model.shipped_calibration(*subject))
            ):
                return subject
        return None

    def _latest(self, gpu: object, backend: str) -> Subject:
        self._catalog.refresh()
        return self._catalog.subject(gpu, backend)

    def _order(self, gpu: str | int, backend: str) -> Order:
        subject = self._latest(gpu, backend)
        # At once, or another server might start an automatic refit while this one is queued.
        self._store.pending.clear(subject.target)
        return self._ordered(subject, automatic=False)

    def _ordered(self, subject: Subject, automatic: bool) -> Order:
        stored = self._store.calibrations
        return Order(subject, stored.last_rollback(subject.target), stored.last_refit(), automatic)

    def _current(self, target: Target) -> Subject | None:
        """None for kernels of another version, or names that a newer release defined."""
        self._catalog.refresh()
        if target.gpu not in self._catalog.gpus or target.backend not in self._catalog.backends:
            return None
        subject = self._catalog.subject(target.gpu, target.backend)
        return subject if subject.target == target else None
