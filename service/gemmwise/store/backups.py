"""Backups, and copies into an empty database of either kind. The source is never changed.

Whatever the database's kind, a backup is an SQLite file that Gemmwise can open.
"""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from gemmwise.store.connections import parse_url
from gemmwise.store.database import Database
from gemmwise.store.faults import DatabaseFaultError, Fault
from gemmwise.store.rows import insert_columns
from gemmwise.store.schema import in_utc, metadata
from gemmwise.types.errors import ConflictError, InputError, NotFoundError, UnavailableError

_ROWS_AT_ONCE = 10_000
_ROWS_WITH_BYTES_AT_ONCE = 200
"""A calibration takes about 100 kB."""

_sqlite_sequence = sa.table("sqlite_sequence", sa.column("name"), sa.column("seq"))

_OF_WRITING = (Fault.FULL, Fault.UNWRITABLE)
# What SQLite has committed, or must undo, may lie in these files beside the database's own.
_ENDINGS = ("", "-wal", "-journal")


def back_up(source: Database, destination: Path) -> None:
    """Save one moment of a database that may be in use. The file appears whole or not at all."""
    folder = destination.absolute().parent
    if not folder.is_dir():
        raise InputError("destination", "is not in an existing folder; give a new file's path")
    _require_free(destination)
    with (
        _writing_to(f"the backup {destination}", source),
        tempfile.TemporaryDirectory(prefix=".gemmwise-backup-", dir=folder) as scratch,
    ):
        draft = Path(scratch, "draft")
        draft.touch(mode=0o600)
        if source.is_local:
            # Quicker than a copy, and it suits a schema that is yet to be upgraded.
            _save_sqlite(source, draft)
        else:
            copy_database(source, str(draft))
        _sync(draft, os.O_RDWR)
        _publish(draft, destination)
    if sys.platform != "win32":
        _sync(folder, os.O_RDONLY)


def _require_free(destination: Path) -> None:
    # SQLite would apply a stray journal to the new file.
    for path in (f"{destination}{ending}" for ending in _ENDINGS):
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


def copy_database(original: Database, target_url: str) -> dict[str, int]:
    """Copy one moment of a source that may be in use, or nothing. Gives each table's rows."""
    with (
        _at_latest_schema(original) as source,
        closing(Database(target_url, upgrade=False, field="target")) as target,
        source.snapshot() as reader,
    ):
        counts = count_rows(reader)
        last_ids = {table: _last_id(reader, table) for table in metadata.sorted_tables}
        with target.upgrading() as (writer, _):
            _require_empty(target, writer)
            for table in metadata.sorted_tables:
                for rows in _read(source, reader, table):
                    insert_columns(writer, table, _columns(table, rows))
                if last_ids[table]:
                    _continue_after(last_ids[table], writer, table)
            copied = count_rows(writer)
            if differing := [name for name in counts if copied[name] != counts[name]]:
                raise UnavailableError(
                    f"the copy has the wrong number of {', '.join(differing)}, so it was undone; "
                    f"check that nothing else uses {target}"
                )
            if not target.is_local:
                # Until autovacuum comes by, the planner would take the tables for empty.
                names = map(writer.dialect.identifier_preparer.quote, metadata.tables)
                writer.exec_driver_sql(f"ANALYZE {', '.join(names)}")
    return counts


def count_rows(connection: sa.Connection) -> dict[str, int]:
    return {
        name: connection.execute(sa.select(sa.func.count()).select_from(table)).scalar_one()
        for name, table in sorted(metadata.tables.items())
    }


def _require_empty(target: Database, connection: sa.Connection) -> None:
    for table in metadata.sorted_tables:
        if connection.scalar(sa.select(sa.exists().select_from(table))):
            raise ConflictError(
                "target", f"{target} already holds {table.name}; give a new or empty database"
            )


