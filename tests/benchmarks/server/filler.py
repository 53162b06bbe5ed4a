"""Synthetic timings by the million, to see how a server copes with a large store."""

import random
from collections.abc import Iterable, Sequence

import sqlalchemy as sa

import gemmwise
from gemmwise.engine.stored import StoreEngine
from gemmwise.store import keys
from gemmwise.store.database import Database
from gemmwise.store.schema import timings
from gemmwise.types.problem import Problem
from gemmwise.types.timing import Conditions, Timing, TimingBatch

SOURCE = "synthetic filler"
GPU = "H100_SXM"
ROWS_PER_PROBLEM = 100


def fill(engine: StoreEngine, rows: int, failures: int = 0) -> Sequence[Problem]:
    """Store one problem's estimates as the timings of many others, and return those."""
    example = Problem(2048, 2048, 2048)
    estimates = gemmwise.rank(example, GPU, count=ROWS_PER_PROBLEM).configs
    timings = tuple(
        Timing(example, entry.config, failure=SOURCE)
        if place < failures
        else Timing(example, entry.config, entry.runtime_s)
        for place, entry in enumerate(estimates)
    )
    engine.intake.commit(TimingBatch(Conditions(GPU), timings), SOURCE)
    problems = shapes(max(rows // len(timings) - 1, 1), random.Random(SOURCE), odd_m=True)
    copy_timings(engine.store.database, example, problems)
    return problems


def shapes(count: int, draws: random.Random, odd_m: bool) -> list[Problem]:
    """Distinct problems. The parity of M keeps those with timings apart from those without."""
    found: dict[tuple[int, int, int], None] = {}
    while len(found) < count:
        m = 2 * round(2 ** draws.uniform(0, 13)) - odd_m
        found[m, 64 * draws.randint(4, 256), 64 * draws.randint(4, 256)] = None
    return [Problem(*sizes) for sizes in found]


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
