"""Which calibration answers a request."""

import functools
import logging
import threading
from collections.abc import Mapping
from typing import NamedTuple

from gemmwise import model
from gemmwise.engine.catalog import Subject
from gemmwise.store import Horizon, Store, Target
from gemmwise.store.schema import BEGINNING
from gemmwise.types.checks import shown
from gemmwise.types.errors import InputError

_log = logging.getLogger(__name__)
_LOADED_REVISIONS = 64


class Pinned(NamedTuple):
    calibration: model.Calibration
    horizon: Horizon


class Revisions:
    """Holds calibrations in memory, so that asking reads none from the database."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._load = functools.lru_cache(_LOADED_REVISIONS)(self._read)
        self._lock = threading.Lock()
        self._names: dict[Target, str] = {}
        self._served: dict[Target, model.Calibration] = {}
        self.refresh()

    def refresh(self) -> None:
        """Catch up with what other processes have promoted or rolled back."""
        with self._lock:
            names = self._store.calibrations.served()
            if names == self._names:
                return
            served = {}
            for target, revision in names.items():
                try:
                    served[target] = self._load(target, revision).calibration
                except InputError as error:
                    _log.warning("%s falls back on the shipped calibration: %s", target.gpu, error)
            self._names, self._served = names, served

    def served(self, subject: Subject) -> model.Calibration:
        return self._served.get(subject.target) or model.shipped_calibration(*subject)

    def refits(self) -> Mapping[Target, model.Calibration]:
        """Those that are being served."""
        return self._served

    def pinned(self, subject: Subject, revision: str) -> Pinned:
        shipped = model.shipped_calibration(*subject)
        if revision == shipped.revision:
            return Pinned(shipped, BEGINNING)
        return self._load(subject.target, revision)

    def _read(self, target: Target, revision: str) -> Pinned:
        stored = self._store.calibrations.find(target, revision) if revision.isprintable() else None
        if stored is None:
            raise InputError(
                "revision",
                f"{shown(revision)} is no revision of {target.backend} on {target.gpu}; "
                f"omit it, or take one from GET /v1/calibrations?gpu={target.gpu}"
                f"&backend={target.backend}",
            )
        return Pinned(model.Calibration.from_bytes(stored.data), stored.horizon)
