"""Whether nvFuser's plug-in should replace nvFuser's own choice. In doubt, it should not."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

from gemmwise.backends.base import Backend
from gemmwise.backends.nvfuser import NvfuserBackend, faults, overrides
from gemmwise.backends.table import ConfigTable
from gemmwise.hardware.gpus import Gpu
from gemmwise.model.answers.advice import margin
from gemmwise.model.answers.ranking import rank
from gemmwise.model.calibration.calibration import Calibration
from gemmwise.model.calibration.scales import scale_name
from gemmwise.model.prediction import Predictor
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.options import NO_OPTIONS
from gemmwise.types.problem import Problem
from gemmwise.types.rankings import NvfuserChoice, RankedConfig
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
    # Under options, the best few may all be unsafe.
    count = _RIVALS if backend.search_options is NO_OPTIONS else None
    ranked = ask(backend, timings=timings, count=count).configs
    entries = _safe(problem, gpu, backend, ranked)[:_RIVALS]
    if own is None:
        if not entries:
            raise InputError(
                "backend", f"{backend.name} has no config that nvFuser runs rightly; allow more"
            )
        return answer(None, entries[0], "nvFuser has made no choice")

    # nvFuser hands over its stages before it limits them.
    own = dataclasses.replace(own, stages=min(own.stages, overrides.MOST_STAGES))
    # The options of a custom backend do not bind nvFuser.
    priced = ask(backend.plain, timings=timings_of(problem, [own]), candidates=[own])
    for rejection in priced.rejected:
        return answer(None, None, f"its choice cannot be priced on {gpu.name}: {rejection.reason}")
    if not _runs_as_asked(problem, gpu, backend, own):
        return answer(None, None, "its choice is not that for one plain GEMM")
    kept = dataclasses.replace(priced.configs[0], index=None)
    if problem.d.dtype != problem.a.dtype:
        return answer(kept, None, "no kernel is timed with an output of another type")
    if kept.basis not in _TRUSTED:
        lack = f"{backend.name} is not calibrated for such problems on {gpu.name}"
        return answer(kept, None, f"{lack}; time them with `gemmwise measure --backend nvfuser`")

    predictor = Predictor(problem, gpu, calibration, scale_name(method, cache))
    shared = predictor.shared_spread().at(kept.runtime_s)
    # Estimates that cannot be trusted may have crowded the timed configs out.
    timed = list(dict.fromkeys(timing.config for timing in timings if timing.config))
    ranked = ask(backend, timings=timings_of(problem, timed), candidates=timed).configs
    entries += _safe(problem, gpu, backend, ranked)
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
    return overrides.as_run(problem, gpu, ConfigTable.of(backend.kernels, [config]))[0] == config


def _safe(
    problem: Problem, gpu: Gpu, backend: Backend, entries: Sequence[RankedConfig]
) -> list[RankedConfig]:
    if not entries:
        return []
    table = ConfigTable.of(backend.kernels, [entry.config for entry in entries])
    unsafe = faults.unsafe_for_plugin(problem, gpu, table)
    return [entry for entry, is_unsafe in zip(entries, unsafe, strict=True) if not is_unsafe]
