"""`matmul` itself against torch's call, in CUDA graphs as a model runs them."""

import functools
import random
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from rich.console import RenderableType

import gemmwise
from gemmwise.model.calibration.features import variety
from gemmwise.model.physics.problem_terms import terms_of
from gemmwise.types.problem import Problem
from gemmwise_kernels.dispatch.launch import new_output, triton_launcher
from gemmwise_kernels.dispatch.matmul import matmul, rankings_of
from gemmwise_kernels.measuring import graphs
from gemmwise_kernels.measuring.check import random_inputs
from gemmwise_kernels.measuring.measurer import BaseMeasurer
from gemmwise_kernels.measuring.vendor import Call, vendor_call, with_tf32
from gemmwise_kernels.triton.device_info import cuda_device
from gemmwise_kernels.triton.handover import LEAD, Rounding, lead, torch_call
from tests.benchmarks.model.method_scoring import LARGE_FLOPS
from tests.benchmarks.support.reporting import new_table

ARMS = ("matmul", "our kernels alone", "Triton's alone")
_LEADS = (-0.5, 0.0, 0.1, 0.25, 0.5, 1.0)
_SHOWN_WORST = 8
_MOST_DIFFERENCE = 0.02
"""Of two results, relative to their size. It is there to catch a wrong one."""


class Race(NamedTuple):
    problem: Problem
    method: str
    torch_s: float
    speeds: dict[str, float]
    """Of each arm, over torch's."""
    backend: str
    lead: float
    """Infinite if torch's default settings keep the problem on our kernels."""


def compile_ahead(problems: Sequence[Problem], measurers: dict[str, BaseMeasurer]) -> None:
    work = [
        (measurers[ranking.backend], problem, [ranking.configs[0].config])
        for problem in problems
        for ranking in rankings_of(problem, measurers["triton"].gpu, cuda_device())
    ]
    for measurer, *what in work:
        measurer.compile_ahead(*what)
    for measurer, *what in work:
        measurer.await_compiled(*what)


def race(problem: Problem, gpu: gemmwise.Gpu, recorder: graphs.Recorder) -> Iterator[Race]:
    """In bursts, and if it is large, sustained too. Nothing, if torch has no single call."""
    device = cuda_device()
    o = random_inputs(problem, new_output(problem, device))
    if (theirs := vendor_call(problem, o)) is None:
        return
    expected, rankings = o.d.float().clone(), rankings_of(problem, gpu, device)
    (triton,) = (each.configs[0].config for each in rankings if each.backend == "triton")
    extras = {name: getattr(o, name) for name in ("c", "bias", "scale_a", "scale_b", "offsets")}
    ours = functools.partial(
        matmul, o.a, o.b, activation=problem.activation, out_dtype=o.d.dtype,
        fast_accum=problem.fast_accum, **extras,
    )  # fmt: skip
    is_tf32 = problem.types.multiplied.name == "tf32"
    calls: dict[str, Call] = {
        "torch": theirs,
        ARMS[0]: with_tf32(ours, is_tf32),
        ARMS[1]: with_tf32(functools.partial(ours, allow_cublas=False), is_tf32),
        ARMS[2]: functools.partial(triton_launcher(problem, gpu, triton, o), o),
    }
    for arm in ARMS[:2]:
        if not (calls[arm]() - expected).norm() <= _MOST_DIFFERENCE * expected.norm():
            raise gemmwise.GemmwiseError(f"{arm} and torch disagree on {problem}")

    may_round = Rounding(parts=problem.types.a.bits == 16).may_affect(problem, gpu)
    margin = lead(rankings[0]) if torch_call(problem) and not may_round else np.inf
    order = random.Random(problem.key).sample(list(calls), len(calls))
    captured = recorder.capture([calls[arm] for arm in order], o, terms_of(problem, gpu))
    # The first to run after a rest would gain from it.
    timers = {"graph": graphs.in_bursts, "sustained": lambda g: graphs.sustained(g[-1:] + g)[1:]}
    for method in list(timers)[: 1 + (problem.flops > LARGE_FLOPS)]:
        times = dict(zip(order, timers[method](captured), strict=True))
        speeds = {arm: times["torch"] / times[arm] for arm in ARMS}
        yield Race(problem, method, times["torch"], speeds, rankings[0].backend, margin)


def render(races: Sequence[Race]) -> Iterator[RenderableType]:
    groups = defaultdict(list)
    for each in races:
        kind = "16-bit x @ w.T" if variety(each.problem) == "16-bit: plain" else "other kinds"
        groups[f"{kind}, {each.method}"].append(each)
    yield "Speeds over torch's, as a geometric mean, a fifth percentile and the worst."
    speeds = new_table("Problems", "count", "handed over", "hopper's kernel leads", *ARMS)
    leads = new_table(f"matmul, if it needed another lead than {LEAD}", *map(str, _LEADS))
    for name, some in sorted(groups.items()):
        counts = (
            len(some),
            sum(r.lead < LEAD for r in some),
            sum(r.backend == "hopper" for r in some),
        )
        speeds.add_row(
            name, *map(str, counts), *(_figures([r.speeds[a] for r in some]) for a in ARMS)
        )
        mixed = ([1 if r.lead < least else r.speeds[ARMS[1]] for r in some] for least in _LEADS)
        leads.add_row(name, *map(_figures, mixed))
    worst = new_table("Worst for our kernels", "method", "backend", "torch, us", *ARMS)
    for r in sorted(races, key=lambda r: r.speeds[ARMS[1]])[:_SHOWN_WORST]:
        figures = (f"{r.speeds[arm]:.2f}" for arm in ARMS)
        worst.add_row(str(r.problem), r.method, r.backend, f"{r.torch_s * 1e6:.1f}", *figures)
    yield from (speeds, leads, worst)


def _figures(speeds: Sequence[float]) -> str:
    figures = statistics.geometric_mean(speeds), np.quantile(speeds, 0.05), min(speeds)
    return ", ".join(f"{figure:.3f}" for figure in figures)
