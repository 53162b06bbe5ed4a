"""What the routes of `asking` take."""

from typing import Annotated

from pydantic import Field

from gemmwise.server import limits
from gemmwise.server.schemas.common import (
    CONFIG,
    PROBLEM,
    GivenConfig,
    Layout,
    Precision,
    Problem,
    Question,
    Searching,
    Size,
    Subject,
    Tailoring,
    WorkloadItem,
    example,
)
from gemmwise.types import workloads
from gemmwise.types.arguments import DEFAULT_COUNT, DEFAULT_DISCOVERY_COUNT

Count = Annotated[Size, Field(description="How many of the best configs to return.")]


class ConfigsQuery(Question, Problem):
    count: Count = DEFAULT_COUNT


class ConfigsRequest(Searching, Question):
    model_config = example(problem=PROBLEM, gpu="h100", count=3)
    problem: Problem
    count: Count = DEFAULT_COUNT


class RankRequest(Searching, Question):
    model_config = example(
        problem=PROBLEM, gpu="h100", candidates=[CONFIG, CONFIG | {"stages": 50}]
    )
    problem: Problem
    candidates: list[GivenConfig] = Field(max_length=limits.MAX_CANDIDATES)


class EstimateRequest(Tailoring, Question):
    model_config = example(problem=PROBLEM, gpu="h100", config=CONFIG)
    problem: Problem
    config: GivenConfig


class WorkloadRequest(Searching, Question):
    model_config = example(
        problems=[{"problem": PROBLEM, "repeat": 32}, PROBLEM | {"m": 16}], gpu="h100", count=1
    )
    problems: list[WorkloadItem | Problem] = Field(min_length=1, max_length=workloads.MAX_PROBLEMS)
    count: Count = Field(DEFAULT_COUNT, le=workloads.MAX_COUNT)


class ProblemOfAnyM(Problem):
    m: Size | None = Field(None, description="Ignored.")  # type: ignore[assignment]


class RangeRequest(Question):
    model_config = example(problem={"n": 4096, "k": 4096}, gpu="h100", m_max=256, max_loss=0.05)
    problem: ProblemOfAnyM
    m_min: Size | None = Field(None, description="1 by default.")
    m_max: Size | None = Field(None, description="Included.")
    m_values: list[Size] | None = Field(
        None, max_length=workloads.MAX_M_VALUES, description="Separate sizes, instead of a range."
    )
    max_loss: float = Field(
        workloads.DEFAULT_MAX_LOSS,
        ge=0,
        le=workloads.MAX_LOSS,
        description="0.05 allows 5% more time than the best config at each M takes.",
    )
    max_priced: int = Field(
        workloads.DEFAULT_PRICED,
        ge=workloads.DEFAULT_PRICED,
        le=workloads.MAX_PRICED,
        description="How many values of M may be priced. More take longer, and guarantee more.",
    )


class DiscoveryQuery(Subject):
    precision: Precision = "TST"
    layout: Layout = "TN"
    count: Size = Field(DEFAULT_DISCOVERY_COUNT, description="How many timings to plan.")
