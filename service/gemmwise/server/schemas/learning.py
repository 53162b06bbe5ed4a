"""What the requests about timings, imports and calibrations carry."""

from typing import Annotated

from pydantic import Field

from gemmwise.formats.source import PER_SECOND
from gemmwise.server import limits
from gemmwise.server.schemas.common import (
    CONFIG,
    PROBLEM,
    Cache,
    Closed,
    Disturbance,
    Environment,
    GpuName,
    Layout,
    Method,
    Precision,
    Size,
    Subject,
    Timing,
    example,
    one_of,
)

ORDERS = ("oldest", "newest")


class CommitRequest(Subject):
    model_config = example(
        gpu="h100",
        timings=[{"problem": PROBLEM, "config": CONFIG, "runtime_s": 0.0002}],
        environment={"triton": "3.6.0"},
    )
    timings: list[Timing] = Field(max_length=limits.MAX_TIMINGS)
    method: Method = "profiler"
    cache: Cache = "cold"
    kernel_version: str | None = Field(None, description="The backend's current one by default.")
    environment: Environment = Field({})
    disturbance: Disturbance | None = None


class TimingsQuery(Closed):
    gpu: GpuName | None = None
    backend: str = "triton"
    kernel_version: str | None = None
    method: Method | None = None
    cache: Cache | None = None
    source: str | None = Field(None, description="Who committed them.")
    worker: str | None = None
    import_id: str | None = None
    job: int | None = Field(None, ge=1, description="The results that this job waited for.")
    failed: bool | None = Field(None, description="Only failures, or only runtimes.")
    order: Annotated[str, one_of(ORDERS, "Which come first.")] = "oldest"
    m: Size | None = None
    n: Size | None = None
    k: Size | None = None
    batch: Size | None = None
    precision: Precision | None = None
    layout: Layout | None = None
    limit: int = Field(limits.DEFAULT_PAGE, ge=0, description=f"At most {limits.MAX_PAGE} come.")
    offset: int = Field(0, ge=0)


class ImportQuery(Closed):
    """Each field applies only where the file is silent."""

    gpu: GpuName | None = Field(None, description="Checked against any GPU that the file names.")
    backend: str | None = Field(None, description="Whose kernels were timed.")
    precision: Precision | None = None
    layout: Layout | None = None
    bias: bool | None = Field(None, description="Whether a log's addmm added a row or a matrix.")
    unit: Annotated[str, one_of(tuple(PER_SECOND), "Of a table's times.")] | None = None
    method: Method | None = None
    cache: Cache | None = None
    kernel: str | None = Field(None, description="The kernel's family, such as `tiled`.")
    key: str | None = Field(None, description="The values of a Triton cache's key: `m,n,k`.")
    names: str | None = Field(None, description="Unusual names of knobs: `tile_m=ROWS,...`.")
    columns: str | None = Field(None, description="For a table: `B=batch,type=ignore`.")
    tokens: str | None = Field(None, description="For a model: counts of tokens, as in `1,512`.")
    tensor_parallel: Size = Field(1, description="For a model: how many GPUs share each layer.")


class RefitRequest(Subject):
    model_config = example(gpu="h100")


class RollbackRequest(Subject):
    model_config = example(gpu="h100", revision="shipped")
    revision: str | None = Field(
        None, description="A revision, or `shipped`; by default, the one before that served."
    )


class RetractionRequest(Closed):
    """With several fields, only the timings that match them all."""

    model_config = example(worker="node7-gpu0")
    source: str | None = Field(None, description="As `GET /v1/timings` shows it.")
    worker: str | None = None
    import_id: str | None = Field(None, description="From an import's report, or a listed timing.")


class RefitQuery(Closed):
    wait: bool = Field(False, description="Answer when the refit has ended.")


class CalibrationsQuery(Closed):
    gpu: GpuName | None = None
    backend: str = "triton"
