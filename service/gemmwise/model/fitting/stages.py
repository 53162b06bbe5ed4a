"""The steps of a fit. Each takes a calibration, and returns one that has learned something more."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gemmwise.backends.base import Backend
from gemmwise.backends.table import Floats
from gemmwise.gpus import Gpu
from gemmwise.model.calibration import Calibration
from gemmwise.model.features import Features, config_features, precision_class
from gemmwise.model.fitting.levels import fit_levels, without_offset
from gemmwise.model.fitting.observations import Observation
from gemmwise.model.fitting.physics_fit import fit_constants
from gemmwise.model.fitting.training import Example, Recipe, train_correction
from gemmwise.model.prediction import predict
from gemmwise.model.scales import REFERENCE, Offset, offset_of

COVERAGE = 0.9
CONTENDER_RATIO = 2.0
"""Accuracy is judged on the configs within this factor of their shape's best."""

_MAX_LOG_RESIDUAL = np.log(4.0)
"""A row further than this from its shape's median error is taken to be only this far."""
_LEAST_SPREAD = 0.02
_POOLED_SHAPES = 10
"""How many shapes' worth of weight the spread of all classes has in that of each."""


class Stages:
    """Every observation given to a stage must have configs."""

    def __init__(self, gpu: Gpu, backend: Backend) -> None:
        self.gpu, self.backend = gpu, backend

    def constants(self, base: Calibration, observations: Sequence[Observation]) -> Calibration:
        scale = _main_scale(observations)
        offset = offset_of(scale, base.offsets)
        samples = [
            replace(each, runtime_s=without_offset(each.runtime_s, offset))
            for each in observations
            if each.scale == scale
        ]
        fitted = fit_constants(self.gpu, self.backend, base.physics, samples)
        return replace(base, constants=fitted._asdict())

    def levels(self, base: Calibration, observations: Sequence[Observation]) -> Calibration:
        """Also marks the observed precision classes as fitted."""
        kernels = self.backend.kernels
        offsets, factors = fit_levels(
            np.concatenate([self._modelled(base, each)[0] for each in observations]),
            np.concatenate([each.runtime_s for each in observations]),
            [each.scale for each in observations for _ in each.runtime_s],
            np.concatenate([each.table.values[0] for each in observations]),
            len(kernels),
            base.offsets,
        )
        if base.classes:
            offsets = {**base.offsets, **offsets}
        elif REFERENCE not in offsets:
            # These are the GPU's only timings, so their level is the best guess for every method.
            level = offsets[_main_scale(observations)].factor
            factors = factors * level
            offsets = {name: Offset(f / level, extra) for name, (f, extra) in offsets.items()}
        classes = {precision_class(each.problem) for each in observations}
        return replace(
            base,
            offsets=offsets,
            kernel_factors={
                name: base.kernel_factors.get(name, 1.0) * factor
                for name, factor in zip(kernels, factors.tolist(), strict=True)
            },
            classes=tuple(sorted(classes.union(base.classes))),
        )

    def correction(
        self, base: Calibration, observations: Sequence[Observation], recipe: Recipe
    ) -> Calibration:
        examples = []
        for each in observations:
            modelled_s, features = self._modelled(base, each)
            residuals = np.log(
                without_offset(each.runtime_s, base.offsets[each.scale]) / modelled_s
            )
            typical = np.median(residuals)
            residuals = np.clip(residuals, typical - _MAX_LOG_RESIDUAL, typical + _MAX_LOG_RESIDUAL)
            examples.append(Example(features, np.log(modelled_s), np.log(modelled_s) + residuals))
        return replace(base, corrections=(*base.corrections, train_correction(examples, recipe)))

    def spreads(self, base: Calibration, unseen: Sequence[Observation]) -> Calibration:
        """Sets the last correction's ranges, or else the physics', from shapes it never saw."""
        errors: dict[str, list[Floats]] = {name: [] for name in base.classes}
        for each in unseen:
            problem, table = each.problem, each.table
            prediction = predict(problem, self.gpu, self.backend, base, table, each.scale)
            error = np.abs(np.log(prediction.runtime_s / each.runtime_s))
            if base.corrections:
                error /= base.corrections[-1].apply(self._modelled(base, each)[1]).noise
            contenders = each.runtime_s <= CONTENDER_RATIO * each.runtime_s.min()
            errors.setdefault(precision_class(problem), []).append(error[contenders])
        pooled = _spread([shape for shapes in errors.values() for shape in shapes])
        if not base.corrections:
            return replace(base, spread=pooled)
        *earlier, last = base.corrections
        spreads = dict(last.spreads)
        for name, shapes in errors.items():
            if name in base.classes and (
                shapes or not any(name in c.spreads for c in base.corrections)
            ):
                own = len(shapes) / (len(shapes) + _POOLED_SHAPES)
                spreads[name] = own * _spread(shapes) + (1 - own) * pooled if shapes else pooled
        return replace(base, corrections=(*earlier, replace(last, spreads=spreads)))

    def _modelled(self, base: Calibration, each: Observation) -> tuple[Floats, Features]:
        """The runtimes before any scale's offset, and the features behind them."""
        p = predict(each.problem, self.gpu, self.backend, base, each.table, each.scale)
        features = config_features(
            each.problem, self.gpu, each.table, p.footprint, p.work, p.breakdown
        )
        return p.modelled_s, features


def _main_scale(observations: Sequence[Observation]) -> str:
    rows: Counter[str] = Counter()
    for each in observations:
        rows[each.scale] += len(each.table)
    return rows.most_common(1)[0][0]


def _spread(shapes: Sequence[Floats]) -> float:
    """The error that COVERAGE of configs stay under, each shape counting alike."""
    weights = np.concatenate([np.full(len(errors), 1 / len(errors)) for errors in shapes])
    quantile = np.quantile(np.concatenate(shapes), COVERAGE, weights=weights, method="inverted_cdf")
    # A few shapes understate how much shapes differ.
    return max(float(quantile) * (1 + 1 / len(shapes)), _LEAST_SPREAD)
