"""Chooses the problems and configs whose timings would teach the model most."""

import math
from collections.abc import Collection, Iterator

import numpy as np

from gemmwise._fields import whole_number
from gemmwise.answers import DiscoveryEntry
from gemmwise.backends.base import Backend
from gemmwise.backends.table import ConfigTable, Floats
from gemmwise.errors import InputError
from gemmwise.gpus import Gpu
from gemmwise.model.calibration import Calibration
from gemmwise.model.prediction import Prediction, predict
from gemmwise.model.roofline import operand_bytes, roofline_s
from gemmwise.problem import Problem

MAX_COUNT = 100_000

_CONFIGS_PER_SHAPE = 20
_MIN_SHAPES = 24
"""A small budget is spread thinly, since a refit is judged on shapes that it has not seen."""
_LEADER_SHARE = 0.25
"""Of each shape's configs. The others are chosen to differ from these and from each other."""

_SIZE_RANGES = ((1, 16384), (64, 32768), (64, 32768))
_SIZE_STEPS = (16, 64, 128, 256)
_MAX_ROOFLINE_S = 1e-3
"""Longer GEMMs cost more to time and teach nothing more."""
_MAX_MEMORY_SHARE = 0.1
_MAX_DRAWS = 1_000_000

_SPACE_FILLING_STEP = 1.2207440846057595 ** -np.arange(1.0, 4.0)
"""Powers of the root of x^4 = x + 1, whose multiples cover a cube evenly from the start."""


def discovery_set(
    gpu: Gpu,
    backend: Backend,
    calibration: Calibration,
    *,
    precision: str = "TST",
    layout: str = "TN",
    count: int,
    known: Collection[Problem] = (),
) -> list[DiscoveryEntry]:
    """Exactly `count` distinct legal entries, none of them for a problem in `known`."""
    count = whole_number("count", count, high=MAX_COUNT)
    backend.check_problem(Problem(64, 64, 64, precision=precision, layout=layout), gpu)
    per_shape = max(1, min(_CONFIGS_PER_SHAPE, count // _MIN_SHAPES))
    problems = _problems(gpu, precision, layout, set(known))
    entries: list[DiscoveryEntry] = []
    uses = np.zeros(len(backend.kernels))
    while len(entries) < count:
        problem = next(problems)
        table = backend.propose(problem, gpu)
        prediction = predict(problem, gpu, backend, calibration, table)
        rows = _informative(table, prediction, min(per_shape, count - len(entries)), uses)
        entries += [DiscoveryEntry(problem, table[row]) for row in rows]
    return entries


def _problems(gpu: Gpu, precision: str, layout: str, seen: set[Problem]) -> Iterator[Problem]:
    """New shapes, spread evenly over the logarithms of m, n and k."""
    low, high = np.log(_SIZE_RANGES).T
    for index in range(1, _MAX_DRAWS):
        m, n, k = np.exp(low + (high - low) * (index * _SPACE_FILLING_STEP % 1)).tolist()
        step = _SIZE_STEPS[index % len(_SIZE_STEPS)]
        problem = Problem(
            _rounded(m, step), _rounded(n, step), _rounded(k, step), 1, precision, layout
        )
        stored = sum(operand_bytes(problem, operand) for operand in "abd")
        fits = stored <= _MAX_MEMORY_SHARE * gpu.memory_gb * 1e9
        if fits and problem not in seen and roofline_s(problem, gpu) <= _MAX_ROOFLINE_S:
            seen.add(problem)
            yield problem
    raise InputError("count", f"needs more new shapes than fit {gpu.name}; ask for fewer")


def _rounded(size: float, step: int) -> int:
    """To a multiple of the step, or of a smaller power of two if the size is small."""
    step = min(step, 2 ** int(math.log2(size)))
    return round(size / step) * step


def _informative(table: ConfigTable, prediction: Prediction, count: int, uses: Floats) -> list[int]:
    """The likely leaders, then promising configs unlike those already chosen.

    `uses` counts each kernel's entries so far, and is updated; rarely chosen kernels are favoured.
    """
    log_runtime = np.log(prediction.runtime_s)
    promise = np.exp((log_runtime.min() - log_runtime) / (1 + prediction.spread))
    traits = np.log2(np.maximum(table.values[1:], 0.5)).T
    kernels = table.values[0]
    leaders = np.argsort(log_runtime, kind="stable")[: int(count * _LEADER_SHARE)].tolist()

    chosen: list[int] = []
    distance = np.full(len(table), 1.0)
    for turn in range(min(count, len(table))):
        rarity = 1 / np.sqrt(1 + uses[kernels])
        row = leaders[turn] if turn < len(leaders) else np.argmax(promise**2 * distance * rarity)
        apart = np.sqrt(np.abs(traits - traits[row]).sum(axis=1) + (kernels != kernels[row]))
        distance = np.minimum(distance, apart) if chosen else apart
        chosen.append(int(row))
        uses[kernels[row]] += 1
    return chosen
