"""One config in detail: the silicon metrics, and the bottleneck in words."""

from collections.abc import Sequence

from gemmwise.answers import Estimate, Metrics
from gemmwise.backends.base import Backend
from gemmwise.backends.table import ConfigTable
from gemmwise.config import Config
from gemmwise.errors import InputError
from gemmwise.gpus import Gpu
from gemmwise.model.calibration import Calibration
from gemmwise.model.measurements import summarise
from gemmwise.model.prediction import Prediction, predict
from gemmwise.model.roofline import arithmetic_s
from gemmwise.model.scales import scale_name
from gemmwise.problem import Problem
from gemmwise.timing import Timing

_BOTTLENECKS = {
    "math_s": "arithmetic",
    "smem_s": "shared memory",
    "feed_s": "SM feed",
    "latency_s": "pipeline latency",
    "l2_s": "L2 bandwidth",
    "dram_s": "DRAM bandwidth",
    "spill_s": "register spills",
    "fill_s": "pipeline fill",
    "epilogue_s": "epilogue",
    "reduction_s": "split-K reduction",
    "launch_s": "launch",
}
_ARITHMETIC_MARGIN = 1.15
"""The terms are too rough to blame another for a kernel that arithmetic limits nearly as much."""

# Shares of the board's power limit, drawn when idle and by each part at its peak rate. These are
# assumptions: no timing says anything about them.
_IDLE_POWER = 0.2
_ARITHMETIC_POWER = 0.9
_DRAM_POWER = 0.4

_GENERATIONS_WITH_SPLIT_L2 = (80, 90, 100, 103)
_FAR_SHARE = 0.5
"""Addresses are spread evenly over the two halves of a split L2."""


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
    table = ConfigTable.of(backend.kernels, [config])
    prediction = predict(problem, gpu, backend, calibration, table, scale)
    runtime, bounds = float(prediction.runtime_s[0]), prediction.range_s(0)
    if measurement := summarise(timings).configs.get(config):
        runtime, bounds = measurement.runtime_s, measurement.range_s
    ctas_per_sm = max(int(prediction.footprint.ctas_per_sm[0]), 1)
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
        metrics=_metrics(problem, gpu, prediction, runtime),
        bottleneck=_bottleneck(prediction),
        waves=float(prediction.work.items[0]) / (gpu.sms * ctas_per_sm),
        ctas_per_sm=ctas_per_sm,
        tflops=problem.flops / runtime / 1e12,
    )


def _bottleneck(prediction: Prediction) -> str:
    terms = {name: float(getattr(prediction.breakdown, name)[0]) for name in _BOTTLENECKS}
    # A CTA's chain of steps includes its arithmetic; only the excess is spent waiting.
    terms["latency_s"] -= terms["math_s"] / float(prediction.work.resident[0])
    terms["math_s"] *= _ARITHMETIC_MARGIN
    return _BOTTLENECKS[max(terms, key=terms.__getitem__)]


def _metrics(problem: Problem, gpu: Gpu, prediction: Prediction, runtime_s: float) -> Metrics:
    work = prediction.work
    terms = {name: float(values[0]) for name, values in prediction.breakdown._asdict().items()}
    # The parts stretch with the whole, so that none exceeds it.
    stretch = runtime_s / terms["runtime_s"]
    dram_reads, l2_reads = terms["dram_read_bytes"], terms["l2_read_bytes"]
    written = float((work.output_bytes + work.partial_bytes)[0])
    bandwidth = gpu.bandwidth_gbs * 1e9
    least_compute_s = min(arithmetic_s(problem, gpu), runtime_s)
    busy_s = (
        _IDLE_POWER * runtime_s
        + _ARITHMETIC_POWER * least_compute_s
        + _DRAM_POWER * (dram_reads + written) / bandwidth
    )
    energy = gpu.tdp_w * min(busy_s, runtime_s)
    return Metrics(
        runtime_s=runtime_s,
        l2_hit_rate=max(1 - dram_reads / l2_reads, 0.0),
        compute_s=max(stretch * terms["math_s"], least_compute_s),
        load_s=stretch * max(terms["feed_s"], terms["l2_s"], terms["dram_s"]),
        store_s=stretch * terms["epilogue_s"],
        gmem_load_bytes=min(dram_reads, l2_reads),
        gmem_store_bytes=written,
        l2_load_bytes=l2_reads,
        static_latencies_s=stretch * (terms["launch_s"] + terms["reduction_s"]),
        smem_load_bytes=float(work.steps[0] * work.step_smem_reads[0]),
        smem_store_bytes=float(work.steps[0] * work.step_smem_writes[0]),
        energy_joules=energy,
        l2_far_load_bytes=l2_reads * _FAR_SHARE * (gpu.arch in _GENERATIONS_WITH_SPLIT_L2),
        edp=energy * runtime_s,
        runtime_relative_fast_s=runtime_s,
    )
