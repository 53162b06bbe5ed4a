"""The real child, in which the entries of FAULTS really go wrong."""

import ctypes
import os
import time

import torch
import triton
import triton.language as tl
from faults import FAULTS

from gemmwise_kernels.measuring.interpreter import InterpreterMeasurer
from gemmwise_kernels.measuring.measurer import Loaded, Measurer
from gemmwise_kernels.triton.device.harness import watch_clock
from gemmwise_kernels.triton.loading import INTERPRETED
from gemmwise_kernels.triton.pool import CompilePool
from gemmwise_kernels.worker import child

HANG_S = 50


@triton.jit
def store_far_away(pointer, offset):
    tl.store(pointer + offset, 0.0)


def illegal_access(d):
    if INTERPRETED:
        ctypes.memset(0, 0, 1)
    store_far_away[(1,)](d, 2**44)


def hang(d):
    if INTERPRETED:
        time.sleep(HANG_S)
    else:
        watch_clock[(1,)](torch.zeros(1, device=d.device), HANG_S * 10**9, 1, num_warps=1)


def wrong_result(d):
    d[0, 0] += 100


def out_of_memory(d):
    torch.empty(2**50, dtype=torch.uint8, device=d.device)


AFTER_A_RUN = {each.__name__: each for each in (illegal_access, hang, wrong_result, out_of_memory)}


def with_faults(load):
    def followed(call, fault, d):
        return lambda: (call(), fault(d))

    def load_faulty(measurer, problem, configs, checker):
        for config, loaded in zip(configs, load(measurer, problem, configs, checker), strict=True):
            if fault := AFTER_A_RUN.get(FAULTS.get((problem, config))):
                loaded = Loaded(*(followed(call, fault, checker.operands.d) for call in loaded[:2]))
            yield loaded

    return load_faulty


if __name__ == "__main__":
    for measurer in (Measurer, InterpreterMeasurer):
        measurer._load = with_faults(measurer._load)
    if not INTERPRETED:
        from gemmwise_kernels.triton.device_info import cuda_device, gpu_of

        os.environ["FAULTY_GPU"] = gpu_of(cuda_device()).name
        CompilePool.builder = "faulty_compiler:build"
    child.main()
