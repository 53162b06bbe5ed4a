"""How much the model gains from a user's timings, scored on shapes that those do not include."""

import random
from collections.abc import Callable, Iterator
from dataclasses import replace

from gemmwise.model import Calibration, discovery_set, refit
from gemmwise.model.calibration.scorecard import MAIN_CLASS, problem_class
from gemmwise.model.fitting.observations import shape_hash
from gemmwise.types.errors import InputError
from gemmwise.types.problem import Problem
from gemmwise.types.timing import Timing, TimingBatch
from tests.benchmarks.model.holdout import is_fitted, is_held_out
from tests.benchmarks.model.ranking import Report
from tests.benchmarks.model.scoring import ShapeScore, overall, score_shapes
from tests.benchmarks.model.sweep_files import Sweep


def benchmark_discovery(sweep: Sweep, count: int, draws: int) -> Report:
    """From physics that was never fitted: a discovery set, against as many random timings.

    Both take their timings from the sweep's fully timed shapes, as if they had been measured anew.
    """
    sweep = sweep.only(lambda problem: problem_class(problem) == MAIN_CLASS)
    gpu, backend, held_out = sweep.gpu, sweep.backend, sweep.only(is_held_out)
    bare, conditions = Calibration.unfitted(gpu, backend), sweep.batches[0].conditions
    pool = [each for each in sweep.only(is_fitted).observations if len(each) > count // 4]
    recorded = {
        (each.problem, config): Timing(each.problem, config, time)
        for each in pool
        for config, time in zip(each.candidates.table, each.runtime_s.tolist(), strict=True)
    }
    if len(recorded) < 2 * count:
        raise InputError(
            "sweeps", "have too few fully timed bf16 shapes; time more, or lower count"
        )

    def scored(timings: list[Timing]) -> list[ShapeScore]:
        learned = _after(replace(sweep, batches=(TimingBatch(conditions, tuple(timings)),)), bare)
        return score_shapes(held_out, learned, rivals=False)

    discovered, drawn = [], []
    for rng in map(random.Random, range(draws)):
        # The choice is fixed for given shapes, so each draw offers it other ones.
        among = rng.sample([each.problem for each in pool], len(pool) * 9 // 10)
        entries = discovery_set(gpu, backend, bare, count=count, among=among)
        discovered += scored(
            [recorded[k] for e in entries if (k := (e.problem, e.config)) in recorded]
        )
        offered = set(among)
        drawn += scored(rng.sample([t for t in recorded.values() if t.problem in offered], count))
    rows = {
        "unfitted physics": score_shapes(held_out, bare),
        f"and {count:,} discovery timings": discovered,
        f"and {count:,} random timings": drawn,
    }
    title = f"{backend.name} on {gpu.name}, {MAIN_CLASS}; {draws} draws"
    return Report(title, [overall(name, shapes) for name, shapes in rows.items()])


def benchmark_half(sweep: Sweep, base: Calibration) -> Report:
    """All of a file's shapes as they ship; then one half, before and after learning the other."""
    before = score_shapes(sweep, base)
    rows = [overall("all shapes, as shipped", before)]
    committed = sweep.only(_in_first_half)
    if (learned := _after(committed, base)) != base:
        rest = sweep.only(lambda problem: not _in_first_half(problem))
        unseen = [shape for shape in before if not _in_first_half(shape.problem)]
        rows.append(overall("one half, as shipped", unseen))
        rows.append(overall("after the other half", score_shapes(rest, learned)))
    return Report(f"{sweep.backend.name} on {sweep.gpu.name}", rows)


def benchmark_few_shapes(sweep: Sweep, base: Calibration, shapes: int, draws: int) -> Report:
    """The held-out shapes, which `base` must not have seen, after learning a few of the others."""
    held_out = sweep.only(is_held_out)
    problems = [each.problem for each in sweep.only(is_fitted).observations]
    if len(problems) < shapes:
        raise InputError("shapes", f"the file has only {len(problems)} that are not held out")
    after = [
        shape
        for chosen in _draws(problems, shapes, draws)
        for shape in score_shapes(held_out, _after(sweep.only(chosen), base), rivals=False)
    ]
    rows = [
        overall("before any timing", score_shapes(held_out, base)),
        overall(f"after {shapes} shapes", after),
    ]
    return Report(f"{sweep.backend.name} on {sweep.gpu.name}; {draws} draws", rows)


def _draws(problems: list[Problem], shapes: int, draws: int) -> Iterator[Callable[[Problem], bool]]:
    for seed in range(draws):
        yield set(random.Random(seed).sample(problems, shapes)).__contains__


def _in_first_half(problem: Problem) -> bool:
    return shape_hash(problem, "half") < 0.5


def _after(committed: Sweep, base: Calibration) -> Calibration:
    """What a store would serve after these timings and one refit."""
    outcome = refit(committed.gpu, committed.backend, base, committed.batches, base)
    return outcome.calibration if outcome.promoted else base
