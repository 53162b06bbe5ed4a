"""The steps of a fit. Each takes a calibration, and returns one that has learned something more."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from gemmwise.backends.base import Backend
from gemmwise.backends.table import Floats
from gemmwise.model.calibration.calibration import OTHER_CLASSES, Calibration
from gemmwise.model.calibration.features import (
    IN_GRAPH,
    knob_feature_names,
    precision_class,
    variety,
)
from gemmwise.model.calibration.observed_configs import proposals
from gemmwise.model.calibration.routing_features import ROUTING_FEATURES
from gemmwise.model.calibration.scales import Offset, loaded, offset_of
from gemmwise.model.calibration.scorecard import CONTENDER_RATIO
from gemmwise.model.calibration.vendor import ProblemCorrection
from gemmwise.model.fitting.least_squares import fit_constants, fit_levels, without_offset
from gemmwise.model.fitting.observations import Observation, apart_by_load
from gemmwise.model.fitting.training import Example, Recipe, train_correction
from gemmwise.model.fitting.vendor_fit import fit_process
from gemmwise.model.prediction import Prediction

COVERAGE = 0.9

_MAX_LOG_RESIDUAL = np.log(4.0)
"""A row further than this from its shape's median error is taken to be only this far."""
_LEVEL_CONFIGS_PER_SHAPE = 64
_LEAST_SPREAD = 0.02
_POOLED_SHAPES = 10
"""How many shapes' worth of weight the spread of a whole has in that of each part."""

_UNTHROTTLING_ROUNDS = 3
_TREND_PROBLEMS = 500
_TREND_GAINS = {"arithmetic_share": 1.0, "launch_share": 1.0, "intensity": 0.15, "waves": 0.15}

_CONTENDERS = (96, 128, 192, 256, 512)
_SCREENED_PROBLEMS = 300
_MAX_SCREENING_LOSS = 0.001


