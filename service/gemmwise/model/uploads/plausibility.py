"""Refuses timings that cannot be true, before they are stored."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from gemmwise.backends.base import Backend
from gemmwise.backends.table import ConfigTable
from gemmwise.hardware.detection import INTERPRETER
from gemmwise.hardware.gpus import Gpu
from gemmwise.model.calibration.calibration import Calibration
from gemmwise.model.calibration.scales import scale_name
from gemmwise.model.physics.problem_terms import terms_of
from gemmwise.model.prediction import Predictor, predict
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.problem import Problem
from gemmwise.types.timing import Conditions, Timing, TimingBatch

MIN_SHARE_OF_ROOFLINE = 0.5
MAX_TIMES_ESTIMATE = 300

_LEAST_LAUNCH_S = 1e-6
_UNITS_HINT = "check the units: runtime_s is in seconds"


def check_timings(batch: TimingBatch, gpu: Gpu, backend: Backend, calibration: Calibration) -> None:
    """Raise InputError for the first timing with a bad problem, config or runtime."""
    # By key, whose hash is kept, unlike a problem's.
    by_problem: defaultdict[str, dict[int, Timing]] = defaultdict(dict)
    for index, timing in enumerate(batch.timings):
        by_problem[timing.problem.key][index] = timing
    faults = _faults(by_problem.values(), batch.conditions, gpu, backend, calibration)
    if first := min(faults, key=lambda fault: fault[0], default=None):
        raise first[1].within(f"timings[{first[0]}]")


def _faults(
    groups: Iterable[Mapping[int, Timing]],
    conditions: Conditions,
    gpu: Gpu,
    backend: Backend,
    calibration: Calibration,
) -> Iterator[tuple[int, InputError]]:
    """Each group has one problem's timings, by their places in the batch."""
    sound = []
    for timings in groups:
        problem = next(iter(timings.values())).problem
        try:
            backend.check_runnable(problem, gpu)
        except InputError as error:
            yield min(timings), error if error.field == "problem" else error.within("problem")
        else:
            sound.append((problem, timings, {i: t.config for i, t in timings.items() if t.config}))

    work = [(problem, list(configs.values())) for problem, _, configs in sound]
    rejections = backend.rejections_of_each(work, gpu)
    for (problem, timings, configs), reasons in zip(sound, rejections, strict=True):
        indices = list(configs)
        for row, reason in reasons.items():
            del configs[indices[row]]
            yield indices[row], InputError("config", reason)
        yield from _runtime_faults(problem, timings, configs, conditions, gpu, backend, calibration)


def _runtime_faults(
    problem: Problem,
    timings: Mapping[int, Timing],
    configs: Mapping[int, Config],
    conditions: Conditions,
    gpu: Gpu,
    backend: Backend,
    calibration: Calibration,
) -> Iterator[tuple[int, InputError]]:
    """`configs` are the legal ones."""
    floor = terms_of(problem, gpu, conditions.cache).roofline_s
    runtimes = {index: t.runtime_s for index, t in timings.items() if t.runtime_s is not None}
    for index, runtime in runtimes.items():
        if runtime < MIN_SHARE_OF_ROOFLINE * floor:
            yield index, _implausible(runtime, f"under half of {gpu.name}'s roofline", floor)

    if gpu.name == INTERPRETER:
        return
    # No estimate is under the roofline or a launch, so most timings pass without one.
    surely_fine_s = MAX_TIMES_ESTIMATE * max(floor, _LEAST_LAUNCH_S)
    slow = [index for index, runtime in runtimes.items() if runtime > surely_fine_s]
    scale = scale_name(conditions.method, conditions.cache)
    estimates: dict[int, float] = {}
    if suspects := {index: configs[index] for index in slow if index in configs}:
        table = ConfigTable.of(backend.kernels, list(suspects.values()))
        expected = predict(problem, gpu, backend, calibration, table, scale).runtime_s
        estimates.update(zip(suspects, expected.tolist(), strict=True))
    if vendor_rows := [index for index in slow if timings[index].config is None]:
        vendor_s = Predictor(problem, gpu, calibration, scale).vendor_s()
        estimates.update(dict.fromkeys(vendor_rows, vendor_s))
    for index, estimate in estimates.items():
        if runtimes[index] > MAX_TIMES_ESTIMATE * estimate:
            bound = f"over {MAX_TIMES_ESTIMATE} times the estimate"
            yield index, _implausible(runtimes[index], bound, estimate)


def _implausible(runtime_s: float, bound: str, bound_s: float) -> InputError:
    return InputError(
        "runtime_s", f"{runtime_s:.3g} s is implausible, {bound} of {bound_s:.3g} s; {_UNITS_HINT}"
    )
