"""Batches of timings, as commits and workers' results carry them."""

import functools
import marshal
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from gemmwise.server import limits
from gemmwise.server.reading import a_list, as_text, fields_of, within
from gemmwise.server.schemas import common as schemas
from gemmwise.types.arguments import as_problem
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.timing import Conditions, Timing, TimingBatch

T = TypeVar("T")

_USUAL_FIELDS = {"problem", "config", "runtime_s"}
_MARSHAL_VERSION = 2  # Later ones spell equal values differently, by their reference counts.
_MAX_REMEMBERED_BYTES = 512


@dataclass(frozen=True)
class Receipt:
    accepted: int
    suspect: bool | None = None
    """True if the times are far from what a calibrated model expects. `notes` has the cause."""
    notes: tuple[str, ...] | None = None
    import_id: str | None = None
    """Given with `suspect`, so that the sender can retract this batch alone."""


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
    problem, config = _once_each("problem", as_problem), _once_each("config", Config.from_dict)

    def timing(row: Any) -> Timing:
        # Nearly every row has just these fields, and so needs no closer look.
        if type(row) is dict and row.keys() == _USUAL_FIELDS and row["problem"] is not None:
            given, failure = row, None
        else:
            given = fields_of(row, schemas.Timing, "timing")
            if "config" not in row:
                raise InputError(
                    "config", "is missing; give a config, or null for the vendor library"
                )
            failure = given["failure"]
        return Timing(
            problem(given["problem"]),
            None if given["config"] is None else config(given["config"]),
            given["runtime_s"],
            failure.get("reason", failure) if isinstance(failure, dict) else failure,
        )

    timings = (within(f"timings[{index}]", timing, row) for index, row in enumerate(rows))
    return TimingBatch(conditions, tuple(timings))


def _once_each(field: str, read: Callable[[Any], T]) -> Callable[[Any], T]:
    """Batches repeat few problems and configs many times, and checking one is what costs."""
    seen: dict[bytes, T] = {}

    def cached(value: Any) -> T:
        try:
            # Quicker than repr, and likewise tells 1 from true, which equality does not.
            spelling = marshal.dumps(value, _MARSHAL_VERSION)
        except ValueError:
            return within(field, read, value)
        if (found := seen.get(spelling)) is None:
            recall = _remembered if len(spelling) <= _MAX_REMEMBERED_BYTES else _read_spelling
            found = seen[spelling] = recall(field, read, spelling)
        return found

    return cached


def _read_spelling(field: str, read: Callable[[Any], Any], spelling: bytes) -> Any:
    return within(field, read, marshal.loads(spelling))


_remembered = functools.lru_cache(maxsize=32_768)(_read_spelling)
