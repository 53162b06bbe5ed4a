"""Making Inductor generate code for a GPU that this process cannot see.

This changes torch for the whole process, so only compile processes call it.
"""

import functools
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
import triton
from torch._dynamo.device_interface import CudaInterface, caching_worker_device_properties
from torch._inductor import config, utils
from torch._inductor.codegen.cuda import cuda_env
from torch._inductor.runtime import triton_helpers
from torch._inductor.runtime.hints import DeviceProperties
from torch.utils import _triton

from gemmwise.hardware.gpus import Gpu
from gemmwise_kernels.triton.trial import target_of

DEVICE = torch.device("cuda", 0)

# These ask whether CUDA is available, and remember the answer.
_PROBES: tuple[Any, ...] = (
    _triton.has_triton,
    *(probe for name, probe in vars(_triton).items() if name.startswith("_device_supports_")),
    _triton.has_triton_tensor_descriptor_host_tma,
    _triton.has_triton_tma_device,
    _triton.has_triton_stable_tma_api,
    utils.using_b200,
)


@functools.lru_cache(maxsize=1)
def impersonate(gpu: Gpu) -> None:
    capability, arch = divmod(gpu.arch, 10), gpu.architecture
    properties = SimpleNamespace(
        name=gpu.device_name,
        gcnArchName=gpu.device_name,
        major=capability[0],
        minor=capability[1],
        multi_processor_count=gpu.sms,
        regs_per_multiprocessor=arch.registers_per_sm,
        max_threads_per_multi_processor=arch.warps_per_sm * arch.warp_size,
        warp_size=arch.warp_size,
        total_memory=int(gpu.memory_gb * 2**30),
    )
    caching_worker_device_properties["cuda"] = [properties]
    target = target_of(gpu.arch)
    triton.runtime.driver.set_active(SimpleNamespace(get_current_target=lambda: target))
    for owner, name, answer in (
        (torch.cuda, "get_device_properties", properties),
        (torch.cuda, "get_device_capability", capability),
        (torch.cuda, "current_device", DEVICE.index),
        (CudaInterface, "get_device_properties", properties),
        (CudaInterface, "current_device", DEVICE.index),
        (triton_helpers, "set_driver_to_gpu", None),
        # Inductor withholds its templates from GPUs with few SMs, but they run there too.
        (utils, "is_big_gpu", True),
    ):
        setattr(owner, name, lambda *_, answer=answer, **__: answer)

    for remembered in (
        *_PROBES,
        *(_triton.triton_backend, _triton.triton_hash_with_backend, utils.get_max_num_sms),
        *(cuda_env.get_cuda_arch, cuda_env.is_datacenter_blackwell_arch, DeviceProperties.create),
    ):
        remembered.cache_clear()
    # Otherwise CUDA must stay unavailable, or torch would try to open it.
    with mock.patch.object(torch.cuda, "is_available", return_value=True):
        for probe in _PROBES:
            probe()
    config.max_autotune = True
    config.max_autotune_gemm_backends = "TRITON"
    config.triton.enable_persistent_tma_matmul = True
