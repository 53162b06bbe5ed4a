"""Bounded samples of a store of any size, for refits and discovery sets.

Problems are taken in the order of their digests. That is as good as random, the same every time,
and changes little as the store grows.
"""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from gemmwise.store import keys
from gemmwise.store.database import Repository
from gemmwise.store.schema import (
    Horizon,
    Target,
    batches,
    configs,
    horizon,
    is_usable,
    matching,
    problems,
    series,
    timings,
)
from gemmwise.types.problem import Problem
from gemmwise.types.timing import Conditions, Timing, TimingBatch, WorkerTiming

MAX_FITTED_PROBLEMS = 2000
MAX_FITTED_TIMINGS = 200_000
"""Several times what a fit keeps, since it merges repeats and prefers the fast configs."""
MAX_KNOWN_PROBLEMS = 20_000

# A problem's cuBLAS times are thinned apart from its configs', or they would be lost among them.
_GROUP = (timings.c.series_id, timings.c.problem_id, timings.c.config_id.is_(None))


class Sample(NamedTuple):
    batches: list[TimingBatch]
    """One for each upload and series, oldest first."""
    horizon: Horizon


def is_timed(target: Target, *tests: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
    """A test on `problems`, which the index on `timings` answers."""
    return sa.exists().where(of_target(target), timings.c.problem_id == problems.c.id, *tests)


class Samples(Repository):
    def problems(self, target: Target, precision: str, layout: str) -> set[Problem]:
        query = (
            sa.select(problems.c.key)
            .where(*matching(problems, precision=precision, layout=layout))
            .where(is_timed(target, is_usable()))
            .order_by(problems.c.digest)
            .limit(MAX_KNOWN_PROBLEMS)
        )
        with self._database.reading() as connection:
            return set(map(keys.problem_from, connection.scalars(query)))

    def for_fit(self, target: Target) -> Sample:
        """Everything, if it is within the limits. If not, the most timed problems are thinned."""
        with self._database.reading() as connection:
            seen = horizon(connection)
            is_seen = (timings.c.id <= seen.last_timing_id) & is_usable(seen.last_retraction_id)
            drawn = (
                sa.select(problems.c.id, problems.c.key)
                .where(is_timed(target, is_seen))
                .order_by(problems.c.digest)
                .limit(MAX_FITTED_PROBLEMS)
            )
            chosen = {row.id: keys.problem_from(row.key) for row in connection.execute(drawn)}
            tests = (of_target(target), timings.c.problem_id.in_(chosen), is_seen)
            sizes = sa.select(sa.func.count()).where(*tests).group_by(*_GROUP)
            share = _fair_share(connection.scalars(sizes).all(), MAX_FITTED_TIMINGS)

            found: dict[tuple[int, str | int], list[Timing]] = {}
            for row in connection.execute(_thinned(tests, share)):
                series_id, import_id, worker, batch_id, problem_id, key, *outcome = row[:]
                kind = WorkerTiming if worker else Timing
                timing = kind(chosen[problem_id], keys.config_or_vendor(key), *outcome)
                found.setdefault((series_id, import_id or batch_id), []).append(timing)
            conditions = {
                row.id: Conditions(row.gpu, row.backend, row.method, row.cache, row.kernel_version)
                for row in connection.execute(
                    series.select().where(*matching(series, **target._asdict()))
                )
            }
        uploads = [TimingBatch(conditions[key[0]], tuple(own)) for key, own in found.items()]
        return Sample(uploads, seen)


def of_target(target: Target) -> sa.ColumnElement[bool]:
    own = sa.select(series.c.id).where(*matching(series, **target._asdict()))
    return timings.c.series_id.in_(own)


def _fair_share(sizes: Sequence[int], total: int) -> int:
    """The most rows that any one group may keep."""
    shares = range(1, total + 1)
    return max(1, bisect.bisect_right(shares, total, key=lambda s: sum(min(s, n) for n in sizes)))


def _thinned(tests: Sequence[sa.ColumnElement[bool]], share: int) -> sa.Executable:
    """`share` rows of each larger group, spread evenly over its configs."""
    place = sa.func.row_number().over(
        partition_by=_GROUP, order_by=(timings.c.config_id, timings.c.id)
    )
    numbered = (
        sa.select(
            timings.c.id,
            place.label("place"),
            sa.func.count().over(partition_by=_GROUP).label("size"),
        )
        .where(*tests)
        .subquery()
    )
    kept = sa.select(numbered.c.id).where(numbered.c.place * share % numbered.c.size < share)
    return (
        sa.select(
            timings.c.series_id,
            *batches.c["import_id", "worker"],
            *timings.c["batch_id", "problem_id"],
            configs.c.key,
            *timings.c["runtime_s", "failure"],
        )
        .select_from(timings.outerjoin(configs))
        .join(batches, batches.c.id == timings.c.batch_id)
        .where(timings.c.id.in_(kept))
        .order_by(timings.c.id)
    )