class Stages:
    """Every observation given to a stage must have configs."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def constants(self, base: Calibration, observations: Sequence[Observation]) -> Calibration:
        scale = _main_scale(observations)
        offset = offset_of(scale, base.offsets)
        samples, lifted = [], replace(base, limits=_lifted(base, observations))
        for each in (each for each in observations if each.scale == scale):
            runtime_s = without_offset(each.runtime_s, offset)
            lone_s, under_load = runtime_s, each.predictor(base).under_load
            # The constants price a lone launch, whose time the slowdown itself depends on.
            for _ in range(_UNTHROTTLING_ROUNDS):
                lone_s = runtime_s * (lone_s / under_load(lifted, each.candidates, lone_s))
            samples.append(replace(each, runtime_s=lone_s))
        return replace(lifted, constants=fit_constants(base.physics, samples))

    def levels(self, base: Calibration, observations: Sequence[Observation]) -> Calibration:
        """Also marks the observed precision classes as fitted."""
        kernels = self.backend.kernels
        observations = [each.thinned(_LEVEL_CONFIGS_PER_SHAPE) for each in observations]
        classes = classes_of(observations)
        families = [
            classes.index(precision_class(each.problem)) * len(kernels)
            + each.candidates.table.values[0]
            for each in observations
        ]
        level, factors, offsets = fit_levels(
            np.concatenate([self._predict(base, each).attained_s for each in observations]),
            np.concatenate([each.runtime_s for each in observations]),
            [each.scale for each in observations for _ in each.runtime_s],
            np.concatenate(families),
            len(classes) * len(kernels),
            base.offsets,
            level_is_known=bool(base.classes),
            overlaps_launches=self.backend.built_in.overlaps_launches,
        )
        changes = dict(zip(classes, level * factors.reshape(len(classes), -1), strict=True))
        kernel_factors, limits = {}, {}
        for name in {*classes, *base.kernel_factors, *base.limits, OTHER_CLASSES}:
            # A class that earlier timings of this GPU have settled does not follow the others.
            change = changes.get(name, 1.0 if name in base.classes else level)
            scaled = base.factors(name, kernels) * change
            kernel_factors[name] = dict(zip(kernels, scaled.tolist(), strict=True))
            limits[name] = base.limit(name) * float(np.median(change))
        return replace(
            base,
            offsets=offsets,
            kernel_factors=kernel_factors,
            limits=limits if base.limits else {},
            classes=tuple(sorted({*classes, *base.classes})),
        )

    def trends(self, base: Calibration, observations: Sequence[Observation]) -> Calibration:
        """Learns what slows all of a problem's configs alike, as a power cap does."""
        offsets = self.levels(base, observations).offsets
        for_all, of_load = apart_by_load(observations, base.classes)
        fit = replace(base, trends=self._trends(base, for_all, offsets, str))
        return replace(fit, trends=fit.trends + self._trends(fit, of_load, offsets, loaded))

    def _trends(
        self,
        base: Calibration,
        observations: Sequence[Observation],
        offsets: Mapping[str, Offset],
        named: Callable[[str], str],
    ) -> tuple[ProblemCorrection, ...]:
        trends = []
        for name in classes_of(observations):
            own = [each for each in observations if precision_class(each.problem) == name]
            own = own[:: len(own) // _TREND_PROBLEMS + 1]
            ratios = (
                without_offset(each.runtime_s, offsets[each.scale])
                / self._predict(base, each).attained_s
                for each in own
            )
            errors = np.log([np.median(ratio) for ratio in ratios])
            features = [each.predictor(base).problem_features() for each in own]
            level = float(np.median(errors))
            trends.append(fit_process(features, _TREND_GAINS, errors, level, [named(name)]))
        return tuple(trends)

    def correction(
        self,
        base: Calibration,
        observations: Sequence[Observation],
        recipe: Recipe,
        keeps_ranges: bool = False,
    ) -> Calibration:
        """Adds a network for the observed classes: a tuned copy of the last, if there is one.

        With `keeps_ranges`, the copy starts with that one's ranges for each variety of problem.
        """
        uncorrected = replace(base, corrections=(), limits=_lifted(base, observations))
        start = next(reversed(base.corrections), None)
        examples = []
        optional = knob_feature_names(each.candidates.table for each in observations)
        optional += start.optional_features if start else ()
        optional += ROUTING_FEATURES * any(each.problem.routed_top_k for each in observations)
        optional += (IN_GRAPH,) * self.backend.built_in.overlaps_launches
        optional = tuple(dict.fromkeys(optional))
        for each in observations:
            modelled_s = self._predict(uncorrected, each).modelled_s
            _, features = each.predictor(base).features(each.candidates, optional)
            residuals = np.log(
                without_offset(each.runtime_s, base.offsets[each.scale]) / modelled_s
            )
            typical = np.median(residuals)
            residuals = np.clip(residuals, typical - _MAX_LOG_RESIDUAL, typical + _MAX_LOG_RESIDUAL)
            features = features._replace(values=features.values.astype(np.float32))
            examples.append(Example(features, np.log(modelled_s), np.log(modelled_s) + residuals))
        spreads = dict.fromkeys(classes_of(observations), base.spread)
        if start and keeps_ranges:
            spreads |= {n: s for n, s in start.spreads.items() if n.partition(":")[0] in spreads}
        correction = replace(train_correction(examples, recipe, start), spreads=spreads)
        return replace(uncorrected, corrections=(*base.corrections, correction))

    def spreads(
        self,
        base: Calibration,
        unseen: Sequence[tuple[Calibration, Observation]],
        classes: Collection[str],
        margin: float = 1.0,
    ) -> Calibration:
        """Sets the last correction's ranges for `classes`, or else the physics'.

        Each observation comes with a fit that is like `base`, but did not see its shape.
        """
        errors: defaultdict[str, defaultdict[str, list[Floats]]]
        errors = defaultdict(lambda: defaultdict(list))
        for fit, each in unseen:
            prediction = self._predict(fit, each)
            error = margin * np.abs(np.log(prediction.runtime_s / each.runtime_s))
            if fit.corrections:
                last = fit.corrections[-1]
                _, features = each.predictor(fit).features(each.candidates, last.optional_features)
                error /= last.apply(features).noise
            contenders = each.runtime_s <= CONTENDER_RATIO * each.runtime_s.min()
            errors[precision_class(each.problem)][variety(each.problem)].append(error[contenders])
        by_class = {name: list(itertools.chain(*parts.values())) for name, parts in errors.items()}
        pooled = _spread(list(itertools.chain(*by_class.values())))
        if not base.corrections:
            return replace(base, spread=pooled)
        *earlier, last = base.corrections
        spreads = {**last.spreads, **dict.fromkeys(classes, pooled)}
        for name in errors.keys() & classes:
            spreads[name] = _blended(by_class[name], pooled)
            spreads |= {part: _blended(own, spreads[name]) for part, own in errors[name].items()}
        return replace(base, corrections=(*earlier, replace(last, spreads=spreads)))

    def screen(self, base: Calibration, observations: Sequence[Observation]) -> Calibration:
        """Sets the fewest contenders among which the model nearly always finds its favourite."""
        changed = classes_of(observations)
        contenders = {
            k: n for k, n in base.contenders.items() if k.partition(":")[0] not in changed
        }
        for name in sorted({variety(each.problem) for each in observations}):
            own = [each for each in observations if variety(each.problem) == name]
            sample = own[:: len(own) // _SCREENED_PROBLEMS + 1]
            losses = np.mean([self._screening_losses(base, each) for each in sample], axis=0)
            contenders[name] = next(
                itertools.compress(_CONTENDERS, losses <= _MAX_SCREENING_LOSS), 0
            )
        return replace(base, contenders={name: n for name, n in contenders.items() if n})

    def _screening_losses(self, base: Calibration, each: Observation) -> Floats:
        predictor = each.predictor(base)
        candidates = proposals(each.problem, each.gpu, self.backend, base)
        fields = (candidates, *(predictor.contenders(candidates, count) for count in _CONTENDERS))
        best = np.log([predictor.predict(self.backend, field).modelled_s.min() for field in fields])
        losses: Floats = best[1:] - best[0]
        return losses

    def _predict(self, base: Calibration, each: Observation) -> Prediction:
        return each.predictor(base).predict(self.backend, each.candidates)


def classes_of(observations: Sequence[Observation]) -> list[str]:
    return sorted({precision_class(each.problem) for each in observations})


def _lifted(base: Calibration, observations: Sequence[Observation]) -> dict[str, float]:
    """Constants or a network that are fitted to a GPU's timings learn its limits from them."""
    return {**base.limits, **dict.fromkeys(classes_of(observations), 0.0)} if base.limits else {}


def _main_scale(observations: Sequence[Observation]) -> str:
    rows: Counter[str] = Counter()
    for each in observations:
        rows[each.scale] += len(each)
    return rows.most_common(1)[0][0]


def _blended(shapes: Sequence[Floats], of_the_whole: float) -> float:
    own = len(shapes) / (len(shapes) + _POOLED_SHAPES)
    return own * _spread(shapes) + (1 - own) * of_the_whole


def _spread(shapes: Sequence[Floats]) -> float:
    """The error that COVERAGE of configs stay under, each shape counting alike."""
    weights = np.concatenate([np.full(len(errors), 1 / len(errors)) for errors in shapes])
    quantile = np.quantile(np.concatenate(shapes), COVERAGE, weights=weights, method="inverted_cdf")
    # A few shapes understate how much shapes differ.
    return max(float(quantile) * (1 + 1 / len(shapes)), _LEAST_SPREAD)
