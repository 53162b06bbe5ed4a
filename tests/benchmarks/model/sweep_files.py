"""Recorded timings files, gathered by the GPU and backend that they measured."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from gemmwise.backends import find_backend
from gemmwise.backends.base import Backend
from gemmwise.formats import timings_table
from gemmwise.formats.source import Facts, Found, Source
from gemmwise.formats.timings_file import read_timings
from gemmwise.hardware.gpus import Gpu, find_gpu
from gemmwise.model.fitting.observations import Observation, observe
from gemmwise.types.errors import InputError
from gemmwise.types.problem import Problem
from gemmwise.types.reports import Skipped
from gemmwise.types.timing import Conditions, Timing, TimingBatch


@dataclass(frozen=True)
class Sweep:
    gpu: Gpu
    backend: Backend
    batches: tuple[TimingBatch, ...]

    def __len__(self) -> int:
        return sum(len(batch.timings) for batch in self.batches)

    @cached_property
    def observations(self) -> list[Observation]:
        return observe(self.gpu, self.backend, self.batches)

    def only(self, keep: Callable[[Problem], bool]) -> "Sweep":
        kept = functools.cache(keep)
        batches = (
            replace(batch, timings=tuple(t for t in batch.timings if kept(t.problem)))
            for batch in self.batches
        )
        return replace(self, batches=tuple(batches))


def read_sweeps(paths: Iterable[Path | str]) -> list[Sweep]:
    batches: dict[tuple[str, str], list[TimingBatch]] = {}
    for path in paths:
        batch = read_timings(path)
        conditions = batch.conditions
        backend = find_backend(conditions.backend)
        if conditions.kernel_version not in (None, backend.kernel_version):
            raise InputError(
                "sweeps",
                f"{path} timed version {conditions.kernel_version} of the {backend.name} kernels, "
                f"which are now at {backend.kernel_version}; measure it again",
            )
        batches.setdefault((find_gpu(conditions.gpu).name, backend.name), []).append(batch)
    if not batches:
        raise InputError("sweeps", "none were given; name one timings file or more")
    return [
        Sweep(find_gpu(gpu), find_backend(backend), tuple(batches[gpu, backend]))
        for gpu, backend in sorted(batches)
    ]


def read_table(path: Path, conditions: Conditions) -> Sweep:
    """A benchmark on part of a file would mislead, so a row that cannot be read is an error."""
    gpu, backend = find_gpu(conditions.gpu), find_backend(conditions.backend)
    facts = Facts(
        gpu=gpu.name, backend=backend.name, method=conditions.method, cache=conditions.cache,
        precision="TST", layout="TN",
    )  # fmt: skip
    timings: dict[Conditions, list[Timing]] = {}
    with path.open("rb") as stream:
        for finding in timings_table.read(Source(stream, str(path)), facts):
            if isinstance(finding, Skipped):
                raise InputError(f"{path}, line {finding.line}", finding.reason)
            if isinstance(finding, Found):
                timings.setdefault(finding.conditions, []).append(finding.timing)
    if len({(each.gpu, each.backend) for each in timings}) > 1:
        raise InputError(str(path), "mixes GPUs or backends; make a file for each")
    batches = (TimingBatch(replace(c, gpu=gpu.name), tuple(some)) for c, some in timings.items())
    return Sweep(gpu, backend, tuple(batches))
