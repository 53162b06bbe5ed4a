"""The other questions, which the shipped calibrations can answer as well as a store."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

from gemmwise.requests import fields
from gemmwise.requests.base import Field, Request, Route
from gemmwise.requests.fields import EXAMPLE_CONFIG, EXAMPLE_PROBLEM
from gemmwise.requests.ranking import (
    COUNT,
    EXAMPLE,
    MAX_CANDIDATES,
    KernelQuery,
    Query,
    SearchQuery,
    ask,
)
from gemmwise.types import workloads
from gemmwise.types.accuracy import Accuracy, AccuracyList, TimedConfigs
from gemmwise.types.arguments import (
    DEFAULT_COUNT,
    DEFAULT_DISCOVERY_COUNT,
    ConfigLike,
    ProblemLike,
    as_config,
)
from gemmwise.types.checks import MAX_SIZE
from gemmwise.types.problem import Problem, given_scales
from gemmwise.types.rankings import DiscoveryEntry, Estimate, NvfuserChoice
from gemmwise.types.sweeps import MAX_POINTS, Grid, Paddings, Sweep, as_grid

_analyse = functools.partial(Route, scope="read", tag="analyse")

Problems = Annotated[
    Iterable[workloads.WorkloadItem],
    Field(
        lambda _, items: workloads.as_workload(items),
        shape="Problems",
        write=lambda items: [{"problem": each.to_dict(), "repeat": n} for each, n in items],
    ),
]


@dataclass
class EstimateRequest(KernelQuery[Estimate]):
    """One config's runtime, bottleneck and silicon metrics."""

    problem: fields.AProblem
    gpu: fields.AGpu
    config: Annotated[ConfigLike, Field(lambda _, value: as_config(value), shape="GivenConfig")]

    routes = (ask("POST", "/v1/estimate", example=EXAMPLE | {"config": EXAMPLE_CONFIG}),)


@dataclass
class NvfuserChoiceRequest(Query[NvfuserChoice]):
    """A config that is clearly faster than nvFuser's own choice, if one is known.

    Without `config`, nvFuser has made no choice, and the answer has the best one.
    """

    problem: fields.AProblem
    gpu: fields.AGpu
    config: Annotated[
        ConfigLike | None,
        Field(lambda _, value: as_config(value), "nvFuser's own choice.", shape="GivenConfig"),
    ] = None
    _: KW_ONLY
    backend: fields.Backend = "nvfuser"

    routes = (ask("POST", "/v1/nvfuser/choices", example=EXAMPLE),)


@dataclass
class RankWorkloadRequest(SearchQuery[workloads.Workload]):
    """A ranking of each of many problems, all from one revision, and their total time.

    An item is a problem, or a problem with how often it runs.
    """

    problems: Problems
    gpu: fields.AGpu
    _: KW_ONLY
    count: Annotated[int, fields.whole(COUNT.doc, high=workloads.MAX_COUNT)] = DEFAULT_COUNT

    size_field = "problems"
    routes = (
        ask(
            "POST",
            "/v1/workloads",
            example={
                "problems": [{"problem": EXAMPLE_PROBLEM, "repeat": 32}, {"m": 16, "n": 8, "k": 8}],
                "gpu": "h100",
                "count": 1,
            },
        ),
    )


def _bounded(doc: str, low: float = 1, high: float = MAX_SIZE) -> Field:
    """`as_span` checks these, since each depends on the others."""
    return Field(doc=doc, schema={"minimum": low, "maximum": high})


