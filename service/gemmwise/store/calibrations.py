"""Calibrations as immutable revisions, and the refits and rollbacks that serve them."""

import dataclasses
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from gemmwise.store.database import Repository
from gemmwise.store.refits import mark_pending
from gemmwise.store.samples import of_target
from gemmwise.store.schema import (
    Horizon,
    Target,
    batches,
    calibrations,
    horizon,
    in_utc,
    matching,
    refits,
    rollbacks,
    series,
    served_calibrations,
    timings,
)
from gemmwise.types.errors import ConflictError
from gemmwise.types.reports import RefitReport, Revision, Rollback


def _saw_retracted(target: Iterable[Any], seen: Iterable[Any]) -> sa.ColumnElement[bool]:
    """Whether a fit saw a timing that is now retracted. Each part is values or columns."""
    last_timing_id, last_retraction_id = seen
    return sa.exists().where(
        *(series.c[name] == value for name, value in zip(Target._fields, target, strict=True)),
        batches.c.series_id == series.c.id,
        batches.c.retraction_id > last_retraction_id,
        timings.c.batch_id == batches.c.id,
        timings.c.id <= last_timing_id,
    )


_SAW_RETRACTED = _saw_retracted(calibrations.c[Target._fields], calibrations.c[Horizon._fields])


class StoredCalibration(NamedTuple):
    revision: str
    data: bytes
    horizon: Horizon
    """The fit saw its target's timings as they then were."""
    scorecard: bytes | None = None


class Calibrations(Repository):
    def served(self) -> dict[Target, str]:
        """The served revision of each target that the shipped calibration does not serve."""
        query = sa.select(*calibrations.c[(*Target._fields, "revision")]).join(served_calibrations)
        return {Target(*row[:-1]): row.revision for row in self._database.read(query)}

    def find(self, target: Target, revision: str) -> StoredCalibration | None:
        query = sa.select(*calibrations.c[("data", "scorecard", *Horizon._fields)]).where(
            *matching(calibrations, **target._asdict(), revision=revision)
        )
        with self._database.reading() as connection:
            row = connection.execute(query).first()
        return (
            None
            if row is None
            else StoredCalibration(revision, row.data, Horizon(*row[2:]), row.scorecard)
        )

    def is_held(self, target: Target) -> bool:
        with self._database.reading() as connection:
            return _is_held(connection, target)

    def last_rollback(self, target: Target) -> int:
        """A number that each rollback raises."""
        with self._database.reading() as connection:
            return _last_rollback(connection, target)

    def record(
        self,
        report: RefitReport,
        fit: StoredCalibration | None = None,
        last_rollback: int | None = None,
        shipped: str | None = None,
    ) -> RefitReport:
        """Log a refit, and serve what it promoted unless something has since outranked it.

        `last_rollback` is as it was when the refit was ordered. One that did not finish has
        neither that nor a `fit`. `shipped` is the revision served when no stored one is.
        """
        target = Target(report.gpu, report.backend, report.kernel_version)
        with self._database.writing() as connection:
            rollback = _last_rollback(connection, target)
            served = _served_revision(connection, target) or shipped or report.revision
            if last_rollback is not None and (
                rollback > last_rollback or (report.automatic and _is_held(connection, target))
            ):
                objection = "a rollback came while the refit ran; ask for the refit again"
            else:
                objection = _reason_not_to_serve(connection, target, fit, report) if fit else ""
            if objection:
                report = dataclasses.replace(
                    report, promoted=False, revision=served, reason=objection
                )
            elif fit and report.promoted:
                kept = None if fit.revision == shipped else _save(connection, target, fit, report)
                _serve(connection, target, kept, held=False)
            if rollback == last_rollback and not report.automatic:
                released = served_calibrations.update().values(held=False)
                connection.execute(released.where(*_serving(target)))
            fields = dataclasses.asdict(report)
            fields["timing_count"] = fields.pop("timings")
            if fit and not objection:
                fields |= fit.horizon._asdict()
            connection.execute(refits.insert().values(fields))
        return report

    def last_refit(self) -> int:
        """A number that each refit raises as it ends."""
        return self._database.scalar(sa.select(sa.func.max(refits.c.id))) or 0

    def current_refit(self, target: Target, after: int) -> RefitReport | None:
        """A refit that ended after that one, and saw all that a new one would."""
        query = (
            refits.select()
            .where(*matching(refits, **target._asdict()), refits.c.id > after)
            .order_by(refits.c.id.desc())
            .limit(1)
        )
        with self._database.reading() as connection:
            row = connection.execute(query).first()
            if row is None or row.last_retraction_id != horizon(connection).last_retraction_id:
                return None
            unseen = sa.exists().where(of_target(target), timings.c.id > row.last_timing_id)
            return None if connection.scalar(sa.select(unseen)) else _report(row)

    def roll_back(self, target: Target, revision: str | None, shipped: str) -> Rollback:
        """Serve and hold a stored revision or the `shipped` one; by default, the one before."""
        stored = (
            sa.select(calibrations.c.revision, calibrations.c.id, _SAW_RETRACTED.label("tainted"))
            .where(*matching(calibrations, **target._asdict()))
            .order_by(calibrations.c.id)
        )
        with self._database.writing() as connection:
            rows = connection.execute(stored).all()
            ids = {shipped: None} | {row.revision: row.id for row in rows}
            tainted = {row.revision for row in rows if row.tainted}
            replaced = _served_revision(connection, target) or shipped
            if revision is None:
                if replaced == shipped:
                    raise ConflictError(
                        "revision",
                        "is missing, and nothing precedes the shipped calibration, which is "
                        "being served; name a revision",
                    )
                earlier = list(ids)[: list(ids).index(replaced)]
                revision = [each for each in earlier if each not in tainted][-1]
            elif revision in tainted:
                raise ConflictError(
                    "revision", "was fitted to timings that are now retracted; name another"
                )
            _serve(connection, target, ids[revision], held=True)
            rollback = Rollback(*target, revision, replaced, datetime.now(UTC))
            connection.execute(rollbacks.insert().values(dataclasses.asdict(rollback)))
        return rollback

    def latest_rollbacks(self, gpu: str | None, backend: str, limit: int) -> list[Rollback]:
        query = (
            sa.select(*rollbacks.c[(*Target._fields, "revision", "replaced", "rolled_back_at")])
            .where(*matching(rollbacks, gpu=gpu, backend=backend))
            .order_by(rollbacks.c.id.desc())
            .limit(limit)
        )
        return [
            Rollback(gpu, backend, version, revision, replaced, in_utc(moment))
            for gpu, backend, version, revision, replaced, moment in self._database.read(query)
        ]

    def revisions(self, gpu: str | None, backend: str) -> list[Revision]:
        query = (
            sa.select(
                *calibrations.c[(*Target._fields, "revision", "timing_count", "created_at")],
                served_calibrations.c.calibration_id.is_not(None).label("served"),
                served_calibrations.c.held,
                _SAW_RETRACTED.label("tainted"),
            )
            .outerjoin(served_calibrations)
            .where(*matching(calibrations, gpu=gpu, backend=backend))
            .order_by(calibrations.c.id.desc())
        )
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
                held=bool(row.held),
                tainted=row.tainted,
            )
            for row in self._database.read(query)
        ]

    def latest_refits(self, gpu: str | None, backend: str, limit: int) -> list[RefitReport]:
        query = (
            refits.select()
            .where(*matching(refits, gpu=gpu, backend=backend))
            .order_by(refits.c.id.desc())
            .limit(limit)
        )
        return list(map(_report, self._database.read(query)))


