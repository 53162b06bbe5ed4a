"""Calibrations as immutable revisions, which of them is served, and how each refit ended."""

import dataclasses
from typing import NamedTuple

import sqlalchemy as sa

from gemmwise.records import RefitReport, Revision
from gemmwise.store.database import Database
from gemmwise.store.schema import (
    Target,
    calibrations,
    in_utc,
    matching,
    refits,
    served_calibrations,
)


class StoredCalibration(NamedTuple):
    revision: str
    data: bytes
    last_timing_id: int
    """The fit saw its target's timings up to this id, and no others."""


class Calibrations:
    def __init__(self, database: Database) -> None:
        self._database = database

    def served(self) -> dict[Target, str]:
        """The served revision of each target that has had a refit promoted."""
        query = sa.select(*calibrations.c[(*Target._fields, "revision")]).join(served_calibrations)
        with self._database.reading() as connection:
            return {Target(*row[:-1]): row.revision for row in connection.execute(query)}

    def find(self, target: Target, revision: str) -> StoredCalibration | None:
        query = sa.select(*calibrations.c[StoredCalibration._fields]).where(
            *matching(calibrations, **target._asdict(), revision=revision)
        )
        with self._database.reading() as connection:
            row = connection.execute(query).first()
        return None if row is None else StoredCalibration(*row)

    def record(self, report: RefitReport, promoted: StoredCalibration | None = None) -> RefitReport:
        """Log a refit and serve what it promoted, unless a fit to later timings came first."""
        target = Target(report.gpu, report.backend, report.kernel_version)
        with self._database.writing() as connection:
            if promoted and (newer := _newer_revision(connection, target, promoted)):
                reason = "a refit to later timings ended first"
                report = dataclasses.replace(report, promoted=False, revision=newer, reason=reason)
            elif promoted:
                _serve(connection, target, promoted, report)
            fields = dataclasses.asdict(report)
            fields["timing_count"] = fields.pop("timings")
            connection.execute(refits.insert().values(fields))
        return report

    def revisions(self, gpu: str | None, backend: str) -> list[Revision]:
        query = (
            sa.select(
                *calibrations.c[(*Target._fields, "revision", "timing_count", "created_at")],
                served_calibrations.c.calibration_id.is_not(None).label("served"),
            )
            .outerjoin(served_calibrations)
            .where(*matching(calibrations, gpu=gpu, backend=backend))
            .order_by(calibrations.c.id.desc())
        )
        with self._database.reading() as connection:
            return [
                Revision(
                    gpu=row.gpu,
                    backend=row.backend,
                    kernel_version=row.kernel_version,
                    revision=row.revision,
                    served=row.served,
                    shipped=False,
                    timings=row.timing_count,
                    created_at=in_utc(row.created_at),
                )
                for row in connection.execute(query)
            ]

    def latest_refits(self, gpu: str | None, backend: str, limit: int) -> list[RefitReport]:
        query = (
            refits.select()
            .where(*matching(refits, gpu=gpu, backend=backend))
            .order_by(refits.c.id.desc())
            .limit(limit)
        )
        with self._database.reading() as connection:
            return [
                RefitReport(
                    gpu=row.gpu,
                    backend=row.backend,
                    kernel_version=row.kernel_version,
                    promoted=row.promoted,
                    revision=row.revision,
                    reason=row.reason,
                    scores=row.scores,
                    timings=row.timing_count,
                    ended_at=in_utc(row.ended_at),
                )
                for row in connection.execute(query)
            ]


def _newer_revision(
    connection: sa.Connection, target: Target, promoted: StoredCalibration
) -> str | None:
    revision: str | None = connection.scalar(
        sa.select(calibrations.c.revision)
        .join(served_calibrations)
        .where(*matching(calibrations, **target._asdict()))
        .where(calibrations.c.last_timing_id > promoted.last_timing_id)
    )
    return revision


def _serve(
    connection: sa.Connection, target: Target, promoted: StoredCalibration, report: RefitReport
) -> None:
    names = target._asdict()
    # A revision that comes about again keeps its first row, so that pinned answers hold.
    calibration_id = connection.scalar(
        sa.select(calibrations.c.id).where(
            *matching(calibrations, **names, revision=promoted.revision)
        )
    ) or connection.scalar(
        calibrations.insert()
        .values(
            **names, **promoted._asdict(), timing_count=report.timings, created_at=report.ended_at
        )
        .returning(calibrations.c.id)
    )
    connection.execute(served_calibrations.delete().where(*matching(served_calibrations, **names)))
    connection.execute(served_calibrations.insert().values(**names, calibration_id=calibration_id))
