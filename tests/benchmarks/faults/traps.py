"""Holds a thread of another process at a chosen point, so that a fault lands exactly there.

The run arms a trap by making a file. The first thread to pass the point takes that file, leaves a
note, and waits until the note is gone.
"""

import enum
import json
import os
import time
import uuid
from pathlib import Path
from typing import NamedTuple


class Point(enum.Enum):
    MEASURING = enum.auto()
    SPOOLED = enum.auto()
    ANSWERED = enum.auto()
    RESULT_INSERTED = enum.auto()
    RESULT_SETTLED = enum.auto()
    RESULT_COMMITTED = enum.auto()
    BATCH_INSERTED = enum.auto()


class Catch(NamedTuple):
    pid: int
    subject: str
    """The lease or the Idempotency-Key in hand."""


class Trap:
    def __init__(self, folder: Path, point: Point) -> None:
        self._armed = folder / f"{point.name}-{uuid.uuid4().hex}.armed"
        self._note = self._armed.with_suffix(".note")
        self._armed.touch()

    def catch(self) -> Catch | None:
        return Catch(*json.loads(self._note.read_text())) if self._note.exists() else None

    def close(self) -> None:
        """Disarm it, or let the thread go on."""
        self._armed.unlink(missing_ok=True)
        self._note.unlink(missing_ok=True)


def pass_point(folder: Path, point: Point, subject: str = "") -> None:
    for armed in folder.glob(f"{point.name}-*.armed"):
        taken, note = armed.with_suffix(".taken"), armed.with_suffix(".note")
        try:
            armed.rename(taken)
        except FileNotFoundError:
            continue
        taken.write_text(json.dumps(Catch(os.getpid(), subject)))
        taken.rename(note)
        while note.exists():
            time.sleep(0.02)
        return
