"""Timings that measure nothing. No two are alike, so that each can be traced."""

import itertools

from gemmwise.types.config import Config
from gemmwise.types.problem import Problem
from gemmwise.types.timing import Conditions, Timing

CONDITIONS = Conditions("H100_SXM", environment={"synthetic": "made up by the fault run"})
FAILURE = "synthetic failure"

# Plausible for the run's small problems, in steps that a float tells apart.
_BASE_S, _STEP_S = 5e-5, 1e-17
_SERIALS_PER_AUTHOR = 10**8
_FAILING_EVERY = 50


class Inventor:
    def __init__(self, author: int) -> None:
        """Each process has an `author` number of its own."""
        self._serials = itertools.count(author * _SERIALS_PER_AUTHOR + 1)

    def timing(self, problem: Problem, config: Config | None) -> Timing:
        serial = next(self._serials)
        if config and serial % _FAILING_EVERY == 0:
            return Timing(problem, config, failure=f"{FAILURE} {serial}")
        return Timing(problem, config, _BASE_S + serial * _STEP_S)
