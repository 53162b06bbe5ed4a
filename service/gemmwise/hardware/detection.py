"""Which GPU a CUDA device is, from what its driver reports, and the toolchain around it."""

import ctypes
import re
from typing import Any

from gemmwise.hardware.architectures import Architecture, architecture_of
from gemmwise.hardware.custom import BOUNDS, custom_gpu, reference_gpu
from gemmwise.hardware.gpus import Gpu, listed_spellings, spelling_of

_LONGEST_MODEL = 64
# A reported figure over the listed one, and its unit in a name. ECC and the driver take up to a
# tenth of the memory, and drivers have differed by 7% on the width of a bus.
_SAME_PART = {"memory_gb": (0.85, 1.1, "GB"), "bandwidth_gbs": (0.88, 1.12, "GBS")}

INTERPRETER = "INTERPRETER"
INTERPRETER_DEVICE = "Triton interpreter"


def interpreter_gpu() -> Gpu:
    """Triton's interpreter, as a device of its own. It has an H100's kernels, but not its name."""
    return custom_gpu(INTERPRETER, like="H100_SXM", device_name=INTERPRETER_DEVICE)


def detected_gpu(device: Any) -> Gpu:
    """The listed GPU that torch's device properties describe, or else a custom one."""
    arch = architecture_of(10 * device.major + device.minor, device.name)
    sms = device.multi_processor_count
    listed = listed_spellings().get(spelling_of(device.name))
    reported = {
        "clock_mhz": getattr(device, "clock_rate", 0) / 1000,
        "memory_gb": round(device.total_memory / 2**30, 1),
        "bandwidth_gbs": round(_bytes_per_s(device) / 1e9),
        "l2_mib": getattr(device, "L2_cache_size", 0) / 2**20,
        "smem_per_sm_kib": getattr(device, "shared_memory_per_multiprocessor", 0) // 1024,
    }
    figures = {key: x for key, x in reported.items() if BOUNDS[key][0] <= x <= BOUNDS[key][1]}
    name = _model(device.name)
    if listed:
        is_same_chip = (listed.architecture, listed.sms) == (arch, sms)
        if not (differences := _differences(listed, figures) if is_same_chip else [f"{sms}SM"]):
            return listed
        name = "_".join([listed.name, *differences])
    relative = _relative(device.name, arch)
    if figures.get("smem_per_sm_kib", 0) > relative.smem_per_sm_kib:
        del figures["smem_per_sm_kib"]  # The kernels are checked only up to the relative's.
    return custom_gpu(
        name,
        like=relative,
        device_name=device.name,
        unconfirmed=[key for key in reported if key not in figures],
        sms=sms,
        **figures,
    )


def toolchain_of(device_name: str, torch: Any, triton: Any) -> dict[str, str]:
    """A batch's `environment`, given the modules that ran it."""
    return {
        "device_name": device_name,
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


def _differences(listed: Gpu, figures: dict[str, float]) -> list[str]:
    """Parts with other memory share a name and a chip: an `NVIDIA H100` may have HBM2e."""
    return [
        f"{figures[field]:.0f}{unit}"
        for field, (low, high, unit) in _SAME_PART.items()
        if field in figures.keys() - listed.unconfirmed
        and not low <= figures[field] / getattr(listed, field) <= high
    ]


def _bytes_per_s(device: Any) -> float:
    transfers_per_s = 2 * 1000 * getattr(device, "memory_clock_rate", 0)
    return float(transfers_per_s * getattr(device, "memory_bus_width", 0) / 8)


def _relative(device_name: str, arch: Architecture) -> Gpu:
    """The GPU that this one is a slice or an edition of, or else its architecture's reference."""
    whole = listed_spellings().get(spelling_of(device_name.partition(" MIG ")[0]))
    if whole and whole.architecture == arch:
        return whole
    return reference_gpu(arch, "geforce" in device_name.lower())


def _model(device_name: str) -> str:
    words = re.findall(r"[A-Z0-9]+", device_name.upper())
    return "_".join(word for word in words if spelling_of(word))[:_LONGEST_MODEL] or "UNNAMED"
