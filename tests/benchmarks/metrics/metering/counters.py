"""Hardware counters of each case's kernels, from Nsight Compute."""

import csv
import itertools
import math
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gemmwise.types.errors import GemmwiseError
from tests.benchmarks.metrics.metering.process import Child, Outcome, Pair

# ncu prints nothing until its process ends, so this many results can be lost to an interruption.
_CASES_PER_PROCESS = 28
_OPTIONS = (
    "--clock-control", "none", "--profile-from-start", "off",
    "--csv", "--page", "raw", "--print-units", "base",
)  # fmt: skip


class Launch(NamedTuple):
    grid: list[int]
    counters: dict[str, float]


class Profiler:
    """Collects those of the wanted counters that this GPU and this release of ncu have."""

    def __init__(self, wanted: Sequence[str]) -> None:
        if (path := shutil.which("ncu")) is None:
            raise GemmwiseError("ncu is not on the PATH; install Nsight Compute")
        self._ncu = path
        version = re.search(r"Version (\S+)", self._ask("--version"))
        self.version = version[1] if version else "unknown"
        known = set(re.findall(r"\w+__\w+", self._ask("--query-metrics")))
        # If ncu lists nothing, profiling gives the better message.
        self.counters = [name for name in wanted if not known or name.split(".")[0] in known]

    def measure(self, cases: Sequence[Pair]) -> Iterator[Outcome]:
        """For each case, a list with the counters of each of its kernels."""
        wrapper = (self._ncu, *_OPTIONS, "--metrics", ",".join(self.counters))
        waiting = list(cases)
        while waiting:
            child = Child("counters", waiting[:_CASES_PER_PROCESS], wrapper)
            ran = list(child.run())
            launches = read_launches(child.output, self.counters)
            unmatched = f"ncu gave no counters for the kernels: {child.last_words()}"
            if not (outcomes := list(_attribute(ran, launches, unmatched))):
                raise GemmwiseError(unmatched)
            for outcome in outcomes:
                waiting.remove(outcome.case)
                yield outcome

    def _ask(self, option: str) -> str:
        return subprocess.run([self._ncu, option], capture_output=True, errors="replace").stdout


def read_launches(output: Iterable[str], counters: Sequence[str]) -> list[Launch]:
    """The rows of ncu's raw page in base units, without the values that it could not collect."""
    from_header = itertools.dropwhile(lambda line: not line.startswith('"ID",'), output)
    table = (line for line in from_header if line.startswith('"'))
    launches = []
    for row in csv.DictReader(table, restval=""):
        if row.get("ID", "").isdigit():
            values = {name: _number(row.get(name, "")) for name in counters}
            grid = list(map(int, re.findall(r"\d+", row["Grid Size"])))
            launches.append(Launch(grid, {n: v for n, v in values.items() if math.isfinite(v)}))
    return launches


def _attribute(
    ran: Sequence[Outcome], launches: Sequence[Launch], unmatched: str
) -> Iterator[Outcome]:
    """Launches come in the cases' order, which their grids confirm.

    After one that does not match, no later launch can be trusted, so those cases get no outcome.
    """
    start = 0
    for case, grids, failure in ran:
        if failure:
            break
        own = launches[start : start + len(grids)]
        start += len(grids)
        if [launch.grid for launch in own] != grids or not all(each.counters for each in own):
            if launches and not ran[-1].failure:
                yield Outcome(case, failure=unmatched)
            break
        yield Outcome(case, [launch.counters for launch in own])
    if ran[-1].failure:
        yield ran[-1]


def _number(text: str) -> float:
    try:
        return float(text.replace(",", ""))
    except ValueError:
        return math.nan
