"""Backups. Whatever the database's kind, a backup is an SQLite file that Gemmwise can open."""

import os
import sys
import tempfile
from pathlib import Path

from gemmwise.store.copying import copy_database
from gemmwise.store.database import Database
from gemmwise.store.sources import save_sqlite, writing_to
from gemmwise.types.errors import ConflictError, InputError


def back_up(source: Database, destination: Path) -> None:
    """Save one moment of a database that may be in use. The file appears whole or not at all."""
    folder = destination.absolute().parent
    if not folder.is_dir():
        raise InputError("destination", "is not in an existing folder; give a new file's path")
    _require_free(destination)
    with (
        writing_to(f"the backup {destination}", source),
        tempfile.TemporaryDirectory(prefix=".gemmwise-backup-", dir=folder) as scratch,
    ):
        draft = Path(scratch, "draft")
        draft.touch(mode=0o600)
        if source.is_local:
            # Quicker than a copy, and it suits a schema that is yet to be upgraded.
            save_sqlite(source, draft)
        else:
            copy_database(source, str(draft))
        _sync(draft, os.O_RDWR)
        _publish(draft, destination)
    if sys.platform != "win32":
        _sync(folder, os.O_RDONLY)


def _require_free(destination: Path) -> None:
    # SQLite would apply a stray journal to the new file.
    for path in (f"{destination}{ending}" for ending in ("", "-wal", "-journal")):
        if os.path.lexists(path):
            raise ConflictError("destination", f"{path} exists; give a new file's path")


def _publish(draft: Path, destination: Path) -> None:
    try:
        # Unlike a rename, this cannot replace a file that has appeared meanwhile.
        destination.hardlink_to(draft)
    except OSError:
        _require_free(destination)
        draft.rename(destination)  # Not every file system has links.


def _sync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
