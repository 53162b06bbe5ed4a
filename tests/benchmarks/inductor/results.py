"""What the benchmark records, a line of JSON for each subject. Times are seconds."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gemmwise.types.errors import InputError

ARMS = ("stock", "autotune", "pin")
BLOCK = "transformer block"
VERSION = 1


@dataclass(frozen=True)
class Choice:
    label: str
    is_vendor: bool
    runtime_s: float


@dataclass(frozen=True)
class Compile:
    whole_s: float
    """Of `torch.compile` and the first call."""
    compiling_s: float
    """Autotuning's time to rank, generate and compile the choices."""
    timing_s: float
    offered: list[str]
    timed: list[Choice]
    error: float
    """Relative, against eager torch."""
    starting_s: float = 0.0
    """The part of autotuning in which Triton builds its driver, once for an empty cache."""

    @property
    def tuning_s(self) -> float:
        return self.compiling_s + self.timing_s

    @property
    def recurring_s(self) -> float:
        return self.tuning_s - self.starting_s

    def best(self, is_vendor: bool | None = None) -> Choice | None:
        """By Inductor's own times, which are what it chooses by."""
        among = [choice for choice in self.timed if is_vendor in (None, choice.is_vendor)]
        return min(among, key=lambda choice: choice.runtime_s, default=None)


@dataclass(frozen=True)
class Result:
    subject: str
    environment: dict[str, str]
    compiles: dict[str, Compile]
    runtimes_s: dict[str, float]
    """Taken afterwards and in turns: of choices by their labels, or of the block by arm."""
    differences: dict[str, float] = field(default_factory=dict)
    """Of each arm's block from stock's, relative."""


def read_results(path: Path, top_k: int) -> list[Result]:
    """Those that were taken with this `top_k`."""
    lines = path.read_text().splitlines() if path.exists() else []
    try:
        records = [json.loads(line) for line in lines]
        if all(record.pop("version") == VERSION for record in records):
            return [_result(**record) for record in records if record.pop("top_k") == top_k]
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise InputError(str(path), "holds no results that this release wrote; name a new file")


def _result(compiles: dict[str, Any], **fields: Any) -> Result:
    read = {
        arm: Compile(**each | {"timed": [Choice(**choice) for choice in each["timed"]]})
        for arm, each in compiles.items()
    }
    return Result(compiles=read, **fields)


def append_result(path: Path, result: Result, top_k: int) -> None:
    with path.open("a") as file:
        record = {"version": VERSION, "top_k": top_k} | dataclasses.asdict(result)
        print(json.dumps(record), file=file)
