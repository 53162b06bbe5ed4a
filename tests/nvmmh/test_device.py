import ctypes

import pytest

from gemmwise.integrations.nvmmh import device


def test_the_driver_names_the_device(monkeypatch):
    from cuda.bindings.driver import CUdevice_attribute

    reported = {
        "CLOCK_RATE": 1_410_000,
        "MULTIPROCESSOR_COUNT": 42,
        "MEMORY_CLOCK_RATE": 1_593_000,
        "GLOBAL_MEMORY_BUS_WIDTH": 2560,
        "L2_CACHE_SIZE": 20 * 2**20,
        "COMPUTE_CAPABILITY_MAJOR": 8,
        "COMPUTE_CAPABILITY_MINOR": 0,
        "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": 164 * 1024,
    }

    class Driver:
        def cuInit(self, *_):
            return 0

        cuCtxGetDevice = cuInit

        def cuDeviceGetName(self, name, *_):
            name.value = b"NVIDIA A100-SXM4-80GB MIG 3g.40gb"

        def cuDeviceTotalMem_v2(self, size, _):
            size._obj.value = 40 * 2**30

        def cuDeviceGetAttribute(self, value, number, _):
            name = CUdevice_attribute(number).name.removeprefix("CU_DEVICE_ATTRIBUTE_")
            value._obj.value = reported[name]

    monkeypatch.setattr(ctypes, "CDLL", lambda _: Driver())
    gpu = device.default_gpu()
    figures = gpu.arch, gpu.sms, gpu.clock_mhz, gpu.memory_gb, gpu.l2_mib, gpu.bandwidth_gbs
    assert figures == (80, 42, 1410, 40, 20, 1020)


@pytest.mark.gpu
def test_the_driver_and_torch_name_the_same_device():
    import torch

    from gemmwise.integrations.triton.autotuner import current_gpu

    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    assert device.default_gpu() == current_gpu()[0]
