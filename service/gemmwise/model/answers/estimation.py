"""One config in detail: the silicon metrics, and the bottleneck in words."""

import dataclasses
from collections.abc import Sequence

from gemmwise.backends.base import Backend, candidates_of
from gemmwise.backends.table import ConfigTable
from gemmwise.hardware.gpus import Gpu
from gemmwise.model.answers.explanation import Explanation
from gemmwise.model.answers.measurements import weigh
from gemmwise.model.calibration.calibration import Calibration
from gemmwise.model.calibration.scales import scale_name
from gemmwise.model.physics.metrics import silicon_metrics
from gemmwise.model.physics.runtime import price
from gemmwise.model.physics.work import count_waves, count_work
from gemmwise.model.prediction import Predictor
from gemmwise.types.checks import defaults_of
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.problem import Problem
from gemmwise.types.rankings import Estimate, Roofline, TimeBreakdown
from gemmwise.types.timing import Timing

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
    candidates = candidates_of(backend, problem, gpu, ConfigTable.of(backend.kernels, [config]))
    predictor = Predictor(problem, gpu, calibration, scale)
    prediction = predictor.predict(backend, candidates)
    runtime, bounds = float(prediction.runtime_s[0]), prediction.range_s(0)
    if measurement := weigh(predictor, backend.plain, timings).configs.get(config):
        runtime, bounds = measurement.runtime_s, measurement.range_s
    terms, (tiling, footprint) = predictor.terms, candidates.entry(0)
    work = count_work(terms, tiling, footprint, candidates.geometry(0))
    breakdown = price(predictor.fit.physics, terms, footprint, work)
    metrics = silicon_metrics(gpu, terms, work, breakdown, runtime)
    stretch = runtime / float(breakdown.runtime_s)
    times = TimeBreakdown(
        *(stretch * float(getattr(breakdown, name)) for name in defaults_of(TimeBreakdown))
    )
    # Stretching must not make a part faster than the hardware.
    least_dram_s = min(metrics.gmem_load_bytes / terms.dram_bytes_per_s, runtime)
    times = dataclasses.replace(
        times, math_s=metrics.compute_s, dram_s=max(times.dram_s, least_dram_s)
    )
    # The metrics count every write, but what DRAM had no time for must have stayed in L2.
    dram_bytes = min(
        metrics.gmem_load_bytes + metrics.gmem_store_bytes,
        runtime * terms.dram_bytes_per_s / _ROUNDING,
    )
    tflops = problem.flops / runtime / 1e12
    # A stored timing can beat the datasheet, as on an overclocked part.
    peak_tflops = max(gpu.peak_flops(problem.types) / 1e12, tflops)
    explanation = Explanation(
        terms, tiling, footprint, work, times, runtime, dram_bytes, peak_tflops, tflops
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
        waves=count_waves(footprint, gpu.sms, candidates.geometry(0)),
        ctas_per_sm=max(int(footprint.ctas_per_sm), 1),
        tflops=tflops,
        limit=explanation.limit,
        breakdown=times,
        tiles=round(float(work.items)),
        sms=gpu.sms,
        roofline=Roofline(problem.flops / dram_bytes, peak_tflops, gpu.bandwidth_gbs),
    )
