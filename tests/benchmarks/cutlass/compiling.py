"""Whether the favourite kernels compile, and take the shared memory that their backend states."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.table import Table

from gemmwise.backends.base import Backend
from gemmwise.backends.table import ConfigTable
from gemmwise.hardware.gpus import Gpu
from gemmwise_kernels.cutlass.building import LibraryPool
from gemmwise_kernels.cutlass.source import load_entry
from gemmwise_kernels.cutlass.specs import call_of
from tests.benchmarks.cutlass.favourites import Favourite
from tests.benchmarks.support.reporting import new_table

_ADDRESSES = (256, 512, 768, 1024)
"""Aligned, and never read."""


class Outcome(NamedTuple):
    favourite: Favourite
    stated_smem: int
    real_smem: int | None
    fault: str | None


def compile_all(
    chosen: Sequence[Favourite], gpu: Gpu, backend: Backend, pool: LibraryPool
) -> Iterator[Outcome]:
    """Each library is also loaded, and asked whether it can run its problem."""

    pool.order(each.kernel for each in chosen)
    for each in chosen:
        table = ConfigTable.of(backend.kernels, [each.config])
        stated = int(backend.footprint(each.problem, gpu, table).smem_bytes[0])
        if isinstance(library := pool.library(each.kernel), str):
            yield Outcome(each, stated, None, library)
            continue
        entry, fault = load_entry(library, each.kernel.symbol), None
        if refusal := entry.refusal(call_of(each.problem, gpu, backend, each.config, _ADDRESSES)):
            fault = f"CUTLASS refuses {each.problem}: {refusal.decode()}"
        elif entry.shared_bytes > stated:
            fault = "takes more shared memory than is stated"
        yield Outcome(each, stated, entry.shared_bytes, fault)


def render(outcomes: Sequence[Outcome]) -> Table:
    table = new_table(
        "Kernel", "tile", "warp", "stages", "cluster", "split", "first picks", "stated B", "real B"
    )
    for (_, c, _, first_picks), stated, real, _ in outcomes:
        table.add_row(
            c.kernel, f"{c.tile_m}x{c.tile_n}x{c.tile_k}", f"{c.warp_m}x{c.warp_n}x{c.warp_k}",
            str(c.stages), f"{c.cluster_m}x{c.cluster_n}", c.split_k_kind, str(first_picks),
            f"{stated:,}", "-" if real is None else f"{real:,}",
        )  # fmt: skip
    return table


def summary(outcomes: Sequence[Outcome]) -> str:
    gaps = [each.stated_smem - each.real_smem for each in outcomes if each.real_smem is not None]
    sound = sum(not each.fault for each in outcomes)
    text = f"{len(gaps)} of {len(outcomes)} distinct kernels compile, and {sound} have no fault"
    if gaps:
        text += f"; stated less real shared memory is {min(gaps):,} to {max(gaps):,} bytes"
    return text
