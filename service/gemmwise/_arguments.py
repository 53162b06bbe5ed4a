"""Problems and configs in the looser forms that callers hold them."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from gemmwise._fields import shown
from gemmwise.answers import Ranking, Rejection
from gemmwise.config import Config
from gemmwise.errors import InputError
from gemmwise.problem import Problem

ProblemLike = Problem | Mapping[str, Any] | Sequence[int]
"""A problem, its JSON form, or just (m, n, k)."""
ConfigLike = Config | Mapping[str, Any]

DEFAULT_COUNT = 8
DEFAULT_DISCOVERY_COUNT = 2000


def as_problem(value: Any) -> Problem:
    if isinstance(value, Problem):
        return value
    if isinstance(value, list | tuple) and len(value) == 3:
        return Problem(*value)
    return Problem.from_dict(value)


def as_config(value: Any) -> Config:
    return value if isinstance(value, Config) else Config.from_dict(value)


def rank_candidates(
    candidates: Iterable[ConfigLike], rank: Callable[[list[Config]], Ranking]
) -> Ranking:
    """Rank the well-formed candidates, and reject the others by their place in the input."""
    configs: list[Config] = []
    places: list[int] = []
    rejected: list[Rejection] = []
    for place, candidate in enumerate(candidates):
        if not isinstance(candidate, Config | Mapping):
            raise InputError(f"candidates[{place}]", f"got {shown(candidate)}; give a config")
        try:
            configs.append(as_config(candidate))
        except InputError as error:
            rejected.append(Rejection(place, str(error)))
        else:
            places.append(place)
    ranking = rank(configs)
    if not rejected:
        return ranking
    rejected += (Rejection(places[each.index], each.reason) for each in ranking.rejected)
    return dataclasses.replace(
        ranking,
        configs=tuple(
            dataclasses.replace(entry, index=places[entry.index or 0]) for entry in ranking.configs
        ),
        rejected=tuple(sorted(rejected, key=lambda rejection: rejection.index)),
    )
