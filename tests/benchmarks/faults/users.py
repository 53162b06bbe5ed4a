"""Submits overlapping jobs, cancels some and commits timings directly, retrying as users should."""

import random
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from gemmwise.client import Client
from gemmwise.store.jobs import TASK_PROBLEMS
from gemmwise.types.errors import GemmwiseError, UnavailableError
from gemmwise.types.problem import Problem
from gemmwise.types.timing import TimingBatch
from tests.benchmarks.faults.ledger import Ledger
from tests.benchmarks.faults.synthetic import CONDITIONS, Inventor
from tests.benchmarks.faults.testbed import Testbed

# One job in so many is cancelled, is followed by a direct commit, or takes several batches.
_CANCEL_EVERY, _COMMIT_EVERY, _LARGE_EVERY = 10, 5, 100
_DIRECT_CONFIGS = 20

T = TypeVar("T")


class Users:
    def __init__(self, client: Client, testbed: Testbed, ledger: Ledger, seed: int) -> None:
        self._client = client
        self._testbed = testbed
        self._ledger = ledger
        self._draws = random.Random(f"users {seed}")
        self._inventor = Inventor(author=0)
        self._recent: deque[Problem] = deque(maxlen=3)
        self._turns = 0

    def take_turn(self) -> None:
        self._turns += 1
        is_large = self._turns % _LARGE_EVERY == _CANCEL_EVERY - 1
        count = TASK_PROBLEMS + 1 if is_large else self._draws.randint(1, 2)
        problems = [self._new_problem() for _ in range(count)]
        self._recent.append(problems[0])
        problems.append(self._draws.choice(self._recent))
        configs = self._draws.randint(2, 8)
        job = self._persist(partial(self._client.validate, problems, CONDITIONS.gpu, count=configs))
        self._ledger.jobs[job.id] = job.total
        if self._turns % _CANCEL_EVERY == 0:
            victim = self._draws.choice(list(self._ledger.jobs)[-2:])
            self._ledger.cancels[victim] = self._persist(partial(self._client.cancel, victim)).state
        if self._turns % _COMMIT_EVERY == 0:
            self._commit(problems[0])

    def _commit(self, problem: Problem) -> None:
        ask = partial(self._client.rank, problem, CONDITIONS.gpu, count=_DIRECT_CONFIGS)
        configs = [entry.config for entry in self._persist(ask).configs]
        batch = TimingBatch(CONDITIONS, tuple(self._inventor.timing(problem, c) for c in configs))
        self._persist(partial(self._client.commit, batch, idempotency_key=f"direct-{self._turns}"))

    def _new_problem(self) -> Problem:
        draw = self._draws.randint
        return Problem(draw(1, 512), 64 * draw(2, 16), 64 * draw(2, 16))

    def _persist(self, request: Callable[[], T]) -> T:
        def attempt() -> T | None:
            try:
                return request()
            except UnavailableError:
                return None

        if (answer := self._testbed.wait_for(attempt, 0.1)) is None:
            raise GemmwiseError("the servers stopped answering")
        return answer
