"""The GPU that is meant when a program names none. It asks the driver, so it needs no torch."""

import ctypes
import os
from types import SimpleNamespace

from gemmwise.hardware.detection import detected_gpu
from gemmwise.hardware.gpus import Gpu

DRIVER = "libcuda.so.1"
# CUdevice_attribute's numbers, under the names that torch gives those properties.
ATTRIBUTES = {
    "clock_rate": 13,
    "multi_processor_count": 16,
    "memory_clock_rate": 36,
    "memory_bus_width": 37,
    "L2_cache_size": 38,
    "major": 75,
    "minor": 76,
    "shared_memory_per_multiprocessor": 81,
}


def default_gpu() -> Gpu | str | None:
    """`GEMMWISE_GPU`, or else this thread's CUDA device, if there is one."""
    return os.environ.get("GEMMWISE_GPU", "").strip() or _current_device()


def _current_device() -> Gpu | None:
    try:
        cuda = ctypes.CDLL(DRIVER)
    except OSError:
        return None
    device = ctypes.c_int()
    # Each call returns 0 for success. A thread without a context gets the first device.
    if cuda.cuInit(0) or (
        cuda.cuCtxGetDevice(ctypes.byref(device)) and cuda.cuDeviceGet(ctypes.byref(device), 0)
    ):
        return None
    name, memory = ctypes.create_string_buffer(256), ctypes.c_size_t()
    cuda.cuDeviceGetName(name, len(name), device)
    cuda.cuDeviceTotalMem_v2(ctypes.byref(memory), device)
    properties = SimpleNamespace(name=name.value.decode(), total_memory=memory.value)
    for attribute, number in ATTRIBUTES.items():
        value = ctypes.c_int()
        cuda.cuDeviceGetAttribute(ctypes.byref(value), number, device)
        setattr(properties, attribute, value.value)
    return detected_gpu(properties)
