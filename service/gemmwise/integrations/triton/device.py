"""Where Triton's kernels run in this process."""

import os

import torch
import triton

from gemmwise.hardware.detection import INTERPRETER_DEVICE, detected_gpu, interpreter_gpu
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.errors import InputError


def is_interpreted() -> bool:
    if knobs := getattr(triton, "knobs", None):
        return bool(knobs.runtime.interpret)
    return os.environ.get("TRITON_INTERPRET") == "1"  # Before Triton 3.4.


def current_gpu() -> tuple[Gpu, str]:
    """With the name that its driver gives it."""
    if is_interpreted():
        return interpreter_gpu(), INTERPRETER_DEVICE
    # ROCm answers to `torch.cuda` too, with architectures that look like NVIDIA's.
    if torch.version.hip or not torch.cuda.is_available():
        raise InputError("gpu", "torch sees no NVIDIA GPU")
    device = torch.cuda.get_device_properties(torch.cuda.current_device())
    return detected_gpu(device), device.name
