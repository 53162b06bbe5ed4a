"""The guide in force, and the rule that no failure of ours may fail a compile."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch._inductor import config

from gemmwise.hardware.detection import detected_gpu
from gemmwise.hardware.gpus import Gpu
from gemmwise.integrations.inductor.guide import Guide
from gemmwise.integrations.inductor.installing import warn_of_failure
from gemmwise.integrations.notices import log, warn_once
from gemmwise.types.errors import InputError

T = TypeVar("T")


def steered(steer: Callable[[Guide], T | None]) -> T | None:
    """What `steer` decides, or None where Inductor should do as it would have."""
    # The graph cache's key reads this same setting, so the two always agree.
    guide = getattr(config.inductor_choices_class, "gemmwise_guide", None)
    try:
        return steer(guide) if guide else None
    except InputError as error:
        log.info("Gemmwise leaves a GEMM to Inductor (%s)", error)
    except Exception as error:  # No telling how a private interface may change.
        warn_of_failure(error)
    return None


def gpu_of(device: Any) -> Gpu | None:
    if device is None or device.type != "cuda":
        return None
    return _gpu_at(torch.cuda.current_device() if device.index is None else device.index)


def visible_gpus() -> list[Gpu]:
    return [gpu for index in range(torch.cuda.device_count()) if (gpu := _gpu_at(index))]


@functools.cache
def _gpu_at(index: int) -> Gpu | None:
    try:
        if torch.version.hip:
            raise InputError("gpu", "only NVIDIA's are modelled")
        return detected_gpu(torch.cuda.get_device_properties(index))
    except InputError as error:
        warn_once("gpu", f"{error}. Inductor tunes as usual there.")
        return None
