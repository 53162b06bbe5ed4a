"""Fills a scratch database quickly, for the serving benchmark."""

from collections.abc import Iterable

import sqlalchemy as sa

from gemmwise.store import keys
from gemmwise.store.database import Database
from gemmwise.store.schema import timings
from gemmwise.types.problem import Problem


def copy_timings(database: Database, original: Problem, others: Iterable[Problem]) -> None:
    """Give each other problem the original's timings, unchecked and in the original's batches."""
    copied = ("batch_id", "series_id", "config_id", "runtime_s", "failure")
    with database.writing() as connection:
        [original_id] = keys.problem_ids(connection, [original]).values()
        own = timings.c.problem_id == original_id
        ids = connection.scalars(sa.select(timings.c.id).where(own)).all()
        rows = sa.select(sa.bindparam("other", type_=sa.BigInteger), *timings.c[copied]).where(
            own, timings.c.id.between(min(ids), max(ids))
        )
        connection.execute(
            timings.insert().from_select(("problem_id", *copied), rows),
            [{"other": other} for other in keys.problem_ids(connection, others).values()],
        )