@dataclass
class CoverRangeRequest(Query[workloads.RangeCover]):
    """The fewest configs that stay within `max_loss` of the best at each M, with their intervals.

    A config's loss is its time over the best time at the same M, less 1. Both are this service's
    times, so the promise is about the model, except where timings are stored.
    """

    problem: Annotated[workloads.OpenProblem, Field(shape="ProblemOfAnyM")]
    gpu: fields.AGpu
    _: KW_ONLY
    m_min: Annotated[int | None, _bounded("1 by default.")] = None
    m_max: Annotated[
        int | None, _bounded(f"Included. A range has at most {workloads.MAX_SPAN:,} values.")
    ] = None
    m_values: Annotated[
        Sequence[int] | None, Field(doc="Separate sizes, instead of a range.", shape="MValues")
    ] = None
    max_loss: Annotated[
        float, _bounded("0.05 allows 5% more time than the best takes.", 0, workloads.MAX_LOSS)
    ] = workloads.DEFAULT_MAX_LOSS
    max_priced: Annotated[
        int,
        _bounded(
            "How many values of M may be priced, besides those that have timings. More take "
            "longer, and guarantee more.",
            workloads.DEFAULT_PRICED,
            workloads.MAX_PRICED,
        ),
    ] = workloads.DEFAULT_PRICED

    size_field = "max_priced"
    routes = (
        ask(
            "POST",
            "/v1/ranges",
            example={"problem": {"n": 4096, "k": 4096}, "gpu": "h100", "m_max": 256},
        ),
    )

    def span(self) -> workloads.Span:
        sizes = self.m_min, self.m_max, self.m_values
        return workloads.as_span(self.problem, *sizes, self.max_loss, self.max_priced)

    def to_wire(self) -> dict[str, Any]:
        span = self.span()
        # Only at the least M is a leading dimension sure to differ from the dense one.
        self.problem = span.at(span.values[0])
        self.max_loss, self.max_priced = span.max_loss, span.max_priced
        if self.m_values is None:
            self.m_min, self.m_max = span.values[0], span.values[-1]
        else:
            self.m_values = span.values
        return super().to_wire()


@dataclass
class SweepRequest(Query[Sweep]):
    """The best config at each combination of the sizes in `axes`: one or two of m, n and k."""

    problem: Annotated[ProblemLike, Field(shape="SweptProblem")]
    gpu: fields.AGpu
    axes: Annotated[
        Mapping[str, Sequence[int]],
        Field(doc=f"One or two, which make at most {MAX_POINTS:,} points.", shape="Axes"),
    ]

    size_field = "axes"
    routes = (
        _analyse("POST", "/v1/sweeps", example=EXAMPLE | {"axes": {"m": [1024, 1088, 1152]}}),
    )

    def grid(self) -> Grid:
        return as_grid(self.problem, self.axes)

    def to_wire(self) -> dict[str, Any]:
        grid = self.grid()
        self.problem, self.axes = grid.fields, grid.axes
        return super().to_wire()


@dataclass
class FindPaddingsRequest(Query[Paddings]):
    """Up to four slightly larger shapes that would take clearly less time, the fastest first.

    `vendor_paddings` has up to four on which cuBLAS would.
    """

    problem: fields.AProblem
    gpu: fields.AGpu

    size_field = "problem"
    routes = (
        _analyse(
            "POST", "/v1/paddings", example=EXAMPLE | {"problem": {"m": 4096, "n": 50257, "k": 768}}
        ),
    )


@dataclass
class TimedConfigsRequest(Query[TimedConfigs]):
    """The configs that have stored timings on this very problem, each beside its prediction."""

    problem: fields.AProblem
    gpu: fields.AGpu
    _: KW_ONLY
    count: Annotated[int, fields.whole("How many to return.", high=MAX_CANDIDATES)] = 100

    routes = (_analyse("POST", "/v1/timed-configs", example=EXAMPLE),)


@dataclass
class DiscoverySetRequest(Request[list[DiscoveryEntry]]):
    """The problems and configs whose timings would teach the model most, given what is stored.

    `gemmwise measure` takes the answer.
    """

    gpu: fields.AGpu
    _: KW_ONLY
    backend: fields.Backend = "triton"
    precision: fields.Precision = "TST"
    layout: fields.Layout = "TN"
    scaling: fields.Scaling | None = None
    scale_block: fields.ScaleBlock | None = None
    zero_points: fields.ZeroPoints = False
    count: Annotated[int, fields.whole("How many timings to plan; at most 100,000.")] = (
        DEFAULT_DISCOVERY_COUNT
    )

    size_field = "count"
    routes = (ask("GET", "/v1/discovery-set", name="get_discovery_set", key="entries"),)

    def example(self) -> Problem:
        """A problem of the kind that is asked for."""
        return Problem(1, 1, 1, 1, self.precision, self.layout, **given_scales(self))


@dataclass
class AccuracyRequest(Request[Accuracy]):
    """How well the model does on shapes that it was not fitted to, with at most 4,000 of the
    predicted and measured times behind the figures."""

    gpu: fields.AGpu
    _: KW_ONLY
    backend: fields.Backend = "triton"

    routes = (_analyse("GET", "/v1/accuracy/{gpu}", name="get_accuracy"),)


@dataclass(kw_only=True)
class ListAccuracyRequest(Request[AccuracyList]):
    """For every GPU, how well the model does on shapes that it was not fitted to."""

    backend: fields.Backend = "triton"

    routes = (_analyse("GET", "/v1/accuracy"),)
