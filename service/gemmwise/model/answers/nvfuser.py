"""Whether nvFuser's plug-in should replace nvFuser's own choice. In doubt, it should not."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

from gemmwise.backends.base import Backend
from gemmwise.backends.nvfuser import NvfuserBackend, overrides
from gemmwise.backends.table import ConfigTable
from gemmwise.hardware.gpus import Gpu
from gemmwise.model.answers.advice import margin
from gemmwise.model.answers.ranking import rank
from gemmwise.model.calibration.calibration import Calibration
from gemmwise.model.calibration.scales import scale_name
from gemmwise.model.prediction import Predictor
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.problem import Problem
from gemmwise.types.rankings import NvfuserChoice
from gemmwise.types.timing import Timing

_TRUSTED = ("measured", "calibrated")
_RIVALS = 8


def choose(
    problem: Problem,
    own: Config | None,
    gpu: Gpu,
    backend: Backend,
    calibration: Calibration,
    method: str,
    cache: str,
    timings_of: Callable[[Problem, Sequence[Config]], Sequence[Timing]],
) -> NvfuserChoice:
    if not isinstance(backend.built_in, NvfuserBackend):
        raise InputError("backend", f"{backend.name} is not based on nvfuser; give one that is")
    ask = functools.partial(rank, problem, gpu, calibration=calibration, method=method, cache=cache)
    answer = functools.partial(NvfuserChoice, problem, gpu.name, backend.name, calibration.revision)
    timings = timings_of(problem, ())
    entries = ask(backend, timings=timings, count=_RIVALS).configs
    if own is None:
        for entry in (each for each in entries if not _races(backend, each.config)):
            return answer(None, entry, "nvFuser has made no choice")
        raise InputError("problem", "none of the best configs is safe for nvFuser to run")

    # nvFuser hands over its stages before it limits them.
    own = dataclasses.replace(own, stages=min(own.stages, overrides.MOST_STAGES))
    # The options of a custom backend do not bind nvFuser.
    priced = ask(backend.plain, timings=timings_of(problem, [own]), candidates=[own])
    for rejection in priced.rejected:
        return answer(None, None, f"its choice cannot be priced on {gpu.name}: {rejection.reason}")
    if not _runs_as_asked(problem, gpu, backend, own):
        return answer(None, None, "its choice is not that for one plain GEMM")
    kept = dataclasses.replace(priced.configs[0], index=None)
    if kept.basis not in _TRUSTED:
        lack = f"{backend.name} is not calibrated for such problems on {gpu.name}"
        return answer(kept, None, f"{lack}; time them with `gemmwise measure --backend nvfuser`")

    predictor = Predictor(problem, gpu, calibration, scale_name(method, cache))
    shared = predictor.shared_spread().at(kept.runtime_s)
    # Estimates that cannot be trusted may have crowded the timed configs out.
    timed = list(dict.fromkeys(timing.config for timing in timings if timing.config))
    entries += ask(backend, timings=timings_of(problem, timed), candidates=timed).configs
    for entry in sorted(entries, key=lambda entry: entry.runtime_s):
        speedup = kept.runtime_s / entry.runtime_s
        is_clear = entry.basis in _TRUSTED and speedup > margin(entry, kept, shared)
        if is_clear and _runs_as_asked(problem, gpu, backend, entry.config):
            winner = dataclasses.replace(entry, index=None)
            return answer(kept, winner, f"this config should be {speedup:.2f}x as fast")
    return answer(kept, None, "no config is clearly faster")


def _runs_as_asked(problem: Problem, gpu: Gpu, backend: Backend, config: Config) -> bool:
    """If not, its time is that of another kernel than nvFuser would build."""
    if config.kernel == "ampere":
        return config.stages <= overrides.MOST_STAGES
    ran = overrides.as_run(problem, gpu, ConfigTable.of(backend.kernels, [config]))[0]
    return ran == config and not _races(backend, config)


def _races(backend: Backend, config: Config) -> bool:
    """A plug-in cannot turn off the TMA store that would."""
    table = ConfigTable.of(backend.kernels, [config])
    return config.kernel != "ampere" and bool(overrides.races(table)[0])
