"""The names, defaults and documentation of everything that a request carries."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from gemmwise import workloads
from gemmwise._arguments import DEFAULT_COUNT, DEFAULT_DISCOVERY_COUNT
from gemmwise._fields import MAX_SIZE
from gemmwise.advisor.catalog.backends import MAX_DESCRIPTION
from gemmwise.api import limits
from gemmwise.api.option_schemas import Constraints, Flags, Properties
from gemmwise.config import MAX_KNOBS
from gemmwise.custom_gpus import BOUNDS, REFERENCES
from gemmwise.formats.source import PER_SECOND
from gemmwise.problem import ACTIVATIONS, MAX_GROUPS, SCALINGS
from gemmwise.timing import CACHE_STATES, DISTURBANCES, MAX_FAILURE_LENGTH, METHODS


def one_of(choices: tuple[str, ...], description: str) -> Any:
    return Field(description=description, json_schema_extra={"enum": list(choices)})


def example(**fields: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [fields]})


Size = Annotated[int, Field(ge=1, le=MAX_SIZE)]
GpuName = Annotated[
    str | int,
    Field(
        description="A name from `/v1/gpus`, a CUDA device name or a short form.", examples=["h100"]
    ),
]
Precision = Annotated[
    str, Field(description="A dtype (`bf16`, `fp8`) or its letters (`TST`).", examples=["bf16"])
]
Layout = Annotated[str, Field(description="`TN` is `x @ w.T`; `TT` is `a @ b`.", examples=["TN"])]
Method = Annotated[str, one_of(METHODS, "How times are taken.")]
Cache = Annotated[str, one_of(CACHE_STATES, "The state of the L2 at each run.")]
Disturbance = Annotated[str, one_of(DISTURBANCES, "Marks timings that are kept, but not used.")]
Environment = Annotated[
    dict[str, str], Field(description="Raw device name, driver, torch, Triton.")
]
Count = Annotated[Size, Field(description="How many of the best configs to return.")]

ORDERS = ("oldest", "newest")

PROBLEM = {"m": 4096, "n": 4096, "k": 4096, "precision": "bf16"}
CONFIG = {"kernel": "tma", "tile_m": 128, "tile_n": 256, "tile_k": 64, "stages": 3, "warps": 8}


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Problem(Closed):
    """D[m,n] = A[m,k] @ B[k,n]."""

    m: Size = Field(examples=[4096])
    n: Size = Field(examples=[4096])
    k: Size = Field(examples=[4096])
    batch: Size = 1
    precision: Precision = "TST"
    layout: Layout = "TN"
    lda: Size | None = Field(None, description="A's leading dimension; dense by default.")
    ldb: Size | None = Field(None, description="B's leading dimension; dense by default.")
    ldd: Size | None = Field(None, description="D's leading dimension; dense by default.")
    bias: bool = Field(False, description="Whether a row vector is added.")
    beta: bool | float = Field(False, description="Whether a full C is read; 0 means no.")
    activation: Annotated[str, one_of(ACTIVATIONS, "A fused function.")] | None = None
    scaling: Annotated[str, one_of(SCALINGS, "The scales of 8-bit inputs.")] | None = None
    fast_accum: bool = Field(True, description="Fast accumulation, for fp8.")
    groups: list[int] | None = Field(
        None, max_length=MAX_GROUPS, description="The group sizes of a grouped mm."
    )
    group_axis: Annotated[str, one_of(("m", "n", "k"), "What the groups divide.")] | None = None


class Config(Closed):
    """One way to run a GEMM. Tiles lie along the problem's own m and n, swapped or not."""

    kernel: str = Field(description="For Triton: `tiled`, `tma` or `persistent`.")
    tile_m: Size
    tile_n: Size
    tile_k: Size
    stages: Size
    warps: Size
    split_k: Size = 1
    swap_operands: bool = False
    swizzle: Size = Field(8, description="Triton's GROUP_M.")
    warp_m: Size | None = None
    warp_n: Size | None = None
    warp_k: Size | None = None
    instr_m: Size | None = None
    instr_n: Size | None = None
    instr_k: Size | None = None
    cluster_m: Size | None = None
    cluster_n: Size | None = None
    raster: str | None = None
    split_k_kind: str | None = None
    knobs: dict[str, int] = Field({}, max_length=MAX_KNOBS, description="A custom kernel's.")


class Subject(Closed):
    gpu: GpuName
    backend: str = "triton"


class Question(Subject):
    method: Method = "profiler"
    cache: Cache = "cold"
    revision: str | None = Field(
        None, description="Pins a calibration, and the timings which its fit saw."
    )
    triton_version: str | None = Field(
        None, description="Your Triton version. Wrong results under other ones are then ignored."
    )


class Tailoring(Closed):
    properties: Properties | None = None
    constraints: Constraints | None = None


class Searching(Tailoring):
    flags: Flags | None = None


class ConfigsQuery(Question, Problem):
    count: Count = DEFAULT_COUNT


class ConfigsRequest(Searching, Question):
    model_config = example(problem=PROBLEM, gpu="h100", count=3)
    problem: Problem
    count: Count = DEFAULT_COUNT


class RankRequest(Searching, Question):
    model_config = example(
        problem=PROBLEM, gpu="h100", candidates=[CONFIG, CONFIG | {"stages": 50}]
    )
    problem: Problem
    candidates: list[Config] = Field(max_length=limits.MAX_CANDIDATES)


class EstimateRequest(Tailoring, Question):
    model_config = example(problem=PROBLEM, gpu="h100", config=CONFIG)
    problem: Problem
    config: Config


