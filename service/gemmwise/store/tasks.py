"""Tasks are the batches that workers lease. This is how their states move their jobs'.

    queued -> leased -> done | failed | cancelled, or back to queued

Whatever ends a task or a job, or adds to one, holds the write lock.
"""

from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Literal

import sqlalchemy as sa

from gemmwise.store.schema import entries, jobs, tasks

Outcome = Literal["timed", "failed"]
IS_OPEN = tasks.c.state.in_(("queued", "leased"))
IS_WANTED = sa.exists().where(jobs.c.id == entries.c.job_id, jobs.c.outcome.is_(None))
"""A test on `entries`: their job has not ended."""


def settle(
    connection: sa.Connection,
    task_id: int,
    outcomes: Mapping[tuple[int, int], Outcome],
    reason: str | None,
) -> None:
    """Count a task that has ended towards its jobs. An entry without an outcome was skipped."""
    wanted = sa.select(*entries.c["job_id", "problem_id", "config_id"]).where(
        entries.c.task_id == task_id, IS_WANTED
    )
    tallies: dict[int, Counter[str]] = {}
    for job_id, problem_id, config_id in connection.execute(wanted).all():
        tallies.setdefault(job_id, Counter())[outcomes.get((problem_id, config_id), "skipped")] += 1
    for job_id, tally in tallies.items():
        remark = reason or ("a worker left entries out" if tally["skipped"] else None)
        job = connection.execute(
            jobs.update()
            .where(jobs.c.id == job_id)
            .values({name: jobs.c[name] + count for name, count in tally.items()})
            .values(reason=sa.func.coalesce(remark, jobs.c.reason))
            .returning(*jobs.c["total", "timed", "failed", "skipped"])
        ).one()
        if job.timed + job.failed + job.skipped == job.total:
            has_failed = job.skipped == job.total or (job.skipped and _gave_up(connection, job_id))
            end_job(connection, job_id, "failed" if has_failed else "done")


def end_job(
    connection: sa.Connection, job_id: int, outcome: str, reason: str | None = None
) -> None:
    """Does nothing to a job that has ended. Tasks that no other job waits for are cancelled."""
    connection.execute(
        jobs.update()
        .where(jobs.c.id == job_id, jobs.c.outcome.is_(None))
        .values(outcome=outcome, ended_at=datetime.now(UTC))
        .values(reason=sa.func.coalesce(reason, jobs.c.reason))
    )
    if outcome != "done":
        is_needed = sa.exists().where(entries.c.task_id == tasks.c.id, IS_WANTED)
        connection.execute(
            tasks.update().where(of_job(job_id), IS_OPEN, ~is_needed).values(state="cancelled")
        )


def of_job(job_id: int) -> sa.ColumnElement[bool]:
    return tasks.c.id.in_(sa.select(entries.c.task_id).where(entries.c.job_id == job_id))


def _gave_up(connection: sa.Connection, job_id: int) -> bool:
    query = sa.select(sa.exists().where(of_job(job_id), tasks.c.state == "failed"))
    return bool(connection.scalar(query))