def _read(source: Database, reader: sa.Connection, table: sa.Table) -> Iterator[Sequence[Any]]:
    has_bytes = any(isinstance(column.type, sa.LargeBinary) for column in table.c)
    size = _ROWS_WITH_BYTES_AT_ONCE if has_bytes else _ROWS_AT_ONCE
    query = table.select().order_by(*table.primary_key).execution_options(yield_per=size)
    # Here, or the target's transaction would take the source's failure for its own.
    with source.translating_errors(), reader.execute(query) as result:
        yield from result.partitions(size)


def _columns(table: sa.Table, rows: Sequence[Any]) -> dict[str, Sequence[Any]]:
    return {
        column.name: (
            [moment and in_utc(moment) for moment in values]
            if isinstance(column.type, sa.DateTime)
            else values
        )
        for column, values in zip(table.c, zip(*rows, strict=True), strict=True)
    }


def _last_id(connection: sa.Connection, table: sa.Table) -> int:
    """The highest ever given out, even if its row is gone."""
    if (column := table.autoincrement_column) is None:
        return 0
    if connection.dialect.name == "sqlite":
        given = sa.select(_sqlite_sequence.c.seq).where(_sqlite_sequence.c.name == table.name)
    else:
        given = sa.select(sa.func.pg_sequence_last_value(_sequence(table)))
    return max(connection.scalar(query) or 0 for query in (given, sa.select(sa.func.max(column))))


def _continue_after(last_id: int, connection: sa.Connection, table: sa.Table) -> None:
    if connection.dialect.name != "sqlite":
        connection.execute(sa.select(sa.func.setval(_sequence(table), last_id)))
    elif table.dialect_options["sqlite"]["autoincrement"]:
        connection.execute(_sqlite_sequence.delete().where(_sqlite_sequence.c.name == table.name))
        connection.execute(_sqlite_sequence.insert().values(name=table.name, seq=last_id))


def _sequence(table: sa.Table) -> sa.ColumnElement[Any]:
    [column] = table.primary_key
    return sa.func.pg_get_serial_sequence(table.name, column.name)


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
            copy_path = resources.enter_context(_scratch_file())
            _copy_files(Path(named.database or "").expanduser().resolve(), copy_path)
            source = Database(str(copy_path), create=False, upgrade=False, name=error.database)
        resources.enter_context(closing(source))
        if source.versions().found is None:
            raise NotFoundError(field, f"{source} holds no Gemmwise database")
        yield source


@contextmanager
def _at_latest_schema(source: Database) -> Iterator[Database]:
    """The source, or for an earlier release's SQLite file, an upgraded copy of it."""
    versions = source.versions()
    if versions.is_current:
        yield source
    elif source.is_local:
        with _scratch_file() as copy_path:
            with _writing_to(_scratch_for(source, copy_path), source):
                _save_sqlite(source, copy_path)
                upgraded = Database(str(copy_path))
            with closing(upgraded):
                yield upgraded
    else:
        raise UnavailableError(
            f"the database {source} has schema version {versions.found}, and only "
            f"{versions.latest} can be copied from PostgreSQL; use pg_dump or the Gemmwise that "
            "made it, or first run: gemmwise db upgrade"
        )


def _save_sqlite(source: Database, file: Path) -> None:
    """One moment of an SQLite database, of any schema, into a file that is new or empty."""
    try:
        with source.translating_errors(), source.reading() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(file),))
    except DatabaseFaultError as error:
        if error.fault not in _OF_WRITING:
            raise
        # SQLite does not say which file failed, but only one is written.
        raise DatabaseFaultError(str(file), error.fault, error.reported) from error


@contextmanager
def _writing_to(place: str, source: Database) -> Iterator[None]:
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


def _scratch_for(source: object, copy_path: Path) -> str:
    return f"a working copy of {source} in {copy_path.parents[1]} (TMPDIR chooses that folder)"


def _copy_files(file: Path, copy_path: Path) -> None:
    """No lock keeps out a writer that reaches the files another way, so look for its traces."""
    before = _stamps(file)
    for ending in before:
        with Path(f"{file}{ending}").open("rb") as original:
            try:
                with Path(f"{copy_path}{ending}").open("wb") as copy:
                    shutil.copyfileobj(original, copy)
            except OSError as error:
                place = _scratch_for(file, copy_path)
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
