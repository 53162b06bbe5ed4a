"""Custom GPUs and backends, each a versioned JSON document under its name."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, Literal

import sqlalchemy as sa

from gemmwise.store.database import Database
from gemmwise.store.schema import custom_backends, custom_gpus, series, timings

Kind = Literal["gpu", "backend"]
Documents = dict[str, dict[str, Any]]
"""By name, oldest first."""

_TABLES = {"gpu": custom_gpus, "backend": custom_backends}


class Draft:
    """The definitions of one kind, while no other process can change them or commit timings."""

    def __init__(self, connection: sa.Connection, kind: Kind) -> None:
        self._connection = connection
        self._kind = kind
        self.documents = _read(connection, kind)

    def has_timings(self, name: str) -> bool:
        own = sa.select(series.c.id).where(series.c[self._kind] == name)
        query = sa.select(sa.exists().where(timings.c.series_id.in_(own)))
        return bool(self._connection.scalar(query))

    def last_timing_id(self) -> int:
        return self._connection.scalar(sa.select(sa.func.max(timings.c.id))) or 0

    def put(self, name: str, document: dict[str, Any]) -> None:
        table = _TABLES[self._kind]
        if name in self.documents:
            self._connection.execute(
                table.update().where(table.c.name == name).values(definition=document)
            )
        else:
            self._connection.execute(
                table.insert().values(name=name, definition=document, created_at=datetime.now(UTC))
            )


class Definitions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def read(self, kind: Kind) -> Documents:
        with self._database.reading() as connection:
            return _read(connection, kind)

    @contextmanager
    def editing(self, kind: Kind) -> Iterator[Draft]:
        with self._database.writing() as connection:
            yield Draft(connection, kind)


def _read(connection: sa.Connection, kind: Kind) -> Documents:
    table = _TABLES[kind]
    rows = connection.execute(sa.select(table.c.name, table.c.definition).order_by(table.c.id))
    return {row.name: row.definition for row in rows}
