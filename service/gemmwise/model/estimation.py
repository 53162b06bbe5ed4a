"""One config in detail: the silicon metrics, and the bottleneck in words."""

import dataclasses
from collections.abc import Sequence

from gemmwise._fields import defaults_of
from gemmwise.answers import Estimate, Roofline, TimeBreakdown
from gemmwise.backends.base import Backend, lineup_of
from gemmwise.backends.table import ConfigTable
from gemmwise.backends.tailored.backend import Tailored
from gemmwise.config import Config
from gemmwise.errors import InputError
from gemmwise.gpus import Gpu
from gemmwise.model.calibration import Calibration
from gemmwise.model.explanation import Explanation
from gemmwise.model.measurements import weigh
from gemmwise.model.metrics import silicon_metrics
from gemmwise.model.physics import price
from gemmwise.model.prediction import Predictor
from gemmwise.model.scales import scale_name
from gemmwise.model.work import count_waves, count_work
from gemmwise.problem import Problem
from gemmwise.timing import Timing

_ROUNDING = 1 + 1e-12
"""Keeps a point that touches the roof under it, in whatever order its figures are multiplied."""


def estimate(
    problem: Problem,
    gpu: Gpu,
    backend: Backend,
    calibration: Calibration,
    config: Config,
    *,
    timings: Sequence[Timing] = (),
    method: str = "profiler",
    cache: str = "cold",
) -> Estimate:
    """Describe one legal config. Its runtime is the one that `rank` gives it."""
    scale = scale_name(method, cache)
    backend.check_problem(problem, gpu)
    if reasons := backend.rejections(problem, gpu, [config]):
        raise InputError("config", reasons[0])
    lineup = lineup_of(backend, problem, gpu, ConfigTable.of(backend.kernels, [config]))
    predictor = Predictor(problem, gpu, calibration, scale)
    prediction = predictor.predict(backend, lineup)
    runtime, bounds = float(prediction.runtime_s[0]), prediction.range_s(0)
    plain = backend.plain if isinstance(backend, Tailored) else backend
    if measurement := weigh(predictor, plain, timings).configs.get(config):
        runtime, bounds = measurement.runtime_s, measurement.range_s
    setting, (tiling, footprint) = predictor.setting, lineup.entry(0)
    work = count_work(setting, tiling, footprint, lineup.geometry(0))
    breakdown = price(predictor.fit.physics, setting, footprint, work)
    metrics = silicon_metrics(gpu, setting, work, breakdown, runtime)
    stretch = runtime / float(breakdown.runtime_s)
    times = TimeBreakdown(
        *(stretch * float(getattr(breakdown, name)) for name in defaults_of(TimeBreakdown))
    )
    # Stretching must not make a part faster than the hardware.
    least_dram_s = min(metrics.gmem_load_bytes / setting.dram_bytes_per_s, runtime)
    times = dataclasses.replace(
        times, math_s=metrics.compute_s, dram_s=max(times.dram_s, least_dram_s)
    )
    # The metrics count every write, but what DRAM had no time for must have stayed in L2.
    dram_bytes = min(
        metrics.gmem_load_bytes + metrics.gmem_store_bytes,
        runtime * setting.dram_bytes_per_s / _ROUNDING,
    )
    tflops = problem.flops / runtime / 1e12
    # A stored timing can beat the datasheet, as on an overclocked part.
    peak_tflops = max(gpu.peak_flops(problem.types) / 1e12, tflops)
    explanation = Explanation(
        setting, tiling, footprint, work, times, runtime, dram_bytes, peak_tflops, tflops
    )
    return Estimate(
        problem=problem,
        gpu=gpu.name,
        backend=backend.name,
        config=config,
        method=scale.partition("/")[0],
        cache=scale.partition("/")[2],
        revision=calibration.revision,
        basis="measured" if measurement else prediction.basis,
        runtime_range_s=bounds,
        metrics=metrics,
        bottleneck=explanation.bottleneck,
        waves=count_waves(footprint, gpu.sms, lineup.geometry(0)),
        ctas_per_sm=max(int(footprint.ctas_per_sm), 1),
        tflops=tflops,
        limit=explanation.limit,
        breakdown=times,
        tiles=round(float(work.items)),
        sms=gpu.sms,
        roofline=Roofline(problem.flops / dram_bytes, peak_tflops, gpu.bandwidth_gbs),
    )
