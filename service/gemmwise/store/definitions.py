"""Custom GPUs and backends, each a versioned JSON document under its name."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, Literal

import sqlalchemy as sa

from gemmwise.store.database import Repository
from gemmwise.store.schema import (
    batches,
    calibrations,
    custom_backends,
    custom_gpus,
    jobs,
    series,
    served_calibrations,
    timings,
)
from gemmwise.types.errors import ConflictError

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

    def dependants(self, name: str, revisions_too: bool = False) -> str | None:
        """In words, whatever is stored that would lose its meaning if the definition changed."""
        counted = sa.exists().where(
            series.c[self._kind] == name,
            timings.c.series_id == series.c.id,
            batches.c.id == timings.c.batch_id,
            batches.c.retraction_id.is_(None),
        )
        tests = {
            "timings": counted,
            "unfinished jobs": sa.exists().where(
                jobs.c[self._kind] == name, jobs.c.outcome.is_(None)
            ),
        }
        if revisions_too:
            tests["stored revisions"] = sa.exists().where(calibrations.c[self._kind] == name)
        return next((n for n, t in tests.items() if self._connection.scalar(sa.select(t))), None)

    def delete(self, name: str) -> None:
        if dependants := self.dependants(name):
            raise ConflictError("name", f"{name} has {dependants}, so it cannot be deleted")
        # Any revision that is left saw only retracted timings, and would not suit a new definition.
        for table in (served_calibrations, calibrations):
            self._connection.execute(table.delete().where(table.c[self._kind] == name))
        table = _TABLES[self._kind]
        self._connection.execute(table.delete().where(table.c.name == name))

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


class Definitions(Repository):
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
