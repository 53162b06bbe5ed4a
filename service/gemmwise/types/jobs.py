"""Jobs, and the workers that lease their entries."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from gemmwise.types.problem import Problem
from gemmwise.types.rankings import DiscoveryEntry

DEFAULT_LEASE_S = 60.0

JobKind = Literal["validate", "discover", "explore"]
JobState = Literal["queued", "running", "done", "failed", "cancelled"]
IncidentKind = Literal["lost", "crashed", "released", "skipped"]


@dataclass(frozen=True)
class Job:
    """Of its `total` entries, each a problem and a config, some have been `timed`, some have
    `failed` as configs, and some were `skipped` through no fault of theirs."""

    id: int
    kind: JobKind
    gpu: str
    backend: str
    kernel_version: str
    state: JobState
    total: int
    timed: int
    failed: int
    skipped: int
    workers: int
    """How many live workers could take it."""
    source: str
    created_at: datetime
    method: str = "profiler"
    ended_at: datetime | None = None
    reason: str | None = None
    """Why it failed, or why entries were skipped."""
    problems: int | None = None
    """How many it has."""
    first_problem: Problem | None = None

    @property
    def settled(self) -> int:
        return self.timed + self.failed + self.skipped


@dataclass(frozen=True)
class JobPage:
    total: int
    jobs: tuple[Job, ...]


@dataclass(frozen=True)
class Lease:
    """Entries for one worker, which loses them after `expires_in_s` without a heartbeat."""

    lease: str
    gpu: str
    backend: str
    kernel_version: str
    expires_in_s: float
    entries: tuple[DiscoveryEntry, ...]
    method: str = "profiler"
    """How they are to be timed."""


@dataclass(frozen=True)
class LeaseTerm:
    expires_in_s: float


@dataclass(frozen=True)
class SkippedProblem:
    """A problem that a worker could not time, through no fault of its configs."""

    problem: Problem
    reason: str


@dataclass(frozen=True)
class Worker:
    name: str
    gpu: str
    backend: str
    state: Literal["working", "idle", "gone"]
    environment: Mapping[str, str]
    source: str
    seen_at: datetime
    timings: int
    lost_leases: int
    crashes: int
    disturbance: str | None = None
    """Of its latest result."""


@dataclass(frozen=True)
class QueueDepth:
    """Entries that wait for a worker, and those that workers hold."""

    gpu: str
    backend: str
    queued: int
    leased: int


@dataclass(frozen=True)
class Incident:
    """Trouble for which no config is blamed."""

    kind: IncidentKind
    gpu: str
    worker: str
    reason: str
    happened_at: datetime


@dataclass(frozen=True)
class FleetStatus:
    workers: tuple[Worker, ...]
    queues: tuple[QueueDepth, ...]
    incidents: tuple[Incident, ...]
    """The latest, newest first."""
