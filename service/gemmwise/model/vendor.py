"""The vendor library's time: a softened roofline, corrected by its timings of similar problems."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gemmwise.backends.table import Floats
from gemmwise.gpus import Gpu
from gemmwise.model.features import Singles, precision_class, problem_features
from gemmwise.model.roofline import arithmetic_s, memory_s
from gemmwise.model.work import mean_extent
from gemmwise.problem import Problem

# A rough first guess, which the correction refines.
_LAUNCH_S = 3e-6
_ARITHMETIC_EFFICIENCY = 0.75
_MEMORY_EFFICIENCY = 0.9
_TYPICAL_TILE = 128


@dataclass(frozen=True, eq=False)
class VendorCorrection:
    """The mean of a Gaussian process over the log of measured time to `baseline_s`."""

    features: tuple[str, ...]
    gain: Singles
    """One over each feature's length scale."""
    centres: Singles
    """The timed problems' scaled features, one row each."""
    weights: Singles
    level: float
    classes: tuple[str, ...]
    """The precision classes that were timed on the calibration's own GPU."""

    def log_factor(self, features: dict[str, float]) -> float:
        point = np.array([features[name] for name in self.features], dtype=np.float32)
        offsets = self.centres - point * self.gain
        distances = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
        return self.level + float(similarity(distances) @ self.weights)


def similarity(distances: Floats) -> Floats:
    """The Matern 3/2 kernel."""
    kernel: Floats = (1 + distances) * np.exp(-distances)
    return kernel


def baseline_s(problem: Problem, gpu: Gpu) -> float:
    return _LAUNCH_S + math.hypot(
        arithmetic_s(problem, gpu) / _ARITHMETIC_EFFICIENCY,
        memory_s(problem, gpu) / _MEMORY_EFFICIENCY,
    )


def expected_s(problem: Problem, gpu: Gpu, corrections: Sequence[VendorCorrection]) -> float:
    """The first correction serves every precision, and later ones only their own classes."""
    features, kind = vendor_features(problem, gpu), precision_class(problem)
    serving = (*corrections[:1], *(each for each in corrections[1:] if kind in each.classes))
    return baseline_s(problem, gpu) * math.exp(sum(each.log_factor(features) for each in serving))


def is_fitted(problem: Problem, corrections: Sequence[VendorCorrection]) -> bool:
    return any(precision_class(problem) in correction.classes for correction in corrections)


def vendor_features(problem: Problem, gpu: Gpu) -> dict[str, float]:
    m, n, k = (mean_extent(problem, axis) for axis in "mnk")
    matrices = problem.batch * len(problem.groups or (1,))
    waves = matrices * math.ceil(m / _TYPICAL_TILE) * math.ceil(n / _TYPICAL_TILE) / gpu.sms
    alignment = min(problem.a.pitch_alignment, problem.b.pitch_alignment)
    baseline = baseline_s(problem, gpu)
    return problem_features(problem, gpu) | {
        "m": math.log(m),
        "n": math.log(n),
        "k": math.log(k),
        "matrices": math.log(matrices),
        "waves": math.log(waves),
        "wave_fill": waves / math.ceil(waves),
        "launch_share": _LAUNCH_S / baseline,
        "arithmetic_share": arithmetic_s(problem, gpu) / baseline,
        "input_alignment": math.log(alignment),
        "narrow_loads": alignment < 16,
        "narrow_stores": problem.d.pitch_alignment < 16,
        "a_k_major": problem.a.row_major,
        "b_k_major": not problem.b.row_major,
    }
