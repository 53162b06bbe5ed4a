"""What the requests about jobs and leases carry."""

from typing import Annotated

from pydantic import Field

from gemmwise.server import limits
from gemmwise.server.schemas.common import (
    PROBLEM,
    Cache,
    Closed,
    Disturbance,
    Environment,
    GpuName,
    Layout,
    Method,
    Precision,
    Problem,
    Size,
    Subject,
    Timing,
    WorkloadItem,
    example,
    one_of,
)
from gemmwise.types import workloads
from gemmwise.types.arguments import DEFAULT_COUNT, DEFAULT_DISCOVERY_COUNT
from gemmwise.types.timing import MAX_FAILURE_LENGTH

JOB_KINDS = ("validate", "discover")
Reason = Annotated[str, Field(min_length=1, max_length=MAX_FAILURE_LENGTH)]


class JobRequest(Subject):
    model_config = example(kind="validate", gpu="h100", problems=[PROBLEM], count=8)
    kind: Annotated[str, one_of(JOB_KINDS, "Each problem's best, or a discovery set.")]
    problems: list[WorkloadItem | Problem] | None = Field(
        None,
        min_length=1,
        max_length=workloads.MAX_PROBLEMS,
        description="`validate` needs them; `discover` chooses its own without them.",
    )
    count: Size | None = Field(
        None,
        description=f"Configs for each problem ({DEFAULT_COUNT}), or for `discover` entries in "
        f"all ({DEFAULT_DISCOVERY_COUNT}).",
    )
    precision: Precision | None = None
    layout: Layout | None = None


class JobQuery(Closed):
    wait: float = Field(
        0, ge=0, description=f"Seconds to wait for its end; at most {limits.MAX_WAIT_S} pass."
    )


class JobsQuery(Closed):
    gpu: GpuName | None = None
    limit: int = Field(
        limits.DEFAULT_JOBS_PAGE, ge=0, description=f"At most {limits.MAX_JOBS_PAGE} come."
    )
    offset: int = Field(0, ge=0)


class LeaseRequest(Subject):
    model_config = example(worker="node7-gpu0", gpu="h100")
    worker: str = Field(min_length=1, max_length=limits.MAX_WORKER_NAME)
    kernel_version: str | None = Field(None, description="Refused unless it is the server's.")
    environment: Environment = Field({})


class SkippedEntries(Closed):
    problem: Problem
    reason: Reason


class ResultRequest(Closed):
    """Only the lease's entries, and the vendor library on its problems."""

    model_config = example(timings=[{"problem": PROBLEM, "config": None, "runtime_s": 0.00018}])
    timings: list[Timing] = Field(max_length=limits.MAX_TIMINGS)
    skipped: list[SkippedEntries] = Field(
        [], max_length=limits.MAX_SKIPPED, description="What was left out, with no config to blame."
    )
    method: Method = "profiler"
    cache: Cache = "cold"
    environment: Environment = Field({}, description="By default, that of the claim.")
    disturbance: Disturbance | None = None


class ReleaseRequest(Closed):
    model_config = example(reason="the GPU fell off the bus")
    reason: Reason | None = Field(None, description="Recorded as an incident.")
    crashed: bool = Field(False, description="Whether these entries may be the cause.")
