"""Whether the GPU is shared or slowed down. Nothing here changes a GPU setting."""

import contextlib
from collections.abc import Callable

import torch

from gemmwise_kernels.triton.device.harness import OPTIONS, watch_clock

# NVML's reasons for a lower clock: hardware slowdown, heat as software and as hardware see it,
# and the power brake. The software power cap, 0x4, is how every large GEMM runs.
THROTTLES = 0x8 | 0x20 | 0x40 | 0x80

# Processes take turns of about 2 ms, so a glance spans a few. A stare rules out a blip.
_GLANCE_S = 0.006
_STARE_S = 0.1
_LEAST_GAP_NS = 100_000
_BUSY_SHARE = 0.1


class GpuMonitor:
    """Measures the time that the GPU gives to others, since a container's process ids mean
    nothing to NVML, and its list of processes includes idle ones."""

    def __init__(self) -> None:
        self._share = torch.zeros(1, device="cuda")
        self._clock_reasons = _clock_reasons_reader()
        self.lost_share(_GLANCE_S)

    def disturbance(self) -> str | None:
        return judge(self._clock_reasons, self.lost_share)

    def lost_share(self, span_s: float) -> float:
        watch_clock[(1,)](self._share, int(span_s * 1e9), _LEAST_GAP_NS, num_warps=1, **OPTIONS)
        return float(self._share)


def judge(clock_reasons: Callable[[], int], lost_share: Callable[[float], float]) -> str | None:
    was_throttled = clock_reasons() & THROTTLES
    if not was_throttled and lost_share(_GLANCE_S) < _BUSY_SHARE:
        return None
    if lost_share(_STARE_S) >= _BUSY_SHARE:
        return "busy"
    # A change of power state also shows as a hardware slowdown, for a moment.
    return "throttled" if was_throttled and clock_reasons() & THROTTLES else None


def _clock_reasons_reader() -> Callable[[], int]:
    """Without NVML, or for a device that it does not describe, there are never any."""
    try:
        import pynvml
    except ImportError:
        return lambda: 0
    uuid = torch.cuda.get_device_properties(torch.cuda.current_device()).uuid
    try:
        pynvml.nvmlInit()
        board = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
    except pynvml.NVMLError:
        return lambda: 0
    # Drivers before 535 know it only by the second name.
    names = ("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons")

    def read() -> int:
        for name in names:
            with contextlib.suppress(AttributeError, pynvml.NVMLError):
                return int(getattr(pynvml, name)(board))
        return 0

    return read
