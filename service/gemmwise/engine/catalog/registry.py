"""Stored definitions, held in memory so that asking reads none."""

import logging
import threading
from abc import ABC, abstractmethod

from gemmwise.store import Store
from gemmwise.store.definitions import Documents, Draft, Kind
from gemmwise.types.errors import ConflictError

DEFINITION_VERSION = 1
"""An optional property needs no new version; a change that older releases would misread does."""
MAX_DEFINITIONS = 256

_log = logging.getLogger(__name__)


class Registry(ABC):
    def __init__(self, store: Store, kind: Kind) -> None:
        self._definitions = store.definitions
        self._kind = kind
        self._lock = threading.Lock()
        self._documents: Documents | None = None
        self.refresh()

    def refresh(self) -> None:
        """Catch up with what other processes have defined."""
        with self._lock:
            documents = self._definitions.read(self._kind)
            if documents != self._documents:
                self._load(readable(documents))
                self._documents = documents

    def _delete(self, name: str, is_custom: bool) -> None:
        if not is_custom:
            raise ConflictError("name", f"{name} is built in, so it cannot be deleted")
        with self._definitions.editing(self._kind) as draft:
            draft.delete(name)
        self.refresh()

    @abstractmethod
    def _load(self, documents: Documents) -> None: ...


def readable(documents: Documents) -> Documents:
    known = {name: d for name, d in documents.items() if d["version"] == DEFINITION_VERSION}
    for name in documents.keys() - known.keys():
        _log.warning("%s is left out, since a newer Gemmwise defined it", name)
    return known


def check_room(draft: Draft, noun: str) -> None:
    if len(draft.documents) >= MAX_DEFINITIONS:
        raise ConflictError(
            "name",
            f"this store has {MAX_DEFINITIONS} custom {noun}, the most that it holds; delete "
            "one that has no timings, or use another database",
        )
