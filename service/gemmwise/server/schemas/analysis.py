"""What the routes of `analysis` and `accuracy` take."""

from typing import Annotated

from pydantic import ConfigDict, Field

from gemmwise.server.schemas.common import (
    PROBLEM,
    Closed,
    Layout,
    Precision,
    Problem,
    Question,
    Size,
    example,
)
from gemmwise.types.shapes import MAX_TOKEN_COUNTS
from gemmwise.types.sweeps import MAX_POINTS

Axis = Annotated[list[Size], Field(min_length=1, max_length=MAX_POINTS)]


class Axes(Closed):
    model_config = ConfigDict(json_schema_extra={"minProperties": 1, "maxProperties": 2})
    m: Axis | None = None
    n: Axis | None = None
    k: Axis | None = None


class SweptProblem(Problem):
    """It may leave out the sizes that are swept."""

    m: Size | None = None  # type: ignore[assignment]
    n: Size | None = None  # type: ignore[assignment]
    k: Size | None = None  # type: ignore[assignment]


class SweepRequest(Question):
    model_config = example(problem=PROBLEM, gpu="h100", axes={"m": [1024, 1088, 1152]})
    problem: SweptProblem
    axes: Axes = Field(description=f"One or two, which make at most {MAX_POINTS:,} points.")


class PaddingsRequest(Question):
    model_config = example(problem=PROBLEM | {"n": 50257, "k": 768}, gpu="h100")
    problem: Problem


class ShapesQuery(Closed):
    precision: Precision | None = Field(None, description="Where the body has none: else bf16.")
    layout: Layout | None = Field(None, description="Where the body has none: else TN.")
    tokens: str | None = Field(
        None,
        description=f"For a model: up to {MAX_TOKEN_COUNTS} counts of tokens in a forward pass.",
        examples=["1,512"],
    )
    tensor_parallel: Size = Field(1, description="For a model: how many GPUs share each layer.")
    columns: str | None = Field(None, description="For a table: `B=batch,type=ignore`.")
    key: str | None = Field(None, description="For Triton's autotuner: its key, as in `m,n,k`.")


class AccuracyQuery(Closed):
    backend: str = Field("triton", examples=["triton"])
