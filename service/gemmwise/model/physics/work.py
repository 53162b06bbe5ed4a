"""Counts of what each config does on a problem, before any constant puts a price on them.

Like `runtime` and `features`, this runs fused: see `gemmwise.native` for what it may use.
"""

from typing import NamedTuple

import numpy as np

from gemmwise.backends.base import (
    LINE_BYTES,
    MIN_ASYNC_COPY_BYTES,
    WGMMA_ROWS,
    Footprint,
    register_limit,
)
from gemmwise.backends.table import Bools, Floats, Geometry, Tiling
from gemmwise.hardware.architectures import Instruction
from gemmwise.model.physics.cluster_costs import ClusterCosts, count_cluster_costs, usable_sms, walk
from gemmwise.model.physics.problem_terms import ProblemTerms

_SCHEDULERS_PER_SM = 4
_REGISTER_BYTES = 4
_TCGEN05_ROWS = 128
_WGMMA_ROWS_PER_WARP = 16
_INSTRUCTION_DEPTH_BYTES = 32


class Work(NamedTuple):
    """Each array has one entry a config. "The SM" is the busiest one, which sets the runtime."""

    # The schedule.
    sms: Floats | float
    """Those that its clusters can fill."""
    tiles_m: Floats
    """Of one matrix: the mean, for groups."""
    tiles_n: Floats
    wave_columns: Floats
    """Of the rectangle of tiles that run at once."""
    items: Floats
    resident: Floats
    """CTAs that share the SM."""
    scheduler_warps: Floats
    """Of one CTA, on each of the SM's schedulers."""
    sm_ctas: Floats
    sm_idle_ctas: Floats
    """A grid that is sized for the worst routing has CTAs that only find out that they are idle."""
    sm_steps: Floats
    rounds: Floats
    """Work items that run one after another in one CTA's place on the SM."""
    serial_steps: Floats
    steps_in_flight: Floats
    """K steps whose loads are under way while one is multiplied; 0 without a pipeline."""

    # One K step of one CTA.
    step_math_cycles: Floats
    step_instructions: Floats
    """That follow one another along k."""
    step_smem_reads: Floats
    conflicts: Floats
    """1 where FMA's threads read their columns with a stride."""
    step_smem_writes: Floats
    step_copies: Floats
    step_restaged: Floats
    step_dequantised: Floats
    """Weights, counted for each warp that needs them."""
    step_rescaled: Floats
    """Sums, counted for each block."""
    step_scales: Floats
    step_waits: Floats
    """For a product to finish."""
    step_spilled_bytes: Floats

    # All loads.
    steps: Floats
    requested_bytes: Floats
    unwanted_bytes: Floats
    """The rest of the cache lines that the requests touch."""
    band_reread_bytes: Floats
    """Read again by later waves of the same band of tile rows."""
    band_reuse_distance: Floats
    """The bytes that pass through L2 before such a second read."""
    sweep_reread_bytes: Floats
    """Read again by later bands."""
    sweep_reuse_distance: Floats

    # The epilogue of one work item, and the reduction.
    item_stored_bytes: Floats
    item_stores: Floats
    item_fused_operations: Floats
    partial_bytes: Floats
    reduced_splits: Floats
    """0 without a second kernel."""

    cluster: ClusterCosts | None = None
    """Of configs with a geometry."""


