"""Withdraws an import, or a sender's timings. The rows stay, for the revisions that saw them."""

from collections.abc import Mapping
from datetime import UTC, datetime

import sqlalchemy as sa

from gemmwise.store import calibrations
from gemmwise.store.database import Repository
from gemmwise.store.refits import mark_pending
from gemmwise.store.schema import Target, batches, matching, retractions, series, timings


class Retractions(Repository):
    def add(self, named: Mapping[str, str], by: str) -> dict[Target, int]:
        """Withdraw the batches with all the `named` values, and count each target's timings.

        No fit that saw one of them is served afterwards.
        """
        sent = (*matching(batches, **named), batches.c.retraction_id.is_(None))
        affected = (
            sa.select(*series.c[Target._fields], sa.func.count())
            .select_from(timings.join(series))
            .where(timings.c.batch_id.in_(sa.select(batches.c.id).where(*sent)))
            .group_by(*series.c[Target._fields])
        )
        record = retractions.insert().values(
            **named, retracted_by=by, retracted_at=datetime.now(UTC)
        )
        with self._database.writing() as connection:
            counts = {Target(*names): count for *names, count in connection.execute(affected)}
            if counts:
                retraction_id = connection.scalar(record.returning(retractions.c.id))
                connection.execute(
                    batches.update().where(*sent).values(retraction_id=retraction_id)
                )
            for target in counts:
                calibrations.withdraw(connection, target)
                mark_pending(connection, target)
        return counts

    def senders(self) -> list[str]:
        """The sources and workers whose timings count."""
        query = sa.select(batches.c.source, batches.c.worker).distinct()
        rows = self._database.read(query.where(batches.c.retraction_id.is_(None)))
        return sorted({name for row in rows for name in row if name})
