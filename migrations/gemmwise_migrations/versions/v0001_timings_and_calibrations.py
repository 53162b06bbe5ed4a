"""Timings, calibrations, custom GPUs and backends, tokens, and the job queue."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
MOMENT = sa.DateTime(timezone=True)
TARGET = ("gpu", "backend", "kernel_version")


def required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def optional(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def create(table: str, *parts: Any, **options: Any) -> None:
    key = sa.PrimaryKeyConstraint("id", name=f"pk_{table}")
    op.create_table(table, *required(ID, "id"), *parts, key, **options)


def refers(table: str, column: str, parent: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint([column], [f"{parent}.id"], name=f"fk_{table}_{column}")


def partial_index(name: str, table: str, column: str, where: str) -> None:
    test = sa.text(where)
    op.create_index(name, table, [column], sqlite_where=test, postgresql_where=test)


def upgrade() -> None:
    create_timings()
    create_calibrations()
    create_definitions()
    create_queue()


def create_timings() -> None:
    create(
        "problems",
        *required(sa.LargeBinary, "digest"),
        *required(sa.Text, "key"),
        *required(sa.BigInteger, "m", "n", "k", "batch"),
        *required(sa.Text, "precision", "layout"),
        sa.UniqueConstraint("digest", name="uq_problems_digest"),
    )
    op.create_index("ix_problems_n", "problems", ["n", "k", "m"])
    create(
        "configs",
        *required(sa.LargeBinary, "digest"),
        *required(sa.Text, "key"),
        sa.UniqueConstraint("digest", name="uq_configs_digest"),
    )
    create(
        "series",
        *required(sa.Text, *TARGET, "method", "cache"),
        sa.UniqueConstraint(*TARGET, "method", "cache", name="uq_series_gpu"),
    )
    create(
        "retractions",
        *optional(sa.Text, "source", "worker"),
        *required(sa.Text, "retracted_by"),
        *required(MOMENT, "retracted_at"),
    )
    create(
        "batches",
        *required(ID, "series_id"),
        *required(sa.JSON, "environment"),
        *required(sa.Text, "source"),
        *required(MOMENT, "committed_at"),
        sa.Column("idempotency_key", sa.Text),
        sa.Column("content_digest", sa.LargeBinary),
        *optional(sa.Text, "worker", "disturbance"),
        sa.Column("retraction_id", ID),
        refers("batches", "series_id", "series"),
        refers("batches", "retraction_id", "retractions"),
        sa.UniqueConstraint("idempotency_key", "source", name="uq_batches_idempotency_key"),
    )
    references = (
        refers("timings", "batch_id", "batches"),
        refers("timings", "series_id", "series"),
        refers("timings", "problem_id", "problems"),
        refers("timings", "config_id", "configs"),
    )
    create(
        "timings",
        *required(ID, "batch_id", "series_id", "problem_id"),
        sa.Column("config_id", ID),
        sa.Column("runtime_s", sa.Double),
        sa.Column("failure", sa.Text),
        *(references if op.get_bind().dialect.name == "sqlite" else ()),
        sa.CheckConstraint(
            "(runtime_s IS NULL) <> (failure IS NULL)", name=op.f("ck_timings_one_outcome")
        ),
        sa.CheckConstraint("runtime_s > 0", name=op.f("ck_timings_positive_runtime")),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_timings_batch_id", "timings", ["batch_id"])
    op.create_index("ix_timings_series_id", "timings", ["series_id", "problem_id"])
    partial_index("ix_timings_failures", "timings", "id", "failure IS NOT NULL")


def create_calibrations() -> None:
    create(
        "calibrations",
        *required(sa.Text, *TARGET, "revision"),
        *required(ID, "last_timing_id", "last_retraction_id"),
        *required(sa.BigInteger, "timing_count"),
        *required(MOMENT, "created_at"),
        *required(sa.LargeBinary, "data"),
        *optional(sa.LargeBinary, "scorecard"),
        sa.UniqueConstraint(*TARGET, "revision", name="uq_calibrations_gpu"),
    )
    op.create_table(
        "served_calibrations",
        *required(sa.Text, *TARGET),
        sa.Column("calibration_id", ID),
        *required(sa.Boolean, "held"),
        sa.PrimaryKeyConstraint(*TARGET, name="pk_served_calibrations"),
        refers("served_calibrations", "calibration_id", "calibrations"),
    )
    create(
        "refits",
        *required(sa.Text, *TARGET),
        *required(sa.Boolean, "promoted"),
        *required(sa.Text, "revision", "reason"),
        *required(sa.JSON, "scores"),
        *required(sa.BigInteger, "timing_count"),
        *required(MOMENT, "ended_at"),
        *required(sa.Boolean, "automatic"),
        *optional(ID, "last_timing_id", "last_retraction_id"),
    )
    create(
        "rollbacks",
        *required(sa.Text, *TARGET, "revision", "replaced"),
        *required(MOMENT, "rolled_back_at"),
    )
    op.create_table(
        "pending_refits",
        *required(sa.Text, *TARGET),
        *required(MOMENT, "first_commit_at", "last_commit_at"),
        sa.PrimaryKeyConstraint(*TARGET, name="pk_pending_refits"),
    )
    op.create_table(
        "running_refits",
        *required(sa.Text, *TARGET, "owner"),
        *required(sa.Double, "expires_at"),
        sa.PrimaryKeyConstraint(*TARGET, name="pk_running_refits"),
    )


def create_definitions() -> None:
    for table in ("custom_gpus", "custom_backends"):
        create(
            table,
            *required(sa.Text, "name"),
            *required(sa.JSON, "definition"),
            *required(MOMENT, "created_at"),
            sa.UniqueConstraint("name", name=f"uq_{table}_name"),
        )
    create(
        "tokens",
        *required(sa.Text, "name"),
        *required(sa.LargeBinary, "digest"),
        *required(sa.JSON, "scopes"),
        *required(MOMENT, "created_at"),
        sa.Column("revoked_at", MOMENT),
        sa.UniqueConstraint("name", name="uq_tokens_name"),
        sa.UniqueConstraint("digest", name="uq_tokens_digest"),
    )


def create_queue() -> None:
    create(
        "jobs",
        *required(sa.Text, *TARGET, "kind", "source"),
        *required(sa.LargeBinary, "digest"),
        *optional(sa.Text, "outcome", "reason"),
        *required(sa.BigInteger, "total", "timed", "failed", "skipped"),
        *required(MOMENT, "created_at"),
        sa.Column("ended_at", MOMENT),
        sqlite_autoincrement=True,
    )
    partial_index("ix_jobs_open", "jobs", "digest", "outcome IS NULL")
    create(
        "tasks",
        *required(sa.Text, *TARGET, "state"),
        *required(sa.BigInteger, "priority", "size", "lost_leases", "crashes"),
        *optional(sa.Text, "lease", "worker", "source"),
        sa.Column("expires_at", sa.Double),
        sa.Column("result_digest", sa.LargeBinary),
        sa.Column("batch_id", ID),
        refers("tasks", "batch_id", "batches"),
        sa.UniqueConstraint("lease", name="uq_tasks_lease"),
        sa.CheckConstraint(
            "(state = 'done') = (result_digest IS NOT NULL)", name=op.f("ck_tasks_one_result")
        ),
    )
    op.create_index("ix_tasks_state", "tasks", ["state", *TARGET, "priority", "id"])
    create(
        "entries",
        *required(ID, "job_id", "task_id", "problem_id", "config_id"),
        refers("entries", "job_id", "jobs"),
        refers("entries", "task_id", "tasks"),
        refers("entries", "problem_id", "problems"),
        refers("entries", "config_id", "configs"),
    )
    op.create_index("ix_entries_job_id", "entries", ["job_id", "task_id"])
    op.create_index("ix_entries_task_id", "entries", ["task_id"])
    op.create_index("ix_entries_problem_id", "entries", ["problem_id", "job_id", "config_id"])
    op.create_table(
        "workers",
        *required(sa.Text, "name", "gpu", "backend"),
        *required(sa.JSON, "environment"),
        *required(sa.Text, "source"),
        *required(sa.Double, "seen_at"),
        *required(sa.BigInteger, "timings", "lost_leases", "crashes"),
        sa.Column("disturbance", sa.Text),
        sa.PrimaryKeyConstraint("name", name="pk_workers"),
    )
    create(
        "incidents",
        *required(sa.Text, "kind", "gpu", "worker", "reason"),
        *required(MOMENT, "happened_at"),
    )