def count_work(s: ProblemTerms, c: Tiling, f: Footprint, g: Geometry | None = None) -> Work:
    whole, chunks = f.tiles - f.split_tiles, f.split_tiles * f.splits
    sms: Floats | float = s.sms
    order = c
    if g is not None:
        # Stream-K's splits are a quotient, which leaves this a hair off a whole number.
        chunks = np.floor(chunks + 0.5)
        sms, order = usable_sms(s.sms, f, g), walk(c, g)
    items = whole + chunks
    sm_ctas = np.ceil(f.ctas / sms)
    resident = np.minimum(np.maximum(f.ctas_per_sm, 1), sm_ctas)
    sm_whole, sm_chunks = np.ceil(whole / sms), np.ceil(chunks / sms)
    whole_rounds, chunk_rounds = np.ceil(sm_whole / resident), np.ceil(sm_chunks / resident)
    asynchronous = np.minimum(f.load_bytes_a, f.load_bytes_b) >= MIN_ASYNC_COPY_BYTES

    area, elements_a, elements_b = c.tile_m * c.tile_n, c.tile_m * c.tile_k, c.tile_n * c.tile_k
    step_a, step_b = elements_a * s.a_size, elements_b * s.b_size
    cycles_per_product = s.sms * s.clock_hz / s.products_per_s
    busy_schedulers = np.minimum(c.warps * resident / _SCHEDULERS_PER_SM, 1)
    wide = f.instruction >= Instruction.WGMMA.value
    threads = c.warps * s.warp_size
    spilled_registers = np.maximum(f.registers - register_limit(s, c.warps), 0)

    # Rows and columns past the edge of the problem are multiplied, but never fetched.
    tiles_m, tiles_n = np.ceil(s.m / c.tile_m), np.ceil(s.n / c.tile_n)
    matrices = s.products / (s.m * s.n * s.k)
    # Each group rounds up to whole tiles by itself, which only the backend's count shows.
    tiles_m = np.where(s.grouped_along_m, f.tiles / (tiles_n * matrices), tiles_m)
    tiles_n = np.where(s.grouped_along_n, f.tiles / (tiles_m * matrices), tiles_n)
    requested_a, requested_b = s.a_bytes * tiles_n, s.b_bytes * tiles_m
    along_k = np.minimum(c.tile_k, s.k)
    run_a = np.where(s.a_k_major, along_k, np.minimum(c.tile_m, s.m)) * s.a_size
    run_b = np.where(s.b_k_major, along_k, np.minimum(c.tile_n, s.n)) * s.b_size

    # Tiles are visited in bands of `swizzle` rows, so one wave covers a rectangle of them.
    tile_rows, tile_columns = as_the_kernel_sees(order, tiles_m, tiles_n)
    row_bytes, column_bytes = as_the_kernel_sees(order, s.a_bytes, s.b_bytes)
    wave, band_rows = resident * sms, np.minimum(order.swizzle, tile_rows)
    wave_columns = np.minimum(np.maximum(wave / band_rows, 1), tile_columns)
    wave_rows = np.minimum(wave / wave_columns, tile_rows)
    bands, band_waves = tile_rows / wave_rows, tile_columns / wave_columns
    band_bytes = row_bytes / (bands * matrices)
    # The output pushes the inputs out of L2 as well.
    swept_bytes = (column_bytes + s.d_bytes / bands) / matrices

    tile_elements = s.d_bytes / s.d_size / f.tiles
    partial_bytes = chunks * tile_elements * np.maximum(s.compute_size, _REGISTER_BYTES)
    direct_bytes = whole * tile_elements * s.d_size

    padded_rows = s.routed_rows + s.routed_experts * (c.tile_m - 1)
    launched = np.minimum(padded_rows / c.tile_m, s.routed_rows) * tiles_n

    is_weight_only = s.int4_weights + s.fp4_weights
    # In the engines' kernel, two weights share a byte's load only if one thread has both.
    readers = np.where(s.routed_rows > 0, 1.0 + (c.tile_n < threads), _weight_readers(c, f, wide))
    dequantised = is_weight_only * elements_b * readers
    # A wide instruction takes only its rows from registers.
    through_smem = wide * (1 - c.swap_operands)
    products = s.rescales_sums * np.maximum(c.tile_k * s.a_scales, 1)

    work = Work(
        sms=sms,
        tiles_m=tiles_m,
        tiles_n=tiles_n,
        wave_columns=wave_columns,
        items=items,
        resident=resident,
        scheduler_warps=np.maximum(c.warps / _SCHEDULERS_PER_SM, 1),
        sm_ctas=sm_ctas,
        sm_idle_ctas=np.maximum(launched - f.tiles, 0) / sms,
        sm_steps=sm_whole * f.k_steps + sm_chunks * f.chunk_steps,
        rounds=whole_rounds + chunk_rounds,
        serial_steps=whole_rounds * f.k_steps + chunk_rounds * f.chunk_steps,
        steps_in_flight=(c.stages - 1) * asynchronous,
        step_math_cycles=area * c.tile_k * f.passes * cycles_per_product / busy_schedulers,
        step_instructions=c.tile_k
        * f.passes
        * s.multiplied_size
        / (_INSTRUCTION_DEPTH_BYTES * f.slices),
        conflicts=as_the_kernel_sees(c, s.a_k_major, s.b_k_major)[1],
        step_smem_reads=_operand_reads(s, c, f, wide) * (c.tile_k * s.multiplied_size)
        - dequantised * (1 - through_smem) * (s.multiplied_size - s.b_size),
        step_smem_writes=step_a + step_b,
        step_copies=(step_a / f.load_bytes_a + step_b / f.load_bytes_b)
        * ((1 - f.tma_loads) / s.warp_size),
        step_restaged=elements_a * _restaged(s, s.a_size, s.a_k_major, wide)
        + elements_b
        * np.where(is_weight_only, through_smem, _restaged(s, s.b_size, s.b_k_major, wide)),
        step_dequantised=dequantised,
        step_rescaled=area * products,
        step_scales=elements_a * s.a_scales + elements_b * s.b_scales,
        step_waits=wide * (products * f.accumulators + is_weight_only * c.swap_operands),
        step_spilled_bytes=spilled_registers * threads * _REGISTER_BYTES,
        steps=f.tiles * f.k_steps,
        requested_bytes=requested_a + requested_b,
        unwanted_bytes=requested_a * _line_waste(run_a, s.a_alignment)
        + requested_b * _line_waste(run_b, s.b_alignment),
        band_reread_bytes=row_bytes * (band_waves - 1),
        band_reuse_distance=band_bytes + swept_bytes / band_waves,
        sweep_reread_bytes=column_bytes * (bands - 1),
        sweep_reuse_distance=band_bytes + swept_bytes,
        item_stored_bytes=(direct_bytes * (1 + s.reads_c) + partial_bytes) / items,
        item_stores=area * (1 - f.tma_store) * (s.d_size / s.warp_size) / f.store_bytes,
        item_fused_operations=area * s.fused_operations,
        partial_bytes=partial_bytes,
        reduced_splits=np.where(chunks > 0, f.splits, 0.0),
    )
    return work if g is None else _with_geometry(s, c, f, g, work)


