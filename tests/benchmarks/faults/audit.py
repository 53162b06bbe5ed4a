"""The raw rows of a scratch database, for the fault run to check."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa

from gemmwise.store.database import Database
from gemmwise.store.schema import batches, configs, entries, jobs, problems, tasks, timings


class TimingRow(NamedTuple):
    problem: str
    config: str | None
    runtime_s: float | None
    failure: str | None


class TaskRow(NamedTuple):
    state: str
    lease: str | None
    batch_id: int | None
    lost_leases: int
    crashes: int


class JobRow(NamedTuple):
    outcome: str | None
    total: int
    timed: int
    failed: int
    skipped: int


class EntryRow(NamedTuple):
    job_id: int
    task_id: int
    problem: str
    config: str


class Contents(NamedTuple):
    """The mappings are by id."""

    jobs: Mapping[int, JobRow]
    tasks: Mapping[int, TaskRow]
    entries: list[EntryRow]
    batch_keys: Mapping[int, str | None]
    """Every batch, with its Idempotency-Key."""
    batch_timings: Mapping[int, list[TimingRow]]


def task_of(database: Database, lease: str) -> TaskRow | None:
    query = sa.select(*tasks.c[TaskRow._fields]).where(tasks.c.lease == lease)
    with database.reading() as connection:
        row = connection.execute(query).first()
    return None if row is None else TaskRow(*row)


def has_key(database: Database, idempotency_key: str) -> bool:
    query = sa.select(sa.exists().where(batches.c.idempotency_key == idempotency_key))
    with database.reading() as connection:
        return bool(connection.scalar(query))


def open_jobs(database: Database) -> int:
    query = sa.select(sa.func.count()).select_from(jobs).where(jobs.c.outcome.is_(None))
    with database.reading() as connection:
        return connection.execute(query).scalar_one()


def contents(database: Database) -> Contents:
    names = problems.c.key, configs.c.key
    wanted = sa.select(*entries.c["job_id", "task_id"], *names).select_from(
        entries.join(problems).join(configs)
    )
    measured = sa.select(timings.c.batch_id, *names, *timings.c["runtime_s", "failure"])
    measured = measured.select_from(timings.join(problems).outerjoin(configs))
    with database.snapshot() as connection:
        keyed = connection.execute(sa.select(*batches.c["id", "idempotency_key"]))
        batch_keys = {row.id: row.idempotency_key for row in keyed}
        batch_timings: dict[int, list[TimingRow]] = {batch_id: [] for batch_id in batch_keys}
        for batch_id, *timing in connection.execute(measured):
            batch_timings[batch_id].append(TimingRow(*timing))
        return Contents(
            {row.id: JobRow(*row[1:]) for row in _with_ids(connection, jobs, JobRow._fields)},
            {row.id: TaskRow(*row[1:]) for row in _with_ids(connection, tasks, TaskRow._fields)},
            list(map(EntryRow._make, connection.execute(wanted))),
            batch_keys,
            batch_timings,
        )


def _with_ids(connection: sa.Connection, table: sa.Table, names: tuple[str, ...]) -> Iterable[Any]:
    return connection.execute(sa.select(table.c.id, *table.c[names]))
