"""What a supervisor needs of whatever runs its kernels."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from gemmwise.hardware.gpus import Gpu
from gemmwise.types.config import Config
from gemmwise.types.errors import GemmwiseError
from gemmwise.types.problem import Problem
from gemmwise.types.timing import Conditions, Timing


class Task(NamedTuple):
    problem: Problem
    configs: tuple[Config, ...]


class Device(NamedTuple):
    gpu: Gpu
    conditions: Conditions


class Outcome(NamedTuple):
    timings: tuple[Timing, ...]
    skipped: str | None = None
    """Why some configs have neither a time nor a failure."""


class UnhealthyError(GemmwiseError):
    """The GPU or its machine cannot run even a known-good kernel, so no config is to blame."""


class Executor(Protocol):
    """All but `close` may raise UnhealthyError, or HaltedError once the worker is to stop."""

    def start(self) -> Device:
        """Get ready, or ready again after an UnhealthyError."""

    def measure(self, task: Task, upcoming: Sequence[Task]) -> Outcome:
        """Check and time legal configs, and meanwhile compile the `upcoming` ones."""

    def disturbance(self) -> str | None:
        """`busy` or `throttled`, if the GPU is so at this moment."""

    def close(self) -> None: ...