def withdraw(connection: sa.Connection, target: Target) -> None:
    """Fall back on the shipped calibration, if the served one saw a timing that is retracted."""
    tainted = sa.select(calibrations.c.id).where(_SAW_RETRACTED)
    connection.execute(
        served_calibrations.delete().where(
            *_serving(target), served_calibrations.c.calibration_id.in_(tainted)
        )
    )


def _report(row: sa.Row[Any]) -> RefitReport:
    stored = row._asdict()
    stored.update(timings=row.timing_count, ended_at=in_utc(row.ended_at))
    return RefitReport(**{name: stored[name] for name in RefitReport.__dataclass_fields__})


def _reason_not_to_serve(
    connection: sa.Connection, target: Target, fit: StoredCalibration, report: RefitReport
) -> str:
    if connection.scalar(sa.select(_saw_retracted(target, fit.horizon))):
        mark_pending(connection, target)
        return "timings were retracted while the refit ran"
    newer = (
        sa.select(calibrations.c.id)
        .join(served_calibrations)
        .where(*_serving(target), calibrations.c.last_timing_id > fit.horizon.last_timing_id)
    )
    if report.promoted and connection.scalar(newer):
        return "a refit to later timings ended first"
    return ""


def _serving(target: Target) -> list[sa.ColumnElement[bool]]:
    return matching(served_calibrations, **target._asdict())


def _is_held(connection: sa.Connection, target: Target) -> bool:
    return bool(connection.scalar(sa.select(served_calibrations.c.held).where(*_serving(target))))


def _served_revision(connection: sa.Connection, target: Target) -> str | None:
    query = sa.select(calibrations.c.revision).join(served_calibrations).where(*_serving(target))
    revision: str | None = connection.scalar(query)
    return revision


def _last_rollback(connection: sa.Connection, target: Target) -> int:
    query = sa.select(sa.func.max(rollbacks.c.id)).where(*matching(rollbacks, **target._asdict()))
    return connection.scalar(query) or 0


def _save(
    connection: sa.Connection, target: Target, promoted: StoredCalibration, report: RefitReport
) -> int:
    names = target._asdict()
    # A revision that comes about again keeps its first row, so that pinned answers hold.
    calibration_id: int = connection.scalar(
        sa.select(calibrations.c.id).where(
            *matching(calibrations, **names, revision=promoted.revision)
        )
    ) or connection.scalar(
        calibrations.insert()
        .values(
            **names,
            **promoted.horizon._asdict(),
            revision=promoted.revision,
            data=promoted.data,
            scorecard=promoted.scorecard,
            timing_count=report.timings,
            created_at=report.ended_at,
        )
        .returning(calibrations.c.id)
    )
    return calibration_id


def _serve(
    connection: sa.Connection, target: Target, calibration_id: int | None, held: bool
) -> None:
    connection.execute(served_calibrations.delete().where(*_serving(target)))
    row = target._asdict() | {"calibration_id": calibration_id, "held": held}
    connection.execute(served_calibrations.insert().values(row))
