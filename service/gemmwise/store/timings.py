"""Append-only timings. Conditions arrive here canonical, with their kernel version filled in."""

import functools
import json
import secrets
import struct
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from gemmwise.store import keys
from gemmwise.store.database import Prepared, Repository
from gemmwise.store.refits import mark_pending
from gemmwise.store.rows import insert_columns
from gemmwise.store.samples import is_timed
from gemmwise.store.schema import (
    NOW,
    Horizon,
    Target,
    batches,
    configs,
    entries,
    in_utc,
    is_usable,
    matching,
    problems,
    series,
    tasks,
    timings,
)
from gemmwise.types.checks import shown
from gemmwise.types.errors import ConflictError
from gemmwise.types.problem import Problem
from gemmwise.types.reports import TOKEN_SOURCE, StoredTiming, TimingPage
from gemmwise.types.timing import Conditions, Timing, TimingBatch, WorkerTiming

_SERIES_COLUMNS = (*Target._fields, "method", "cache")
_ROWS_PER_INSERT = 10_000
_NO_LIMIT = 2**63 - 1

_OUTCOME = (configs.c.key.label("config"), timings.c.runtime_s, timings.c.failure)
_OF_ONE_PROBLEM = (
    sa.select(*_OUTCOME)
    .select_from(timings.join(series).join(problems).outerjoin(configs))
    .where(
        *(series.c[name] == sa.bindparam(name) for name in _SERIES_COLUMNS),
        problems.c.digest == sa.bindparam("digest"),
    )
    .order_by(timings.c.id)
)
_OF_ITS_BATCH = (
    sa.select(column).where(batches.c.id == timings.c.batch_id).scalar_subquery()
    for column in (sa.cast(batches.c.environment, sa.Text), batches.c.worker)
)
_ASKED = Prepared(
    _OF_ONE_PROBLEM.add_columns(*_OF_ITS_BATCH)
    .where(
        timings.c.id <= sa.bindparam("last_timing_id"),
        is_usable(sa.bindparam("last_retraction_id")),
    )
    .limit(sa.bindparam("limit", type_=sa.BigInteger))
)


class Run(NamedTuple):
    timing: Timing
    triton: str | None
    """The version that its batch gave."""


def new_import_id() -> str:
    return secrets.token_hex(8)


class Timings(Repository):
    def add(
        self, batch: TimingBatch, source: str, idempotency_key: str | None = None
    ) -> str | None:
        """Store all of the batch or none, and give its import id. A key's replay stores nothing."""
        with self._database.writing() as connection:
            if idempotency_key and _is_replay(connection, batch, source, idempotency_key):
                return None
            import_id = new_import_id()
            insert_batch(connection, batch, source, idempotency_key, import_id=import_id)
            return import_id

    def is_replay(self, batch: TimingBatch, source: str, idempotency_key: str) -> bool:
        with self._database.reading() as connection:
            return _is_replay(connection, batch, source, idempotency_key)

    def add_missing(self, batch: TimingBatch, source: str, import_id: str) -> Sequence[Timing]:
        """Store and return the timings that are not yet held under the very same conditions."""
        with self._database.writing() as connection:
            missing = _missing(connection, batch)
            if missing:
                new = TimingBatch(batch.conditions, missing)
                insert_batch(connection, new, source, import_id=import_id)
        return missing

    def of_problem(
        self,
        problem: Problem,
        target: Target,
        method: str,
        cache: str,
        horizon: Horizon = NOW,
        limit: int | None = None,
    ) -> list[Run]:
        """One problem's usable timings in commit order, by one indexed read."""
        parameters = target._asdict() | {
            "method": method,
            "cache": cache,
            "digest": keys.digest(problem.key),
            **horizon._asdict(),
            "limit": _NO_LIMIT if limit is None else limit,
        }
        rows = self._database.fetch(_ASKED, parameters)
        return [
            Run(kind(problem, keys.config_or_vendor(key), time, why), _triton_in(environment))
            for key, time, why, environment, worker in rows
            for kind in [WorkerTiming if worker else Timing]
        ]

    def known_problems(self, *problem_keys: str) -> Collection[str]:
        """Of these, the others have no timings."""
        with self._database.reading() as connection:
            return keys.look_up(connection, problems, problem_keys)

    def timed_m(self, largest: Problem, m_min: int, target: Target) -> list[int]:
        """Each M from `m_min` up at which a problem with the other sizes of `largest` was timed."""
        alike = {name: getattr(largest, name) for name in keys.PROBLEM_COLUMNS if name != "m"}
        query = sa.select(problems.c.m).where(
            *matching(problems, **alike), problems.c.m.between(m_min, largest.m), is_timed(target)
        )
        with self._database.reading() as connection:
            return list(connection.scalars(query.distinct()))

    def page(
        self, filters: Mapping[str, Any], limit: int, offset: int, newest_first: bool = False
    ) -> TimingPage:
        """`filters` has columns of series, problems and batches, a `job`, and whether `failed`."""
        tests = _tests(filters)
        order = timings.c.id.desc() if newest_first else timings.c.id.asc()
        ids = sa.select(timings.c.id).where(*tests).order_by(order).limit(limit).offset(offset)
        rows = (
            sa.select(
                timings.c.id,
                problems.c.key.label("problem"),
                *_OUTCOME,
                *series.c[_SERIES_COLUMNS],
                *batches.c["environment", "source", "committed_at", "worker", "disturbance"],
                batches.c.import_id,
                batches.c.retraction_id.is_not(None).label("retracted"),
            )
            .select_from(timings.join(series).join(problems).outerjoin(configs))
            .join(batches, batches.c.id == timings.c.batch_id)
            .where(timings.c.id.in_(ids))
            .order_by(order)
        )
        with self._database.reading() as connection:
            page = tuple(map(_stored_timing, connection.execute(rows).mappings()))
            count = sa.select(sa.func.count()).select_from(timings).where(*tests)
            return TimingPage(connection.execute(count).scalar_one(), page)


