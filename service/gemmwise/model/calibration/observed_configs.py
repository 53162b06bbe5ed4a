"""What to propose for a custom kernel, which may run only some of its base's configs."""

import functools
from collections import Counter
from collections.abc import Iterable

import numpy as np

from gemmwise.backends.base import Backend, Candidates, candidates_of
from gemmwise.backends.custom import MAX_KNOB_NAMES
from gemmwise.backends.table import COLUMNS, ConfigTable, Ints
from gemmwise.hardware.gpus import Gpu
from gemmwise.model.calibration.calibration import Calibration
from gemmwise.types.problem import Problem

MAX_CONFIGS = 2000
_SPLIT_K = COLUMNS.index("split_k")


def commonest_keys(tables: Iterable[ConfigTable]) -> tuple[str, ...]:
    """The keys of the configs that ran, or of those that ran most often."""
    uses = Counter(config for table in tables for config in table)
    commonest = sorted(uses, key=lambda config: (-uses[config], config.key))
    names = dict.fromkeys(name for config in commonest for name, _ in config.knobs)
    kept = set(list(names)[:MAX_KNOB_NAMES])
    keys = [config.key for config in commonest if kept.issuperset(dict(config.knobs))]
    return tuple(sorted(keys[:MAX_CONFIGS]))


def proposals(problem: Problem, gpu: Gpu, backend: Backend, calibration: Calibration) -> Candidates:
    """The backend's own, unless the calibration knows which configs the kernel runs.

    Then it is those, and for a kernel without knobs any proposal that only recombines their values.
    If none is legal, a kernel with knobs gets nothing: the backend's configs would lack them.
    """
    candidates = backend.candidates(problem, gpu)
    if not calibration.observed_keys:
        return candidates
    known = _table(backend.kernels, calibration)
    illegal = backend.rejections(problem, gpu, calibration.observed_configs)
    values = np.delete(known.values, list(illegal), axis=1)
    if not known.knobs:
        values = np.unique(np.hstack([values, _recombining(known, candidates.table)]), axis=1)
    table = ConfigTable(known.kernels, np.ascontiguousarray(values), known.knobs)
    if len(table):
        return candidates_of(backend, problem, gpu, table)
    return candidates.take(np.arange(0)) if known.knobs else candidates


@functools.lru_cache(maxsize=32)
def _table(kernels: tuple[str, ...], calibration: Calibration) -> ConfigTable:
    return ConfigTable.of(kernels, calibration.observed_configs)


def _recombining(known: ConfigTable, proposed: ConfigTable) -> Ints:
    familiar = np.array(list(map(np.isin, proposed.values, known.values)))
    # A kernel that splits at all takes the count as an argument.
    familiar[_SPLIT_K] = proposed.split_k <= known.split_k.max()
    return proposed.values[:, familiar.all(axis=0)]
