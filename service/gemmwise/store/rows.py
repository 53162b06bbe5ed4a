"""Inserts and finds many rows at once, without the cost that SQLAlchemy has for each."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

_SQLITE_VALUES_PER_QUERY = 500


def select_among(
    connection: sa.Connection,
    selected: Iterable[sa.Column[Any]],
    column: sa.Column[Any],
    values: Sequence[Any],
) -> Iterator[Any]:
    """The rows whose `column` has one of the values, which must need no conversion."""
    query = sa.select(*selected)
    if connection.dialect.name != "sqlite":
        yield from connection.execute(query.where(column == sa.any_(_array(column, values)))).all()
        return
    query = query.where(column.in_(sa.bindparam("some", type_=sa.types.NullType())))
    for start in range(0, len(values), _SQLITE_VALUES_PER_QUERY):
        some = values[start : start + _SQLITE_VALUES_PER_QUERY]
        yield from connection.execute(query, {"some": some}).all()


def insert_columns(
    connection: sa.Connection, table: sa.Table, columns: Mapping[str, Sequence[Any]]
) -> None:
    """Each column has a value for every row. The rows get their ids in this order."""
    if connection.dialect.name == "sqlite":
        _insert_each(connection, table, columns)
    else:
        _insert_arrays(connection, table, columns)


def _insert_each(
    connection: sa.Connection, table: sa.Table, columns: Mapping[str, Sequence[Any]]
) -> None:
    dialect = connection.dialect
    statement = table.insert().compile(dialect=dialect, column_keys=list(columns))
    stored = []
    for name in statement.positiontup or ():
        convert = table.c[name].type.dialect_impl(dialect).bind_processor(dialect)
        stored.append(map(convert, columns[name]) if convert else columns[name])
    connection.exec_driver_sql(str(statement), list(zip(*stored, strict=True)))


def _insert_arrays(
    connection: sa.Connection, table: sa.Table, columns: Mapping[str, Sequence[Any]]
) -> None:
    # Not COPY: no timeout ends one whose sender has frozen, and it would hold the write lock.
    arrays = (_array(table.c[name], values) for name, values in columns.items())
    rows = sa.func.unnest(*arrays).table_valued(*columns).render_derived()
    connection.execute(table.insert().from_select(list(columns), sa.select(rows)))


def _array(column: sa.Column[Any], values: Sequence[Any]) -> sa.ColumnElement[Any]:
    return sa.bindparam(None, list(values), postgresql.ARRAY(column.type, dimensions=1))
