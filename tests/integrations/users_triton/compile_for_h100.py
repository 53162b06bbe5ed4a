"""Prints what the pruner keeps when Triton really compiles, for an H100 that is not there."""

import json
from types import SimpleNamespace

import matmuls
import torch
import triton
from triton.backends.compiler import GPUTarget

import gemmwise

triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        launcher_cls=lambda source, metadata: lambda *arguments: None,
        utils=SimpleNamespace(
            get_device_properties=lambda device: {"max_shared_mem": 227 * 1024},
            load_binary=lambda *arguments: (1, 1, 0, 0, 1024),
            unload_module=lambda module: None,
        ),
    )
)


def kept(kernel, launch, rows, operands, pre_hook=None, **options):
    configs = [matmuls.config(*row, pre_hook=pre_hook) for row in rows]
    pruner = gemmwise.triton.pruner(None, gpu="h100")
    kernel = triton.autotune(configs, [], pruner, do_bench=matmuls.run_once)(kernel)
    launch(kernel, *operands, **options)
    compiled = len(kernel.fn.device_caches[0][0])
    kernel.fn.device_caches.clear()
    return {"kept": sorted(map(matmuls.sizes, matmuls.survivors(kernel))), "compiled": compiled}


def launches(row):
    kernel = triton.autotune([matmuls.config(*row)], [])(matmuls.strided)
    try:
        matmuls.launch_strided(kernel, x, w.T)
    except triton.OutOfResources:
        return False
    return True


x, w = (torch.empty(rows, 4128, dtype=torch.float16) for rows in (1024, 2048))
plain = matmuls.strided, matmuls.launch_strided
# With 16 KiB of A and 16 KiB of B in a stage, 7 stages fit in 227 KiB.
FITS, OVERFLOWS, SHALLOW = (64, 64, 128, 7, 4), (64, 64, 128, 8, 4), (64, 64, 32, 2, 4)
results = {
    "plain": kept(*plain, [FITS, OVERFLOWS, (64, 48, 32, 2, 4)], (x, w.T)),
    "hungrier": kept(*plain, [FITS, SHALLOW], (x, w.T), TWICE=True),
    "leaner": kept(*plain, [FITS, OVERFLOWS], (x, w.T), STAGES=2),
    "described": kept(
        matmuls.described,
        matmuls.launch_described,
        [SHALLOW, OVERFLOWS],
        (x, w),
        matmuls.set_block_shapes,
    ),
    "unpruned": [launches(FITS), launches(OVERFLOWS)],
}
print(json.dumps(results))
