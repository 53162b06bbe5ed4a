"""Which configs can launch. Our rules cannot say, since the kernel is not ours."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from gemmwise.backends.base import MIN_ASYNC_COPY_BYTES
from gemmwise.backends.table import ConfigTable
from gemmwise.backends.triton.footprint import KERNELS
from gemmwise.backends.triton.resources import buffers, instruction
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.config import Config
from gemmwise.types.problem import Matrix, Problem

# A config's bytes of shared memory, from its index; None if it cannot launch.
Probe = Callable[[int], int | None]

# All that Triton knows of an integer argument is whether this divides it.
_KNOWN_DIVISOR = 16


def pipeline_bytes(problem: Problem, gpu: Gpu, configs: Sequence[Config]) -> list[int]:
    """The least shared memory of a plain loop over k: the operands that it fetches ahead."""
    table = ConfigTable.of(KERNELS, configs)
    depth = buffers(table, instruction(problem, gpu, table)) * (problem.k > table.tile_k)
    # One CTA of a cluster holds only its part of the tile.
    ctas = np.array([max(dict(config.knobs).get("num_ctas", 1), 1) for config in configs])
    total = np.zeros(len(configs))
    for matrix, side, is_along_k in (
        (problem.a, table.tile_m, problem.a.row_major),
        (problem.b, table.tile_n, not problem.b.row_major),
    ):
        is_fetched = ~table.is_kernel("tiled") | _is_copied_ahead(matrix, is_along_k)
        total += is_fetched * depth * side * table.tile_k * matrix.dtype.bytes / ctas
    return [int(size) for size in total]


def _is_copied_ahead(matrix: Matrix, is_along_k: bool) -> bool:
    if matrix.dtype.bytes >= MIN_ASYNC_COPY_BYTES:
        return True
    is_aligned = matrix.ld % _KNOWN_DIVISOR == matrix.contiguous_extent % _KNOWN_DIVISOR == 0
    return is_aligned and (is_along_k or matrix.dtype.bits == 16)


def launchable(
    groups: Sequence[Sequence[int]],
    needs: Sequence[int],
    limit: int,
    count: int | None,
    probe: Probe | None,
) -> list[int]:
    """Up to `count` that can launch, and never none: one of each group before a second of any.

    `needs` spares the compiling of what surely overflows. The compiler has the last word, which
    costs nothing for the configs that are kept, since Triton would compile them next.
    """

    def first(passes: Callable[[int], bool]) -> list[int]:
        return list(itertools.islice(_in_turns(groups, passes), count))

    everything = [index for group in groups for index in group]
    if probe is None:
        kept = first(lambda index: needs[index] <= limit)
        return kept or sorted(everything, key=needs.__getitem__)[:count]
    size = functools.cache(probe)
    kept = first(lambda index: needs[index] <= limit and size(index) is not None)
    # This kernel may pack its operands, or fetch fewer ahead than a plain loop does.
    if not kept or any((size(index) or 0) < needs[index] for index in kept):
        kept = first(lambda index: size(index) is not None)
    # Triton then does as it would have, and reports in its own words if nothing runs.
    return kept or everything


def with_spare(
    kept: list[int], groups: Sequence[Sequence[int]], needs: Sequence[int], limit: int
) -> list[int]:
    """For when no compiler can be asked: one of these would fit even if it took twice as much."""
    spare = next((i for i in itertools.chain(kept, *groups) if 2 * needs[i] <= limit), kept[0])
    return kept if spare in kept else [*kept, spare]


def _in_turns(groups: Sequence[Sequence[int]], passes: Callable[[int], bool]) -> Iterator[int]:
    waiting = collections.deque(filter(passes, group) for group in groups)
    while waiting:
        rest = waiting.popleft()
        if (index := next(rest, None)) is not None:
            yield index
            waiting.append(rest)