def _with_geometry(s: ProblemTerms, c: Tiling, f: Footprint, g: Geometry, w: Work) -> Work:
    """Exact counts, in the place of guesses at what a compiler chooses."""
    cluster = count_cluster_costs(s, c, f, g, w.tiles_m, w.tiles_n)
    # Each CTA of a pair holds half of B, and reads it for both.
    held_n = c.tile_n / cluster.pair
    is_tcgen05 = f.instruction == Instruction.TCGEN05.value
    # A wide instruction reads its operands afresh; a warp keeps them in registers for its tile.
    is_wide = f.instruction >= Instruction.WGMMA.value
    rows = np.where(is_wide, g.instr_m / cluster.pair, g.warp_m)
    columns = np.where(is_wide, g.instr_n, g.warp_n)
    reads = c.tile_m * c.tile_n * (1 / (rows * cluster.pair) + 1 / columns)
    reads = reads * np.where(f.instruction == Instruction.FMA.value, np.sqrt(s.warp_size), 1)
    depth_bytes = np.where(
        f.instruction == Instruction.FMA.value,
        _INSTRUCTION_DEPTH_BYTES,
        g.instr_k * s.multiplied_size,
    )
    # A short or shallow instruction takes as long as a whole one.
    waste = np.where(is_tcgen05 & (g.instr_m < _TCGEN05_ROWS), 2, 1)
    waste = waste * np.maximum(_INSTRUCTION_DEPTH_BYTES / depth_bytes, 1)
    requested = s.a_bytes * w.tiles_n + s.b_bytes * cluster.b_loads
    saved_bytes = w.partial_bytes * (1 - cluster.partial_share)
    return w._replace(
        steps_in_flight=np.minimum(w.steps_in_flight, w.serial_steps),
        step_math_cycles=w.step_math_cycles * waste,
        step_instructions=g.warp_k * s.multiplied_size / depth_bytes,
        step_smem_reads=reads * (c.tile_k * s.multiplied_size),
        step_smem_writes=c.tile_k * (c.tile_m * s.a_size + held_n * s.b_size),
        requested_bytes=requested,
        unwanted_bytes=w.unwanted_bytes * (requested / w.requested_bytes),
        item_stored_bytes=w.item_stored_bytes - saved_bytes / w.items,
        partial_bytes=w.partial_bytes - saved_bytes,
        reduced_splits=np.where(cluster.handoffs > 0, 0.0, w.reduced_splits),
        cluster=cluster,
    )


