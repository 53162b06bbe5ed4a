"""Copies a whole database into an empty one, of the same kind or the other."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import sqlalchemy as sa

from gemmwise.store.database import Database
from gemmwise.store.rows import insert_columns
from gemmwise.store.schema import in_utc, metadata
from gemmwise.store.sources import at_latest_schema
from gemmwise.types.errors import ConflictError, UnavailableError

_ROWS_AT_ONCE = 10_000
_ROWS_WITH_BYTES_AT_ONCE = 200
"""A calibration takes about 100 kB."""

_sqlite_sequence = sa.table("sqlite_sequence", sa.column("name"), sa.column("seq"))


def copy_database(original: Database, target_url: str) -> dict[str, int]:
    """Copy one moment of a source that may be in use, or nothing. Gives each table's rows."""
    with (
        at_latest_schema(original) as source,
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
    with source.taking_the_blame(), reader.execute(query) as result:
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
