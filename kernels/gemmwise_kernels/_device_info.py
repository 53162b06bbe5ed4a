"""Which of the known GPUs a torch device is."""

import ctypes
import dataclasses
import functools

import torch
import triton

from gemmwise.errors import GemmwiseError, InputError
from gemmwise.gpus import Gpu, find_gpu, list_gpus
from gemmwise_kernels._loading import INTERPRETED


def cuda_device() -> torch.device:
    """The device on which to take timings."""
    if INTERPRETED:
        raise GemmwiseError("Triton's interpreter cannot time a GPU; unset TRITON_INTERPRET")
    if not torch.cuda.is_available():
        raise GemmwiseError("no CUDA GPU is visible to torch; run this on a GPU node")
    return torch.device("cuda", torch.cuda.current_device())


@functools.cache
def gpu_of(device: torch.device) -> Gpu:
    """The device's row of the GPU table, or else the nearest row, resized to fit the device."""
    if device.type != "cuda":
        # Under the interpreter: an H100 has every kernel family.
        return find_gpu("H100_SXM")
    found = torch.cuda.get_device_properties(device)
    try:
        return find_gpu(found.name)
    except InputError:
        pass
    arch, sms = 10 * found.major + found.minor, found.multi_processor_count
    if arch < 80:
        raise InputError("gpu", f"{found.name} is sm_{arch}; the kernels need Ampere or later")
    nearest = min(list_gpus(), key=lambda gpu: (abs(gpu.arch - arch), abs(gpu.sms - sms)))
    return dataclasses.replace(
        nearest,
        name=found.name,
        number=None,
        device_name=found.name,
        aliases=(),
        sms=sms,
        memory_gb=found.total_memory / 2**30,
        l2_mib=found.L2_cache_size / 2**20,
    )


def environment(device: torch.device) -> dict[str, str]:
    return {
        "device_name": torch.cuda.get_device_name(device),
        "driver": _driver_version(),
        "cuda": str(torch.version.cuda),
        "torch": str(torch.__version__),
        "triton": triton.__version__,
    }


def _driver_version() -> str:
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return "unknown"
    version = ctypes.create_string_buffer(80)
    if nvml.nvmlInit_v2() == 0:
        nvml.nvmlSystemGetDriverVersion(version, len(version))
        nvml.nvmlShutdown()
    return version.value.decode() or "unknown"
