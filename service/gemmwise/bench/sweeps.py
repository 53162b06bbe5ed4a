"""Recorded timings files, gathered by the GPU and backend that they measured."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gemmwise.backends import find_backend
from gemmwise.backends.base import Backend
from gemmwise.errors import InputError
from gemmwise.formats.timings_file import read_timings
from gemmwise.gpus import Gpu, find_gpu
from gemmwise.timing import TimingBatch


@dataclass(frozen=True)
class Sweep:
    gpu: Gpu
    backend: Backend
    batches: tuple[TimingBatch, ...]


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
