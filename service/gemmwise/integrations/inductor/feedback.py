"""The times that Inductor took of a shortlist and of cuBLAS, for the server."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch._inductor import config

from gemmwise.integrations.inductor.guide import BACKEND, Guide
from gemmwise.integrations.inductor.shortlist import pick_of
from gemmwise.integrations.reporting import toolchain
from gemmwise.types.timing import Conditions, Timing, TimingBatch


def report(guide: Guide, milliseconds: Mapping[Any, float]) -> None:
    # Here, so that only those who report pay for loading it.
    from gemmwise.formats.inductor_log import CUBLAS_CHOICES

    # Inductor writes infinity for any failure, running out of memory included, so none is sent.
    seconds = {choice: ms / 1000 for choice, ms in milliseconds.items() if 0 < ms < math.inf}
    picks = {choice: pick for choice in milliseconds if (pick := pick_of(choice))}
    if not (guide.reporter and picks) or config.profile_bandwidth_with_do_bench_using_profiling:
        return
    choice, ((problem, is_exact), gpu, _, hint) = next(iter(picks.items()))
    if not is_exact or hint is not None:
        return
    timings = [Timing(problem, picks[c].config, time) for c, time in seconds.items() if c in picks]
    if vendor := [time for c, time in seconds.items() if c.name in CUBLAS_CHOICES]:
        timings.append(Timing(problem, None, min(vendor)))
    environment = toolchain(torch.cuda.get_device_name(choice.layout.device))
    conditions = Conditions(gpu.name, BACKEND, method="inductor", environment=environment)
    guide.reporter.send(TimingBatch(conditions, tuple(timings)), gpu)