def count_waves(f: Footprint, sms: int, g: Geometry | None) -> float:
    """Of one config: its work items over the CTAs that the GPU holds at once."""
    usable = sms if g is None else float(usable_sms(sms, f, g))
    items = round(float(f.tiles + f.split_tiles * (f.splits - 1)))
    return items / (usable * max(int(f.ctas_per_sm), 1))


def as_the_kernel_sees(
    c: Tiling, of_a: Floats | float, of_b: Floats | float
) -> tuple[Floats, Floats]:
    """What belongs to the tile's rows, and what to its columns."""
    return np.where(c.swap_operands, of_b, of_a), np.where(c.swap_operands, of_a, of_b)


def _line_waste(run_bytes: Floats, alignment: float) -> Floats:
    """Unwanted bytes for each wanted one, in the cache lines that a tile's lines touch."""
    waste: Floats = (LINE_BYTES - np.minimum(run_bytes, alignment)) / run_bytes
    return waste


def _operand_reads(s: ProblemTerms, c: Tiling, f: Footprint, wide: Bools) -> Floats:
    """Elements read from shared memory for each unit of K."""
    rows, columns = f.mma_rows, f.mma_columns
    # Each block of 64 rows reads all columns; warps beyond those the rows need divide the columns.
    column_parts = np.maximum(c.warps * _WGMMA_ROWS_PER_WARP / rows, 1) * f.accumulators
    by_warpgroup = rows * (column_parts + columns / WGMMA_ROWS)
    by_block = rows * (f.accumulators + columns / np.minimum(rows, _TCGEN05_ROWS))
    by_warpgroup = np.where(f.instruction == Instruction.TCGEN05.value, by_block, by_warpgroup)
    # Otherwise each warp, or for FMA each thread, reads the two sides of its own square part.
    readers = c.warps / f.slices * np.where(f.instruction == Instruction.FMA.value, s.warp_size, 1)
    return np.where(wide, by_warpgroup, 2 * np.sqrt(rows * columns * readers))


def _weight_readers(c: Tiling, f: Footprint, wide: Bools) -> Floats:
    """How many warps dequantise each weight: those side by side along m."""
    by_warpgroup = np.where(c.swap_operands, c.warps * _WGMMA_ROWS_PER_WARP / c.tile_n, 1)
    by_warp = np.sqrt(c.warps / f.slices * c.tile_m / c.tile_n)
    readers: Floats = np.maximum(np.where(wide, by_warpgroup, by_warp), 1)
    return readers


def _restaged(s: ProblemTerms, size: float, k_major: float, wide: Bools) -> Bools:
    """Whether an operand takes a detour through registers, to be widened or transposed."""
    # Tensor cores transpose only 16-bit elements by themselves.
    needs_transposing = (k_major == 0) & ((size < 2) | ((size > 2) & wide))
    restaged: Bools = (size != s.multiplied_size) | needs_transposing
    return restaged
