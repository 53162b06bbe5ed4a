"""Starting several processes at once, and then giving each the machine to itself."""

import contextlib
import multiprocessing
import statistics
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from gemmwise.types.errors import GemmwiseError
from gemmwise.types.problem import Problem
from tests.benchmarks.inductor.child import Child
from tests.benchmarks.inductor.results import ARMS, BLOCK, Compile, Result

_SUBJECTS_AT_ONCE = 7
_ROUNDS = 3

Subject = Problem | None
"""None is the transformer block."""


def name_of(subject: Subject) -> str:
    return str(subject or BLOCK)


def run(subjects: Sequence[Subject], top_k: int) -> Iterator[Result | GemmwiseError]:
    context = multiprocessing.get_context("forkserver")
    # Importing this much touches neither CUDA nor any cache.
    context.set_forkserver_preload(["torch._dynamo"])
    for start in range(0, len(subjects), _SUBJECTS_AT_ONCE):
        group = subjects[start : start + _SUBJECTS_AT_ONCE]
        with contextlib.ExitStack() as running:
            teams = [
                {arm: running.enter_context(Child(context, subject, arm)) for arm in ARMS}
                for subject in group
            ]
            children = [child for team in teams for child in team.values()]
            for child in children:
                child.await_start()
            for turn, (subject, team) in enumerate(zip(group, teams, strict=True), start):
                try:
                    yield _contest(subject, team, _rotated(ARMS, turn), top_k)
                except GemmwiseError as error:
                    yield error
            for child in children:
                child.stop()


def _contest(subject: Subject, team: dict[str, Child], order: list[str], top_k: int) -> Result:
    compiles = {arm: team[arm].ask("compile", top_k) for arm in order}
    environment = team["stock"].ask("environment")
    if subject is None:
        return Result(BLOCK, environment, compiles, *_of_block(team))
    return Result(name_of(subject), environment, compiles, _of_choices(team, compiles))


def _rotated(names: Sequence[str], turn: int) -> list[str]:
    first = turn % len(names)
    return [*names[first:], *names[:first]]


def _of_choices(team: dict[str, Child], compiles: dict[str, Compile]) -> dict[str, float]:
    """The winners are timed again, so that the luck which chose them does not count."""
    stock, ours = compiles["stock"], compiles["autotune"]
    owners = {choice.label: "stock" for kind in (True, False) if (choice := stock.best(kind))}
    wanted = [choice.label for kind in (True, False) if (choice := ours.best(kind))]
    owners = dict.fromkeys(wanted + compiles["pin"].offered, "autotune") | owners
    if not (owners and all(each.offered for each in compiles.values())):
        raise GemmwiseError(
            "Inductor tuned nothing; it rewrites some GEMMs, such as those of one row"
        )
    return _in_turns(list(owners), lambda label: team[owners[label]].ask("time_choice", label))


def _of_block(team: dict[str, Child]) -> tuple[dict[str, float], dict[str, float]]:
    outputs = {arm: child.ask("output") for arm, child in team.items()}
    stock = outputs["stock"]
    differences = {
        arm: float(np.linalg.norm(output - stock) / np.linalg.norm(stock))
        for arm, output in outputs.items()
    }
    return _in_turns(ARMS, lambda arm: team[arm].ask("time_whole")), differences


def _in_turns(names: Sequence[str], time: Callable[[str], float]) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(_ROUNDS):
        for name in _rotated(names, turn):
            times[name].append(time(name))
    return {name: statistics.median(each) for name, each in times.items()}
