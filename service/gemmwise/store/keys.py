"""Problems and configs, stored once each under their canonical keys."""

import functools
import hashlib
import json
from collections.abc import Collection, Iterable
from typing import Any

import sqlalchemy as sa

from gemmwise.config import Config
from gemmwise.problem import Problem
from gemmwise.store import schema

PROBLEM_COLUMNS = ("m", "n", "k", "batch", "precision", "layout")
_LOOKUPS_PER_QUERY = 500


def digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


@functools.lru_cache(maxsize=4096)
def problem_from(key: str) -> Problem:
    return Problem.from_dict(json.loads(key))


@functools.lru_cache(maxsize=16384)
def config_from(key: str) -> Config:
    return Config.from_dict(json.loads(key))


def config_or_vendor(key: str | None) -> Config | None:
    return None if key is None else config_from(key)


def problem_ids(connection: sa.Connection, problems: Iterable[Problem]) -> dict[str, int]:
    distinct = {problem.key: problem for problem in problems}
    rows = {
        key: {column: getattr(problem, column) for column in PROBLEM_COLUMNS}
        for key, problem in distinct.items()
    }
    return _ids(connection, schema.problems, rows)


def config_ids(connection: sa.Connection, configs: Iterable[Config]) -> dict[str, int]:
    return _ids(connection, schema.configs, {config.key: {} for config in configs})


def _ids(
    connection: sa.Connection, table: sa.Table, rows: dict[str, dict[str, Any]]
) -> dict[str, int]:
    """Each key's id, adding the rows that are new. The caller holds the write lock."""
    ids = _look_up(connection, table, rows)
    if new := [key for key in rows if key not in ids]:
        values = [{"digest": digest(key), "key": key, **rows[key]} for key in new]
        connection.execute(table.insert(), values)
        ids |= _look_up(connection, table, new)
    return ids


def _look_up(connection: sa.Connection, table: sa.Table, keys: Collection[str]) -> dict[str, int]:
    digests = [digest(key) for key in keys]
    query = sa.select(table.c.key, table.c.id)
    return {
        row.key: row.id
        for start in range(0, len(digests), _LOOKUPS_PER_QUERY)
        for row in connection.execute(
            query.where(table.c.digest.in_(digests[start : start + _LOOKUPS_PER_QUERY]))
        )
    }