@functools.lru_cache(maxsize=256)
def _triton_in(environment: str) -> str | None:
    version: str | None = json.loads(environment).get("triton")
    return version


def _tests(filters: Mapping[str, Any]) -> list[sa.ColumnElement[bool]]:
    tests: list[sa.ColumnElement[bool]] = []
    # Failures are rare, so the arithmetic makes SQLite start from their index instead.
    series_id = timings.c.series_id + 0 if filters.get("failed") else timings.c.series_id
    # Subqueries let the indexes on timings do the counting.
    for table, names, reference in (
        (series, _SERIES_COLUMNS, series_id),
        (problems, keys.PROBLEM_COLUMNS, timings.c.problem_id),
        (batches, ("source", "worker", "import_id"), timings.c.batch_id),
    ):
        if chosen := matching(table, **{name: filters.get(name) for name in names}):
            tests.append(reference.in_(sa.select(table.c.id).where(*chosen)))
    if (job := filters.get("job")) is not None:
        own = sa.select(tasks.c.batch_id).join(entries).where(entries.c.job_id == job)
        is_wanted = sa.exists().where(
            entries.c.job_id == job,
            entries.c.problem_id == timings.c.problem_id,
            (entries.c.config_id == timings.c.config_id) | timings.c.config_id.is_(None),
        )
        tests += [timings.c.batch_id.in_(own), is_wanted]
    if (failed := filters.get("failed")) is not None:
        tests.append(timings.c.failure.is_not(None) if failed else timings.c.failure.is_(None))
    return tests


def _stored_timing(row: sa.RowMapping) -> StoredTiming:
    fields: dict[str, Any] = dict(row)
    fields["problem"] = keys.problem_from(row["problem"])
    fields["config"] = keys.config_or_vendor(row["config"])
    fields["committed_at"] = in_utc(row["committed_at"])
    return StoredTiming(**fields)


def _series_of(conditions: Conditions) -> dict[str, str]:
    return {name: getattr(conditions, name) for name in _SERIES_COLUMNS}


def _identity(timing: Timing) -> tuple[str, str | None, float | None, str | None]:
    config = timing.config.key if timing.config else None
    return timing.problem.key, config, timing.runtime_s, timing.failure


def content_digest(batch: TimingBatch) -> bytes:
    given, rows = batch.conditions, batch.timings
    conditions = [_series_of(given), dict(given.environment), given.disturbance]
    # Only the first line can hold any text, and JSON leaves no line break in it or in a key.
    lines = [
        json.dumps([*conditions, [timing.failure for timing in rows]], sort_keys=True),
        struct.pack(f"<{len(rows)}d", *[timing.runtime_s or 0 for timing in rows]).hex(),
        *[timing.problem.key for timing in rows],
        *[timing.config.key if timing.config else "" for timing in rows],
    ]
    return keys.digest("\n".join(lines))


