"""The parts that many requests have."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from gemmwise.server.schemas.options import Constraints, Flags, Properties
from gemmwise.types.checks import MAX_SIZE
from gemmwise.types.config import MAX_KNOBS
from gemmwise.types.problem import ACTIVATIONS, MAX_GROUPS, SCALINGS
from gemmwise.types.timing import CACHE_STATES, DISTURBANCES, MAX_FAILURE_LENGTH, METHODS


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


class TritonConfig(BaseModel):
    """A config in Triton's spellings. `BLOCK_SIZE_M`, `BM` and the like are understood too.

    Further integers are its `knobs`, which only a custom backend takes.
    """

    model_config = ConfigDict(extra="allow")
    kernel: str = "tiled"
    BLOCK_M: Size
    BLOCK_N: Size
    BLOCK_K: Size
    num_stages: int = Field(ge=0)
    num_warps: Size
    GROUP_M: int = Field(8, ge=0)
    SPLIT_K: int = Field(1, ge=0)


GivenConfig = Config | TritonConfig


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


class WorkloadItem(Closed):
    problem: Problem
    repeat: Size = Field(1, description="How often it runs.")


class Timing(Closed):
    """Either `runtime_s` or a `failure`."""

    problem: Problem
    config: GivenConfig | None = Field(None, description="Required; null means the vendor library.")
    runtime_s: float | None = Field(None, gt=0)
    failure: str | None = Field(None, max_length=MAX_FAILURE_LENGTH, description="The reason.")
