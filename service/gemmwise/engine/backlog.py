"""A file's timings in 24 bytes each, so that all of it is read before any of it is stored."""

import functools
import itertools
import json
from array import array
from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

import numpy as np

from gemmwise.formats.source import Found
from gemmwise.types.config import Config
from gemmwise.types.errors import TooLargeError
from gemmwise.types.problem import Problem
from gemmwise.types.timing import Conditions, Timing

MAX_TIMINGS = 5_000_000
MAX_PROBLEMS = 500_000
MAX_CONFIGS = 100_000
MAX_FAILURE_REASONS = 20_000
MAX_CONDITIONS = 10_000
PART_TIMINGS = 20_000

_Key = TypeVar("_Key", bound=Hashable)


class _Numbering(Generic[_Key]):
    def __init__(self, name: str, noun: str, limit: int) -> None:
        self.numbers: dict[_Key, int] = {}
        self._limit = limit
        self._too_many = TooLargeError(name, f"has over {limit:,} distinct {noun}; split it")

    def of(self, key: _Key) -> int:
        if (number := self.numbers.setdefault(key, len(self.numbers))) >= self._limit:
            raise self._too_many
        return number


class Backlog:
    def __init__(self, name: str) -> None:
        self._name = name
        self._conditions = _Numbering[Hashable](name, "sets of conditions", MAX_CONDITIONS)
        self.conditions: list[Conditions] = []
        # By their keys, which take a tenth of the memory.
        self._problems = _Numbering[str](name, "problems", MAX_PROBLEMS)
        self._configs = _Numbering[str](name, "configs", MAX_CONFIGS)
        self._failures = _Numbering[str](name, "reasons of failure", MAX_FAILURE_REASONS)
        self._numbers = array("I")
        """Of each timing's conditions, problem and config, and then its line."""
        self._results = array("d")
        """A runtime, or a failure's number negated."""
        self._latest: tuple[Conditions | None, int] = None, 0

    def add(self, found: Found) -> None:
        line, conditions, timing = found
        if len(self._results) >= MAX_TIMINGS:
            raise TooLargeError(self._name, f"has over {MAX_TIMINGS:,} timings; split it")
        if conditions is not self._latest[0]:
            self._latest = conditions, self._conditions.of(_key(conditions))
            if self._latest[1] == len(self.conditions):
                self.conditions.append(conditions)
        config = self._configs.of(timing.config.key if timing.config else "")
        self._numbers.extend((self._latest[1], self._problems.of(timing.problem.key), config, line))
        self._results.append(timing.runtime_s or -self._failures.of(str(timing.failure)))

    def parts(self, settled: list[Conditions]) -> Iterator[tuple[int, list[tuple[int, Timing]]]]:
        """Each is the number of its conditions, and timings with their lines in the file's order.

        `settled` has each of `conditions` as it is stored. Equal timings share a part,
        since the store tells what is new by counting them.
        """
        first_of: dict[Hashable, int] = {}
        alike = [first_of.setdefault(_key(each), number) for number, each in enumerate(settled)]
        numbers = np.frombuffer(self._numbers, np.uint32).reshape(-1, 4)
        results = np.frombuffer(self._results)
        numbers[:, 0] = np.array(alike, np.uint32)[numbers[:, 0]]
        order = np.lexsort((numbers[:, 2], results, numbers[:, 1], numbers[:, 0]))
        problems, configs = list(self._problems.numbers), list(self._configs.numbers)
        failures = list(self._failures.numbers)

        @functools.lru_cache(maxsize=PART_TIMINGS)
        def config_at(number: int) -> Config | None:
            return Config.from_dict(json.loads(configs[number])) if configs[number] else None

        def identity(place: int) -> list[float]:
            return [*numbers[order[place], :3], results[order[place]]]

        start = 0
        while start < len(order):
            end = min(start + PART_TIMINGS, len(order))
            while end < len(order) and identity(end) == identity(end - 1):
                end += 1
            chosen = order[start:end]
            chosen = chosen[np.lexsort((chosen, numbers[chosen, 0]))]
            problem_at = functools.cache(lambda n: Problem.from_dict(json.loads(problems[n])))
            rows = zip(numbers[chosen].tolist(), results[chosen].tolist(), strict=True)
            for conditions, some in itertools.groupby(rows, key=lambda row: row[0][0]):
                part = []
                for (_, problem, config, line), result in some:
                    outcome = (result, None) if result > 0 else (None, failures[int(-result)])
                    part.append((line, Timing(problem_at(problem), config_at(config), *outcome)))
                yield conditions, part
            start = end


def _key(conditions: Conditions) -> Hashable:
    """Their own hash leaves out the environment."""
    return conditions, frozenset(conditions.environment.items())