def _is_replay(
    connection: sa.Connection, batch: TimingBatch, source: str, idempotency_key: str
) -> bool:
    # A token's keys are its own. Without one, a retry may come from another address.
    is_own = (
        batches.c.source == source
        if source.startswith(TOKEN_SOURCE)
        else ~batches.c.source.startswith(TOKEN_SOURCE)
    )
    earlier = connection.scalar(
        sa.select(batches.c.content_digest).where(
            batches.c.idempotency_key == idempotency_key, is_own
        )
    )
    if earlier is not None and earlier != content_digest(batch):
        raise ConflictError(
            "Idempotency-Key",
            f"{shown(idempotency_key)} was used for a different batch; give each batch its own key",
        )
    return earlier is not None


def _missing(connection: sa.Connection, batch: TimingBatch) -> tuple[Timing, ...]:
    in_series = _series_of(batch.conditions)
    environments = (
        sa.select(batches.c.id, batches.c.environment)
        .join(series)
        .where(batches.c.retraction_id.is_(None))
    )
    alike = {
        row.id
        for row in connection.execute(environments.where(*matching(series, **in_series)))
        if row.environment == batch.conditions.environment
    }
    if not alike:
        return batch.timings
    # A large file's timings of one problem come in parts, each with its own range of runtimes.
    runtime = sa.func.coalesce(timings.c.runtime_s, 0.0)
    query = _OF_ONE_PROBLEM.add_columns(timings.c.batch_id).where(
        runtime.between(sa.bindparam("low"), sa.bindparam("high"))
    )
    runtimes: defaultdict[str, list[float]] = defaultdict(list)
    for timing in batch.timings:
        runtimes[timing.problem.key].append(timing.runtime_s or 0.0)
    # Counted, since a file may hold the same result twice.
    held = Counter(
        (key, *outcome)
        for key, some in runtimes.items()
        for *outcome, batch_id in connection.execute(
            query, {**in_series, "digest": keys.digest(key), "low": min(some), "high": max(some)}
        )
        if batch_id in alike
    )
    missing = []
    for timing in batch.timings:
        if held[identity := _identity(timing)]:
            held[identity] -= 1
        else:
            missing.append(timing)
    return tuple(missing)


def insert_batch(
    connection: sa.Connection,
    batch: TimingBatch,
    source: str,
    idempotency_key: str | None = None,
    worker: str | None = None,
    import_id: str | None = None,
) -> int:
    """Store a batch and give its id. The caller holds the write lock."""
    in_series = _series_of(batch.conditions)
    series_id = connection.scalar(sa.select(series.c.id).where(*matching(series, **in_series)))
    if series_id is None:
        series_id = connection.scalar(series.insert().values(in_series).returning(series.c.id))
    header = batches.insert().values(
        series_id=series_id,
        environment=dict(batch.conditions.environment),
        source=source,
        worker=worker,
        import_id=import_id,
        disturbance=batch.conditions.disturbance,
        committed_at=datetime.now(UTC),
        idempotency_key=idempotency_key,
        content_digest=None if idempotency_key is None else content_digest(batch),
    )
    batch_id: int = connection.scalar(header.returning(batches.c.id))
    problem_ids = keys.problem_ids(connection, (timing.problem for timing in batch.timings))
    config_ids = keys.config_ids(connection, (t.config for t in batch.timings if t.config))
    for start in range(0, len(batch.timings), _ROWS_PER_INSERT):
        some = batch.timings[start : start + _ROWS_PER_INSERT]
        columns: dict[str, Sequence[Any]] = {
            "batch_id": [batch_id] * len(some),
            "series_id": [series_id] * len(some),
            "problem_id": [problem_ids[timing.problem.key] for timing in some],
            "config_id": [timing.config and config_ids[timing.config.key] for timing in some],
            "runtime_s": [timing.runtime_s for timing in some],
            "failure": [timing.failure for timing in some],
        }
        insert_columns(connection, timings, columns)
    if batch.timings and not batch.conditions.disturbance:
        mark_pending(connection, Target(*(in_series[name] for name in Target._fields)))
    return batch_id
