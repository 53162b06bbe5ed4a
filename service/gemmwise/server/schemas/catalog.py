"""What defines a custom backend or GPU."""

from typing import Annotated, Any

from pydantic import Field

from gemmwise.engine.catalog.backends import MAX_DESCRIPTION
from gemmwise.hardware.custom import BOUNDS, REFERENCES
from gemmwise.server.schemas.common import Closed, GpuName, Searching, example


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
