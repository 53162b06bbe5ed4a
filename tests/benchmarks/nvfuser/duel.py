"""Real nvFuser with and without the plug-in, in separate processes that take turns on the GPU."""

import base64
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any, NamedTuple

from gemmwise.types.errors import GemmwiseError
from gemmwise.types.problem import Problem
from tests.benchmarks.support.server_process import child_environment, serving

ALONE = {"NVFUSER_ENABLE": "fuse_matmul", "NVFUSER_DISABLE": "matmul_expr_eval"}
PLUGIN = "NVFUSER_MATMUL_HEURISTIC_PLUGIN"
LEAST_SHAPES, LEAST_MEAN, MOST_SLOWDOWN = 40, 1.08, 1.03
_TURNS = (0, 1, 1, 0, 0, 1)
_MOST_PAIRS = 6


class Outcome(NamedTuple):
    wrong_elements: int
    kernel: str
    """A digest of its source."""
    cold_s: float
    warm_s: float


Pair = tuple[Outcome, Outcome]
"""Alone, and with the plug-in."""


class _Program:
    def __init__(self, work: Sequence[object], settings: Mapping[str, str]) -> None:
        inherited = {name: text for name, text in child_environment().items() if name != PLUGIN}
        self.process = subprocess.Popen(
            [sys.executable, "-m", f"{__package__}.program"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env={**inherited, **settings},
        )  # fmt: skip
        self.tell(base64.b64encode(ForkingPickler.dumps(work)).decode())

    def tell(self, line: object) -> "_Program":
        print(line, file=self.process.stdin, flush=True)
        return self

    def answer(self) -> Any:
        if not (line := self.process.stdout.readline()):
            raise GemmwiseError("nvFuser's program failed, for the reason above")
        return json.loads(line)


def run(problems: Sequence[Problem], plugged: Mapping[str, str]) -> Iterator[Pair]:
    """`plugged` are the settings with the plug-in. It asks a server that has no timings."""
    # Where the operands lie in memory may move a time, so both read the same.
    work = [(problem, *_operands(problem)) for problem in problems]
    count = min(len(problems), _MOST_PAIRS, len(os.sched_getaffinity(0)))
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        server = stack.enter_context(serving(Path(folder, "empty.db")))
        # The server shares its cores with the compilers, and a late answer would count as none.
        patient = {"GEMMWISE_URL": server.url, "GEMMWISE_NVFUSER_TIMEOUT_MS": "10000"}
        sides = ALONE, {**plugged, **patient}
        # nvFuser compiles on one core, so several pairs share the problems.
        pairs = [[_Program(work[i::count], side) for side in sides] for i in range(count)]
        for program in (program for pair in pairs for program in pair):
            stack.enter_context(program.process)
            stack.callback(program.process.kill)
        checks = [[program.answer() for program in pair] for pair in pairs]
        for index, share in (divmod(number, count) for number in range(len(problems))):
            times: list[list[Any]] = [[], []]
            for side in _TURNS:
                times[side].append(pairs[share][side].tell(index).answer())
            alone, ours = (
                Outcome(*checked[index], *map(statistics.median, zip(*timed, strict=True)))
                for checked, timed in zip(checks[share], times, strict=True)
            )
            yield alone, ours


def _operands(problem: Problem) -> tuple[object, object]:
    """Those that a `Checker` of the problem expects."""
    import torch

    from gemmwise_kernels.measuring.check import random_inputs
    from gemmwise_kernels.triton.device_info import cuda_device

    operands = random_inputs(problem, torch.empty(0, device=cuda_device()))
    return operands.a, operands.b


def verdict(pairs: Sequence[Pair]) -> tuple[bool, str]:
    cold = [own.cold_s / ours.cold_s for own, ours in pairs]
    warm = [own.warm_s / ours.warm_s for own, ours in pairs]
    mean = statistics.geometric_mean(cold)
    changed = sum(own.kernel != ours.kernel for own, ours in pairs)
    wrong = sum(ours.wrong_elements > 0 for _, ours in pairs)
    is_met = len(pairs) >= LEAST_SHAPES and mean >= LEAST_MEAN and min(cold) * MOST_SLOWDOWN >= 1
    return is_met and not wrong, (
        f"On {len(pairs)} shapes the plug-in changed {changed} kernels, and {wrong} gave wrong "
        f"results. Its speed is {mean:.3f}x as a geometric mean, and {min(cold):.3f}x at worst. "
        f"With a warm L2, those are {statistics.geometric_mean(warm):.3f}x and {min(warm):.3f}x."
    )