class WorkloadItem(Closed):
    problem: Problem
    repeat: Size = Field(1, description="How often it runs.")


class WorkloadRequest(Searching, Question):
    model_config = example(
        problems=[{"problem": PROBLEM, "repeat": 32}, PROBLEM | {"m": 16}], gpu="h100", count=1
    )
    problems: list[WorkloadItem | Problem] = Field(min_length=1, max_length=workloads.MAX_PROBLEMS)
    count: Count = Field(DEFAULT_COUNT, le=workloads.MAX_COUNT)


class ProblemOfAnyM(Problem):
    m: Size | None = Field(None, description="Ignored.")  # type: ignore[assignment]


class RangeRequest(Question):
    model_config = example(problem={"n": 4096, "k": 4096}, gpu="h100", m_max=256, max_loss=0.05)
    problem: ProblemOfAnyM
    m_min: Size | None = Field(None, description="1 by default.")
    m_max: Size | None = Field(None, description="Included.")
    m_values: list[Size] | None = Field(
        None, max_length=workloads.MAX_M_VALUES, description="Separate sizes, instead of a range."
    )
    max_loss: float = Field(
        workloads.DEFAULT_MAX_LOSS,
        ge=0,
        le=workloads.MAX_LOSS,
        description="0.05 allows 5% more time than the best config at each M takes.",
    )
    max_priced: int = Field(
        workloads.DEFAULT_PRICED,
        ge=workloads.DEFAULT_PRICED,
        le=workloads.MAX_PRICED,
        description="How many values of M may be priced. More take longer, and guarantee more.",
    )


class DiscoveryQuery(Subject):
    precision: Precision = "TST"
    layout: Layout = "TN"
    count: Size = Field(DEFAULT_DISCOVERY_COUNT, description="How many timings to plan.")


class Timing(Closed):
    """Either `runtime_s` or a `failure`."""

    problem: Problem
    config: Config | None = Field(None, description="Required; null means the vendor library.")
    runtime_s: float | None = Field(None, gt=0)
    failure: str | None = Field(None, max_length=MAX_FAILURE_LENGTH, description="The reason.")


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
    environment: Environment = {}
    disturbance: Disturbance | None = None


class TimingsQuery(Closed):
    gpu: GpuName | None = None
    backend: str = "triton"
    kernel_version: str | None = None
    method: Method | None = None
    cache: Cache | None = None
    source: str | None = Field(None, description="Who committed them.")
    worker: str | None = None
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
    backend: str | None = Field(
        None, description="`triton` by default, for a table with Gemmwise's own column names."
    )
    precision: Precision | None = None
    layout: Layout | None = None
    bias: bool | None = Field(None, description="Whether a log's addmm added a row or a matrix.")
    unit: Annotated[str, one_of(tuple(PER_SECOND), "Of a table's times.")] | None = None
    method: Method | None = None
    cache: Cache | None = None
    kernel: str | None = Field(None, description="The kernel's family, such as `tiled`.")
    key: str | None = Field(None, description="The values of a Triton cache's key: `m,n,k`.")
    names: str | None = Field(None, description="Unusual names of knobs: `tile_m=ROWS,...`.")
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
    """With both, only what that worker sent as that source."""

    model_config = example(worker="node7-gpu0")
    source: str | None = Field(None, description="As `GET /v1/timings` shows it.")
    worker: str | None = None


class RefitQuery(Closed):
    wait: bool = Field(False, description="Answer when the refit has ended.")


class CalibrationsQuery(Closed):
    gpu: GpuName | None = None
    backend: str = "triton"


class BackendRequest(Searching):
    model_config = example(base="triton", description="Our fused kernel")
    base: str = Field(description="The built-in backend whose rules and model it starts from.")
    kernel_version: str = Field("1", description="Change it when older timings no longer apply.")
    description: str | None = Field(None, max_length=MAX_DESCRIPTION)


def _figure(name: str, description: str) -> Any:
    return Field(None, ge=BOUNDS[name][0], le=BOUNDS[name][1], description=description)


Rate = Annotated[float | None, Field(ge=0, description="Dense; by default scaled to the SMs.")]


class GpuRequest(Closed):
    """Give `like`, or else every figure from `arch` to `l2_mib`."""

    model_config = example(like="H100_SXM", sms=66, memory_gb=40, bandwidth_gbs=1675, l2_mib=25)
    like: GpuName | None = Field(None, description="The GPU whose figures it inherits.")
    device_name: str | None = Field(None, description="What CUDA calls it.")
    arch: int | None = Field(
        None, description="90 means sm_90.", json_schema_extra={"enum": list(REFERENCES)}
    )
    sms: int | None = _figure("sms", "Streaming multiprocessors.")
    clock_mhz: float | None = _figure("clock_mhz", "The boost clock.")
    memory_gb: float | None = _figure("memory_gb", "Device memory.")
    bandwidth_gbs: float | None = _figure("bandwidth_gbs", "Of device memory.")
    l2_mib: float | None = _figure("l2_mib", "The L2 cache.")
    smem_per_sm_kib: int | None = _figure("smem_per_sm_kib", "The architecture's by default.")
    smem_per_block_kib: int | None = _figure("smem_per_block_kib", "1 KiB less by default.")
    tdp_w: float | None = _figure("tdp_w", "The power limit.")
    fp16_tflops: Rate = None
    tf32_tflops: Rate = None
    fp8_tflops: Rate = None
    fp4_tflops: Rate = None
    int8_tops: Rate = None
    fp32_tflops: Rate = None
    fp64_tflops: Rate = None
    fp64_tensor_tflops: Rate = None
    unconfirmed: list[str] = Field([], description="The figures that are only estimates.")
