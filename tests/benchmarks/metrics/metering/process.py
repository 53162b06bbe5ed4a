"""Running cases in a child process, which a profiler can wrap and a bad kernel can kill."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gemmwise.types.config import Config
from gemmwise.types.errors import GemmwiseError
from gemmwise.types.problem import Problem

Pair = tuple[Problem, Config]

MARK = "==CASE== "
"""Starts the child's own lines, since it shares its output with the profiler."""
_QUOTED_LINES = 6


class Outcome(NamedTuple):
    case: Pair
    result: Any = None
    failure: str | None = None


class Child:
    """One process, which takes the cases in order and stops at the first that fails."""

    def __init__(self, part: str, cases: Sequence[Pair], wrapper: Sequence[str] = ()) -> None:
        self._command = [*wrapper, sys.executable, "-m", f"{__package__}.child", part]
        self._cases = cases
        self.output: list[str] = []
        """The lines that are not about a case."""

    def run(self) -> Iterator[Outcome]:
        """Each case's result as soon as it exists. A failure, if there is one, comes last."""
        running = None
        began = False
        for event in self._events():
            began = True
            running = self._cases[event["index"]]
            if "result" in event:
                yield Outcome(running, event["result"])
                running = None
        if not began:
            raise GemmwiseError(f"the measuring process did not start: {self.last_words()}")
        if running:
            yield Outcome(running, failure=self.last_words())

    def last_words(self) -> str:
        # A profiler's table follows the error that ended the process.
        said = [line[:300] for line in self.output if line and not line.startswith('"')]
        return " | ".join(said[-_QUOTED_LINES:]) or "it ended without a message"

    def _events(self) -> Iterator[dict[str, Any]]:
        # Nsight Compute writes numbers in the user's locale.
        settings = os.environ | {"LC_ALL": "C", "PYTHONPATH": os.pathsep.join(sys.path)}
        with tempfile.TemporaryDirectory() as folder:
            work = Path(folder, "cases.json")
            work.write_text(json.dumps([[p.to_dict(), c.to_dict()] for p, c in self._cases]))
            with subprocess.Popen(
                [*self._command, str(work)],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=settings,
                errors="replace",
            ) as process:
                try:
                    for line in process.stdout or ():
                        other, _, event = line.strip().partition(MARK)
                        self.output.append(other)
                        if event:
                            yield json.JSONDecoder().raw_decode(event)[0]
                except BaseException:
                    process.kill()
                    raise


def each_outcome(part: str, cases: Sequence[Pair]) -> Iterator[Outcome]:
    """An outcome for every case, with a fresh process after each failure."""
    waiting = list(cases)
    while waiting:
        for outcome in Child(part, list(waiting)).run():
            waiting.remove(outcome.case)
            yield outcome
