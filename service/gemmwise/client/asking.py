"""The client's questions: those that the package also answers in-process."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gemmwise.client.connection import Connection
from gemmwise.formats.headings import checked_columns
from gemmwise.formats.shapes import Content, open_content
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.arguments import (
    DEFAULT_COUNT,
    ConfigLike,
    ProblemLike,
    as_config,
    as_problem,
    rank_candidates,
)
from gemmwise.types.checks import MAX_SIZE, whole_number
from gemmwise.types.errors import TooLargeError
from gemmwise.types.options import ConstraintsLike, FlagsLike, PropertiesLike, as_options
from gemmwise.types.pinned_tables import PinnedTable, pin
from gemmwise.types.rankings import Estimate, Ranking
from gemmwise.types.serialization import from_json, to_json
from gemmwise.types.shapes import MAX_SENT_BYTES, ShapeList, token_counts
from gemmwise.types.sweeps import Paddings, Sweep, as_grid
from gemmwise.types.workloads import (
    DEFAULT_MAX_LOSS,
    DEFAULT_PRICED,
    OpenProblem,
    RangeCover,
    Workload,
    WorkloadItem,
    as_span,
    as_workload,
)


class Asker:
    def __init__(self, connection: Connection) -> None:
        self._send = connection.send

    def rank(
        self,
        problem: ProblemLike,
        gpu: Gpu | str | int,
        *,
        backend: str = "triton",
        count: int | None = DEFAULT_COUNT,
        candidates: Iterable[ConfigLike] | None = None,
        method: str = "profiler",
        cache: str = "cold",
        revision: str | None = None,
        triton_version: str | None = None,
        properties: PropertiesLike = None,
        flags: FlagsLike = None,
        constraints: ConstraintsLike = None,
    ) -> Ranking:
        """The backend's best `count` configs (None for all), or else all of `candidates`."""
        question = _question(problem, gpu, backend, method, cache, revision)
        question |= given(triton_version=triton_version)
        question |= as_options(properties, flags, constraints).to_dict()

        def ask(path: str, **fields: Any) -> Ranking:
            return from_json(Ranking, self._send("POST", path, json=question | to_json(fields)))

        if candidates is None:
            return ask(
                "/v1/configs", count=MAX_SIZE if count is None else whole_number("count", count)
            )
        return rank_candidates(candidates, lambda configs: ask("/v1/rank", candidates=configs))

    def estimate(
        self,
        problem: ProblemLike,
        gpu: Gpu | str | int,
        config: ConfigLike,
        *,
        backend: str = "triton",
        method: str = "profiler",
        cache: str = "cold",
        revision: str | None = None,
        properties: PropertiesLike = None,
        constraints: ConstraintsLike = None,
    ) -> Estimate:
        """One config's runtime, bottleneck and silicon metrics."""
        question = _question(problem, gpu, backend, method, cache, revision)
        question |= as_options(properties, None, constraints).to_dict()
        question["config"] = as_config(config).to_dict()
        return from_json(Estimate, self._send("POST", "/v1/estimate", json=question))

    def rank_workload(
        self,
        problems: Iterable[WorkloadItem],
        gpu: Gpu | str | int,
        *,
        backend: str = "triton",
        count: int = DEFAULT_COUNT,
        method: str = "profiler",
        cache: str = "cold",
        revision: str | None = None,
        triton_version: str | None = None,
        properties: PropertiesLike = None,
        flags: FlagsLike = None,
        constraints: ConstraintsLike = None,
    ) -> Workload:
        """A ranking of each problem, and their total time. An item may be `(problem, repeat)`."""
        body = given(gpu=gpu, backend=backend, method=method, cache=cache, revision=revision)
        body |= given(count=whole_number("count", count), triton_version=triton_version)
        body |= as_options(properties, flags, constraints).to_dict()
        body["problems"] = [
            {"problem": problem.to_dict(), "repeat": repeat}
            for problem, repeat in as_workload(problems)
        ]
        return from_json(Workload, self._send("POST", "/v1/workloads", json=body))

    def pin_table(
        self,
        problems: Iterable[ProblemLike],
        gpu: Gpu | str | int,
        *,
        backend: str = "triton",
        count: int = DEFAULT_COUNT,
        method: str = "profiler",
        cache: str = "cold",
        revision: str | None = None,
        triton_version: str | None = None,
    ) -> PinnedTable:
        """The best `count` configs of each problem that can run, all at one revision."""
        question = given(backend=backend, count=count, method=method, cache=cache)
        question |= given(triton_version=triton_version)
        return pin(
            problems,
            lambda batch, pinned: self.rank_workload(batch, gpu, **question, revision=pinned),
            revision,
        )

    def cover_range(
        self,
        problem: OpenProblem,
        gpu: Gpu | str | int,
        *,
        m_min: int | None = None,
        m_max: int | None = None,
        m_values: Sequence[int] | None = None,
        max_loss: float = DEFAULT_MAX_LOSS,
        max_priced: int = DEFAULT_PRICED,
        backend: str = "triton",
        method: str = "profiler",
        cache: str = "cold",
        revision: str | None = None,
        triton_version: str | None = None,
    ) -> RangeCover:
        """The fewest configs that stay within `max_loss` of the best at each M, with intervals."""
        span = as_span(problem, m_min, m_max, m_values, max_loss, max_priced)
        # Only at the least M is a leading dimension sure to differ from the dense one.
        body = _question(span.at(span.values[0]), gpu, backend, method, cache, revision)
        body |= given(
            max_loss=span.max_loss, max_priced=span.max_priced, triton_version=triton_version
        )
        if m_values is None:
            body |= {"m_min": span.values[0], "m_max": span.values[-1]}
        else:
            body["m_values"] = span.values
        return from_json(RangeCover, self._send("POST", "/v1/ranges", json=body))

    def sweep(
        self,
        problem: ProblemLike,
        gpu: Gpu | str | int,
        axes: Mapping[str, Sequence[int]],
        *,
        backend: str = "triton",
        method: str = "profiler",
        cache: str = "cold",
        revision: str | None = None,
        triton_version: str | None = None,
    ) -> Sweep:
        """The best config at each combination of the sizes in `axes`: one or two of m, n and k."""
        grid = as_grid(problem, axes)
        body = _question(grid.problem, gpu, backend, method, cache, revision)
        body |= given(problem=grid.fields, axes=grid.axes, triton_version=triton_version)
        return from_json(Sweep, self._send("POST", "/v1/sweeps", json=body))

    def find_paddings(
        self,
        problem: ProblemLike,
        gpu: Gpu | str | int,
        *,
        backend: str = "triton",
        method: str = "profiler",
        cache: str = "cold",
        revision: str | None = None,
        triton_version: str | None = None,
    ) -> Paddings:
        """Slightly larger shapes that would take less time, the fastest first."""
        body = _question(problem, gpu, backend, method, cache, revision)
        body |= given(triton_version=triton_version)
        return from_json(Paddings, self._send("POST", "/v1/paddings", json=body))

    def read_shapes(
        self,
        content: Content,
        *,
        precision: str | None = None,
        layout: str | None = None,
        tokens: Iterable[int] | None = None,
        tensor_parallel: int = 1,
        columns: Mapping[str, str] | None = None,
        key: str | None = None,
    ) -> ShapeList:
        """As `gemmwise.read_shapes`, but read by the server."""
        with open_content(content) as stream:
            data = stream.read(MAX_SENT_BYTES + 1)
        if len(data) > MAX_SENT_BYTES:
            raise TooLargeError(
                "shapes",
                f"is over {MAX_SENT_BYTES // 2**20} MiB; gzip it, or use gemmwise.read_shapes",
            )
        counts = None if tokens is None else ",".join(map(str, token_counts(tokens)))
        query = given(
            precision=precision, layout=layout, tokens=counts, tensor_parallel=tensor_parallel,
            columns=",".join(map("=".join, checked_columns(columns).items())) or None, key=key,
        )  # fmt: skip
        answer = self._send(
            "POST",
            "/v1/shapes",
            params=query,
            content=data,
            headers={"Content-Type": "application/octet-stream"},
        )
        return from_json(ShapeList, answer)


def given(**fields: Any) -> dict[str, Any]:
    """Those that are not None, for a query or a body."""
    return {
        name: value.name if isinstance(value, Gpu) else value
        for name, value in fields.items()
        if value is not None
    }


def _question(
    problem: ProblemLike,
    gpu: Gpu | str | int,
    backend: str,
    method: str,
    cache: str,
    revision: str | None,
) -> dict[str, Any]:
    fields = given(gpu=gpu, backend=backend, method=method, cache=cache, revision=revision)
    return fields | {"problem": as_problem(problem).to_dict()}
