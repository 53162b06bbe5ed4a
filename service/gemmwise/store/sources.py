"""Reading a database for a backup or a copy, which leaves it exactly as it is."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from gemmwise.store.database import Database
from gemmwise.store.faults import DatabaseFaultError, Fault
from gemmwise.store.urls import parse_url
from gemmwise.types.errors import InputError, UnavailableError

_OF_WRITING = (Fault.FULL, Fault.UNWRITABLE)
# What SQLite has committed, or must undo, may lie in these files beside the database's own.
_ENDINGS = ("", "-wal", "-journal")


@contextmanager
def open_source(url: str | None, field: str) -> Iterator[Database]:
    """An existing Gemmwise database, even on a disk that is full or read-only."""
    with ExitStack() as resources:
        try:
            source = Database(url, create=False, upgrade=False, field=field)
        except DatabaseFaultError as error:
            # To read its write-ahead log, SQLite has to make an index of it in the same folder.
            named = parse_url(url, field)
            if error.fault not in _OF_WRITING or named.get_backend_name() != "sqlite":
                raise
            stand_in = resources.enter_context(_scratch_file())
            _copy_files(Path(named.database or "").expanduser().resolve(), stand_in)
            source = Database(str(stand_in), create=False, upgrade=False, name=error.database)
        resources.enter_context(closing(source))
        if source.versions().found is None:
            raise InputError(field, f"{source} holds no Gemmwise database")
        yield source


@contextmanager
def at_latest_schema(source: Database) -> Iterator[Database]:
    """The source, or for an earlier release's SQLite file, an upgraded copy of it."""
    versions = source.versions()
    if versions.is_current:
        yield source
    elif source.is_local:
        with _scratch_file() as stand_in:
            with writing_to(_scratch_for(source, stand_in), source):
                save_sqlite(source, stand_in)
                upgraded = Database(str(stand_in))
            with closing(upgraded):
                yield upgraded
    else:
        raise UnavailableError(
            f"the database {source} has schema version {versions.found}, and only "
            f"{versions.latest} can be copied from PostgreSQL; use pg_dump or the Gemmwise that "
            "made it, or first run: gemmwise db upgrade"
        )


def save_sqlite(source: Database, file: Path) -> None:
    """One moment of an SQLite database, of any schema, into a file that is new or empty."""
    try:
        with source.taking_the_blame(), source.reading() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(file),))
    except DatabaseFaultError as error:
        if error.fault not in _OF_WRITING:
            raise
        # SQLite does not say which file failed, but only one is written.
        raise DatabaseFaultError(str(file), error.fault, error.reported) from error


@contextmanager
def writing_to(place: str, source: Database) -> Iterator[None]:
    """Blame `place`, rather than a hidden file in it, for whatever is not the source's fault."""
    try:
        yield
    except DatabaseFaultError as error:
        if error.database == str(source):
            raise
        reason = f"{error.fault.cause}; {error.fault.fix}"
        raise UnavailableError(f"cannot write {place}: {reason}") from error
    except OSError as error:
        raise UnavailableError(f"cannot write {place}: {error.strerror}") from error


@contextmanager
def _scratch_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="gemmwise-") as folder:
        yield Path(folder, "copy.db")


def _scratch_for(source: object, stand_in: Path) -> str:
    return f"a working copy of {source} in {stand_in.parents[1]} (TMPDIR chooses that folder)"


def _copy_files(file: Path, stand_in: Path) -> None:
    """No lock keeps out a writer that reaches the files another way, so look for its traces."""
    before = _stamps(file)
    for ending in before:
        with Path(f"{file}{ending}").open("rb") as original:
            try:
                with Path(f"{stand_in}{ending}").open("wb") as copy:
                    shutil.copyfileobj(original, copy)
            except OSError as error:
                place = _scratch_for(file, stand_in)
                raise UnavailableError(f"cannot make {place}: {error.strerror}") from error
    if _stamps(file) != before:
        raise UnavailableError(f"{file} changed while it was being read; run the command again")


def _stamps(file: Path) -> dict[str, tuple[int, int]]:
    stamps = {}
    for ending in _ENDINGS:
        with suppress(FileNotFoundError):
            status = Path(f"{file}{ending}").stat()
            stamps[ending] = status.st_size, status.st_mtime_ns
    return stamps
