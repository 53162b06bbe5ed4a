"""The file of cases and their raw measurements. It holds nothing that the model computed."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.problem import Problem

FORMAT = "gemmwise-counters"
VERSION = 1


@dataclass
class Case:
    problem: Problem
    config: Config
    counters: list[dict[str, float]] | None = None
    """For each kernel, by Nsight Compute's names and in its base units."""
    energy: dict[str, float] | None = None
    """`joules` and `seconds` of one launch among many, and the board's state."""
    failures: dict[str, str] = field(default_factory=dict)
    """Why `counters` or `energy` is missing."""


@dataclass
class Recording:
    gpu: str
    kernel_version: str
    environment: dict[str, str]
    cases: list[Case]


def read_recording(path: Path) -> Recording:
    try:
        document = json.loads(path.read_bytes())
    except ValueError:
        document = None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(str(path), "is not a file that `metrics --record` wrote")
    if document.get("version") != VERSION:
        raise InputError(str(path), f"is not of format version {VERSION}; upgrade Gemmwise")
    try:
        cases = [_case(**fields) for fields in document["cases"]]
        return Recording(
            document["gpu"], document["kernel_version"], document["environment"], cases
        )
    except (KeyError, TypeError, InputError) as error:
        raise InputError(str(path), f"is damaged ({error}); record it again") from None


def write_recording(path: Path, recording: Recording) -> None:
    """Replace the file atomically, with a line for each case."""
    header = {"format": FORMAT, "version": VERSION, **vars(recording), "cases": []}
    lines = (
        json.dumps(
            vars(case) | {"problem": case.problem.to_dict(), "config": case.config.to_dict()}
        )
        for case in recording.cases
    )
    draft = path.with_name(f".{path.name}.tmp")
    draft.write_text(json.dumps(header).removesuffix("]}") + "\n" + ",\n".join(lines) + "\n]}\n")
    draft.replace(path)


def _case(problem: Any, config: Any, **measured: Any) -> Case:
    return Case(Problem.from_dict(problem), Config.from_dict(config), **measured)
