"""What passes between a supervisor and its child. A request gets Steps, and then one answer."""

from typing import Literal, NamedTuple

from gemmwise.types.config import Config
from gemmwise.types.problem import Problem
from gemmwise_kernels.worker.executor import Task


class Open(NamedTuple):
    """The first request. The answer is a Device."""

    backend: str
    compilers: int


class Measure(NamedTuple):
    """The answer is a list of timings."""

    task: Task
    with_vendor: bool = True
    upcoming: tuple[Task, ...] = ()
    slack: float = 1.0
    """How many times the usual time it may take."""


class Examine(NamedTuple):
    """The answer is the config's failure, or None. No config means the vendor library."""

    problem: Problem
    config: Config | None


class Watch(NamedTuple):
    """The answer is a disturbance, or None."""


Request = Open | Measure | Examine | Watch


class Step(NamedTuple):
    """What the child is about to do, and so how long it may stay silent."""

    kind: Literal["compiling", "working", "running the suspect"]
    allow_s: float = 0.0
    """On top of what any step of its kind gets."""


class Trouble(NamedTuple):
    """In place of an answer. After all but `memory`, the child is of no further use."""

    kind: Literal["memory", "crash", "machine", "other"]
    reason: str
