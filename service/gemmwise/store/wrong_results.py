"""The failures in which a config ran, but computed something else."""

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
    problems,
    series,
    timings,
)
from gemmwise.types.config import Config
from gemmwise.types.problem import Problem

# LIKE's underscore is any one character, so `wrong_result` and `wrong-result` count too.
_PATTERNS = [f"%{a}_{b}%" for a in ("wrong", "incorrect") for b in ("result", "output")]


class WrongResult(NamedTuple):
    target: Target
    problem: Problem
    config: Config
    triton: str | None
    timing_id: int
    retraction_id: int | None


class WrongResults(Repository):
    def horizon(self) -> Horizon:
        with self._database.reading() as connection:
            return horizon(connection)

    def between(self, after_id: int, last_id: int) -> list[WrongResult]:
        query = (
            sa.select(
                *series.c[Target._fields],
                problems.c.key.label("problem"),
                configs.c.key.label("config"),
                timings.c.id,
                *batches.c["environment", "retraction_id"],
            )
            .select_from(timings.join(series).join(problems).join(configs))
            .join(batches, batches.c.id == timings.c.batch_id)
            .where(timings.c.id > after_id, timings.c.id <= last_id)
            .where(timings.c.failure.is_not(None), sa.or_(*map(timings.c.failure.ilike, _PATTERNS)))
        )
        return [
            WrongResult(
                Target(row.gpu, row.backend, row.kernel_version),
                keys.problem_from(row.problem),
                keys.config_from(row.config),
                row.environment.get("triton"),
                row.id,
                row.retraction_id,
            )
            for row in self._database.read(query)
        ]
