"""Configs that gave a wrong result, and so are not recommended for that kind of problem."""

import threading
from collections.abc import Hashable

from gemmwise.config import Config
from gemmwise.problem import Problem
from gemmwise.store import Horizon, Store, Target
from gemmwise.store.schema import BEGINNING
from gemmwise.store.wrong_results import WrongResult
from gemmwise.timing import WRONG_RESULT, Timing

_ByKind = dict[Hashable, list[WrongResult]]


class Barred:
    """Held in memory, so that asking reads none of them."""

    def __init__(self, store: Store) -> None:
        self._stored = store.wrong_results
        self._lock = threading.Lock()
        self._horizon = BEGINNING
        self._results: dict[Target, _ByKind] = {}
        self.refresh()

    def refresh(self) -> None:
        with self._lock:
            before, now = self._horizon, self._stored.horizon()
            if now == before:
                return
            results = self._results
            if now.last_retraction_id != before.last_retraction_id:
                before, results = BEGINNING, {}
            for each in self._stored.between(before.last_timing_id, now.last_timing_id):
                results.setdefault(each.target, {}).setdefault(_kind(each.problem), []).append(each)
            self._horizon, self._results = now, results

    def failures(
        self, problem: Problem, target: Target, horizon: Horizon, toolchain: str | None
    ) -> list[Timing]:
        """One for each barred config. Without a `toolchain`, those of every toolchain count."""
        if not (of_target := self._results.get(target)):
            return []
        reasons: dict[Config, WrongResult] = {
            each.config: each
            for each in of_target.get(_kind(problem), ())
            if each.timing_id <= horizon.last_timing_id
            and (each.retraction_id is None or each.retraction_id > horizon.last_retraction_id)
            and not (toolchain and each.triton and _release(toolchain) != _release(each.triton))
        }
        return [
            Timing(problem, config, failure=f"{WRONG_RESULT} on {each.problem}")
            for config, each in reasons.items()
        ]


def _kind(problem: Problem) -> Hashable:
    """Problems of one kind compile a config to the same code, whatever their sizes."""
    return (
        *(problem.precision, problem.layout, problem.fast_accum, problem.group_axis),
        *(problem.bias, problem.beta, problem.activation, problem.scaling),
        *(matrix.line_alignment for matrix in (problem.a, problem.b, problem.d)),
    )


def _release(version: str) -> list[str]:
    """`3.6`, `3.6.0` and `3.6.0+git1a2b` are all one."""
    return version.partition("+")[0].split(".")[:2]
