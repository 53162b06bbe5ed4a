"""Problems and configs in the looser forms that callers hold them."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from gemmwise.types.backends import BUILT_IN_BACKENDS
from gemmwise.types.checks import shown
from gemmwise.types.config import Config, TritonConfig
from gemmwise.types.errors import InputError
from gemmwise.types.problem import Problem
from gemmwise.types.rankings import Ranking, Rejection

ProblemLike = Problem | Mapping[str, Any] | Sequence[int]
"""A problem, its JSON form, or just (m, n, k)."""
ConfigLike = Config | Mapping[str, Any] | TritonConfig
"""A config, its JSON form with our names or Triton's, or a `triton.Config`."""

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
        if not isinstance(candidate, Config | Mapping | TritonConfig):
            raise InputError(f"candidates[{place}]", f"got {shown(candidate)}; give a config")
        try:
            configs.append(as_config(candidate))
        except InputError as error:
            rejected.append(Rejection(place, str(error)))
        else:
            places.append(place)
    ranking = rank(configs)
    malformed = [each.index for each in rejected]
    if ranking.backend in BUILT_IN_BACKENDS:
        # These take no knobs, and a name that is mistyped or unknown has been read as one.
        malformed += (places[each.index] for each in ranking.rejected if configs[each.index].knobs)
    if rejected:
        rejected += (Rejection(places[each.index], each.reason) for each in ranking.rejected)
        ranking = dataclasses.replace(
            ranking,
            configs=tuple(
                dataclasses.replace(each, index=places[each.index or 0]) for each in ranking.configs
            ),
            rejected=tuple(sorted(rejected, key=lambda rejection: rejection.index)),
        )
    return _advised(ranking, malformed)


def _advised(ranking: Ranking, malformed: Sequence[int]) -> Ranking:
    """Candidates that were never priced are no reason to give up on a kernel."""
    if ranking.configs and not (malformed and ranking.prefer_vendor):
        return ranking
    reasons = {each.index: each.reason for each in ranking.rejected}
    if not reasons:
        advice = "Give some candidates, or ask for the backend's best configs."
    else:
        first = min(malformed or reasons)
        why = "It may be the best" if ranking.configs else "No candidate could be ranked"
        advice = f"Mend candidate {first} and ask again: {reasons[first]}. {why}."
    # With nothing that can run, a program still has to fall back on something.
    prefer_vendor = bool(ranking.configs or not malformed)
    return dataclasses.replace(ranking, prefer_vendor=prefer_vendor, advice=advice)
