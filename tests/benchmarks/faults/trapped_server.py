"""`python -m gemmwise`, with traps within and just after the transactions that store timings."""

import runpy
import sys
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from gemmwise.store import leases, timings
from tests.benchmarks.faults.traps import Point, pass_point

_subject: ContextVar[str | None] = ContextVar("subject", default=None)


def main() -> None:
    """The first argument is the folder of traps."""
    folder = Path(sys.argv.pop(1))
    for owner, name, point in (
        (leases, "insert_batch", Point.RESULT_INSERTED),
        (leases, "settle", Point.RESULT_SETTLED),
        (leases.Leases, "finish", Point.RESULT_COMMITTED),
        (timings, "insert_batch", Point.BATCH_INSERTED),
    ):
        setattr(owner, name, _trapped_after(getattr(owner, name), folder, point))
    for store, name, position in ((leases.Leases, "finish", 1), (timings.Timings, "add", 3)):
        setattr(store, name, _naming_its_subject(getattr(store, name), position))
    runpy.run_module("gemmwise", run_name="__main__")


def _trapped_after(function: Callable[..., Any], folder: Path, point: Point) -> Callable[..., Any]:
    def trapped(*arguments: Any, **options: Any) -> Any:
        returned = function(*arguments, **options)
        if subject := _subject.get():
            pass_point(folder, point, subject)
        return returned

    return trapped


def _naming_its_subject(method: Callable[..., Any], position: int) -> Callable[..., Any]:
    def naming(*arguments: Any) -> Any:
        before = _subject.set(arguments[position])
        try:
            return method(*arguments)
        finally:
            _subject.reset(before)

    return naming


if __name__ == "__main__":
    main()
