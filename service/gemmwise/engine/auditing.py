"""How accurate the served revisions are, from the scorecards that were stored with them."""

import functools

from gemmwise.engine.catalog import Catalog, Subject
from gemmwise.engine.revisions import Revisions
from gemmwise.model import shipped_calibration
from gemmwise.model.answers import accuracy
from gemmwise.model.calibration.scorecard import Scorecard
from gemmwise.store import Store, Target
from gemmwise.types.accuracy import Accuracy, AccuracyList

_LOADED_SCORECARDS = 64


class Auditing:
    def __init__(self, store: Store, catalog: Catalog, revisions: Revisions) -> None:
        self._store = store
        self._catalog = catalog
        self._revisions = revisions
        self._load = functools.lru_cache(_LOADED_SCORECARDS)(self._read)

    def accuracy(self, gpu: str | int, backend: str) -> Accuracy:
        return self._of(self._catalog.subject(gpu, backend))

    def list_accuracy(self, backend: str) -> AccuracyList:
        found = self._catalog.backends.find(backend)
        details = (self._of(Subject(gpu, found)) for gpu in self._catalog.gpus.all())
        return AccuracyList(found.name, tuple(map(accuracy.summary, details)))

    def _of(self, subject: Subject) -> Accuracy:
        served = self._revisions.served(subject)
        is_refit = served != shipped_calibration(*subject)
        stored = self._load(subject.target, served.revision) if is_refit else None
        return accuracy.accuracy(*subject, served, stored)

    def _read(self, target: Target, revision: str) -> Scorecard | None:
        stored = self._store.calibrations.find(target, revision)
        return Scorecard.from_bytes(stored.scorecard) if stored and stored.scorecard else None
