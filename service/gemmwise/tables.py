"""Rankings fixed at one revision, for builds that have no service."""

from dataclasses import dataclass

from gemmwise._arguments import ProblemLike, as_problem
from gemmwise._fields import cached_property
from gemmwise.answers import Ranking
from gemmwise.problem import Problem


@dataclass(frozen=True)
class RefusedProblem:
    problem: Problem
    reason: str


@dataclass(frozen=True)
class PinnedTable:
    """Each ranking has the table's own GPU, backend, revision, method and cache state."""

    gpu: str
    backend: str
    revision: str
    method: str
    cache: str
    rankings: tuple[Ranking, ...]
    refused: tuple[RefusedProblem, ...] = ()
    """What was asked for, and that the backend cannot run on this GPU."""

    def ranking(self, problem: ProblemLike) -> Ranking | None:
        """That of this very problem, equal in every field."""
        return self._by_problem.get(as_problem(problem))

    @cached_property
    def _by_problem(self) -> dict[Problem, Ranking]:
        return {ranking.problem: ranking for ranking in self.rankings}
