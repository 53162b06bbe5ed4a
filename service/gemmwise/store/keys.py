"""Problems and configs, stored once each under their canonical keys."""

import functools
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence

import sqlalchemy as sa

from gemmwise.store import schema
from gemmwise.store.rows import insert_columns, select_among
from gemmwise.types.config import Config
from gemmwise.types.problem import Problem

PROBLEM_COLUMNS = ("m", "n", "k", "batch", "precision", "layout")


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
    return _ids(connection, schema.problems, distinct, PROBLEM_COLUMNS)


def config_ids(connection: sa.Connection, configs: Iterable[Config]) -> dict[str, int]:
    return _ids(connection, schema.configs, {config.key: config for config in configs})


def _ids(
    connection: sa.Connection,
    table: sa.Table,
    by_key: Mapping[str, object],
    attributes: Sequence[str] = (),
) -> dict[str, int]:
    """Each key's id, adding the rows that are new. The caller holds the write lock."""
    ids = look_up(connection, table, by_key)
    if new := [key for key in by_key if key not in ids]:
        columns = {name: [getattr(by_key[key], name) for key in new] for name in attributes}
        insert_columns(connection, table, {"digest": list(map(digest, new)), "key": new, **columns})
        ids |= look_up(connection, table, new)
    return ids


def look_up(connection: sa.Connection, table: sa.Table, keys: Iterable[str]) -> dict[str, int]:
    found = select_among(connection, table.c["key", "id"], table.c.digest, list(map(digest, keys)))
    return dict(found)
