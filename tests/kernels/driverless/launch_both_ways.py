"""Triton's real launcher on a stand-in for CUDA's driver, which records what it is given.

It needs a process of its own, without the interpreter. The argument is a folder to build in.
"""

import contextlib
import ctypes
import gc
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import torch
import triton
from triton.backends.nvidia import driver as nvidia

from gemmwise import Config, Problem, find_gpu
from gemmwise_kernels.dispatch.launch import new_output
from gemmwise_kernels.measuring.check import random_inputs
from gemmwise_kernels.triton import direct_launch, loading
from gemmwise_kernels.triton.compiling import compile_binary
from gemmwise_kernels.triton.launcher import Launcher
from gemmwise_kernels.triton.plan import make_plans
from gemmwise_kernels.triton.tensors import dense_batch_strides

DRIVER = """
#include <string.h>
int unloaded;
int (*on_launch)(void *config, void **parameters);
int cuLaunchKernelEx(void *config, void *f, void **parameters) {
    return on_launch(config, parameters);
}
int cuModuleLoadData(long *module) { *module = 1; return 0; }
int cuModuleGetFunction(long *function) { *function = 1; return 0; }
int cuModuleUnload() { unloaded++; return 0; }
int cuCtxGetCurrent(long *context) { *context = 1; return 0; }
int cuDeviceGetAttribute(int *value) { *value = 232448; return 0; }
int cuFuncGetAttribute(int *value) { *value = 1024; return 0; }
int cuDriverGetVersion(int *version) { *version = 99000; return 0; }
int cuTensorMapEncodeTiled(long *map, int type, int rank, long address, long *extents,
                           long *strides, int *box, int *steps, int interleave, int swizzle) {
    long all[16] = {type, address, swizzle, extents[0], extents[1], extents[2], strides[0],
                    strides[1], box[0], box[1], box[2]};
    memcpy(map, all, sizeof all);
    return 0;
}
"""


def install_driver(folder):
    """Whatever else Triton calls does nothing."""
    sources = (path.read_text() for path in Path(nvidia.__file__).parent.glob("driver.*"))
    called = {name for text in sources for name in re.findall(r"\bcu[A-Z]\w+", text)}
    names = {name + version for name in called for version in ("", "_v2", "_v3", "_v4")}
    idle = "".join(f"int {name}() {{ return 0; }}\n" for name in names if f" {name}(" not in DRIVER)
    library = folder / "libcuda.so.1"
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", library]
    subprocess.run(command, input=DRIVER + idle, text=True, check=True)
    os.environ["TRITON_LIBCUDA_PATH"] = str(folder)
    loaded = ctypes.CDLL(library)
    driver = nvidia.CudaDriver()
    driver.get_current_device, driver.get_current_stream = lambda: 0, lambda _: 7
    driver.get_device_capability = lambda _: (9, 0)
    triton.runtime.driver.set_active(driver)
    return loaded


def parameter_bytes(binary):
    head = compile_binary(binary, 90).asm["ptx"].partition(".entry")[2].partition(")")[0]
    return [
        int(length or 1) * int(bits) // 8
        for bits, length in re.findall(r"\.param.*? \.[bufs](\d+) .*?(?:\[(\d+)\])?,?\n", head)
    ]


def launches(cuda, problem, plan, operands, workspace):
    """For each kernel: its grid, block, shared memory, stream, attribute count and parameters."""
    sizes, seen = [parameter_bytes(binary) for binary in plan.binaries], []

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_uint), ctypes.POINTER(ctypes.c_void_p))
    def on_launch(config, parameters):
        values = [ctypes.string_at(parameters[i], n) for i, n in enumerate(sizes[len(seen)])]
        seen.append((config[:7], config[8], config[12], values))
        return 0

    ctypes.c_void_p.in_dll(cuda, "on_launch").value = ctypes.cast(on_launch, ctypes.c_void_p).value
    unloaded = ctypes.c_int.in_dll(cuda, "unloaded")
    loading.load.cache_clear()
    gc.collect()
    unloaded.value = 0
    launcher = Launcher(problem, plan, operands, dense_batch_strides(problem))
    gc.collect()
    launcher(operands, workspace)
    assert unloaded.value == 0
    return seen


cuda = install_driver(Path(sys.argv[1]))
loading.device_arch = lambda _: 90
torch.cuda.device = lambda _: contextlib.nullcontext()
problem = Problem(112, 80, 208, bias=True)
operands = random_inputs(problem, new_output(problem, torch.device("cpu")))._replace(alpha=0.5)
configs = Config("tiled", 64, 64, 32, 3, 4), Config("persistent", 64, 80, 32, 3, 4, split_k=2)
for plan in make_plans(problem, find_gpu("h100"), configs, alpha=True):
    arguments = cuda, problem, plan, operands, torch.empty(plan.workspace_elements)
    with mock.patch.object(loading, "_describer", None):
        direct = launches(*arguments)
    with (
        mock.patch.object(triton, "__version__", "3.99.0"),
        mock.patch.object(direct_launch, "runner", None),
    ):
        public = launches(*arguments)
    assert direct == public
    assert (direct[0][0][0], direct[0][1]) == (plan.ctas, 7)
    print(*(len(parameters) for *_, parameters in direct))
