"""Batches of timings, as commits and workers' results carry them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from gemmwise._arguments import as_problem
from gemmwise.api import limits, schemas
from gemmwise.api.reading import a_list, as_text, fields_of, within
from gemmwise.config import Config
from gemmwise.errors import InputError
from gemmwise.timing import Conditions, Timing, TimingBatch

T = TypeVar("T")


@dataclass(frozen=True)
class Receipt:
    accepted: int


def read_conditions(fields: dict[str, Any]) -> Conditions:
    fields = fields | {"kernel_version": as_text(fields["kernel_version"])}
    if isinstance(environment := fields["environment"], dict):
        fields["environment"] = {
            name: as_text(value) for name, value in environment.items() if value not in (None, "")
        }
    return Conditions(**fields)


def read_batch(fields: dict[str, Any]) -> TimingBatch:
    rows = a_list("timings", fields.pop("timings"), limits.MAX_TIMINGS)
    conditions = read_conditions(fields)
    problem, config = _once_each(as_problem), _once_each(Config.from_dict)

    def timing(row: Any) -> Timing:
        given = fields_of(row, schemas.Timing, "timing")
        if "config" not in row:
            raise InputError("config", "is missing; give a config, or null for the vendor library")
        failure = given["failure"]
        return Timing(
            within("problem", problem, given["problem"]),
            None if given["config"] is None else within("config", config, given["config"]),
            given["runtime_s"],
            failure.get("reason", failure) if isinstance(failure, dict) else failure,
        )

    timings = (within(f"timings[{index}]", timing, row) for index, row in enumerate(rows))
    return TimingBatch(conditions, tuple(timings))


def _once_each(read: Callable[[Any], T]) -> Callable[[Any], T]:
    """A batch repeats few problems and configs many times, and checking one is what costs."""
    seen: dict[str, T] = {}

    def cached(value: Any) -> T:
        try:
            spelling = repr(value)
        except RecursionError:
            return read(value)
        if spelling not in seen:
            seen[spelling] = read(value)
        return seen[spelling]

    return cached
