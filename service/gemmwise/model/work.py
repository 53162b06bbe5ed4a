"""Counts of what each config does on a problem, before any constant puts a price on them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gemmwise.backends.base import Footprint, Instruction
from gemmwise.backends.table import Bools, ConfigTable, Floats, Ints
from gemmwise.gpus import Gpu
from gemmwise.model.roofline import epilogue_bytes, operand_bytes
from gemmwise.problem import Matrix, Problem

Shared = Floats | float
"""One number for all configs of a problem; an array once problems are stacked."""

WARP_THREADS = 32
LINE_BYTES = 128
_SCHEDULERS_PER_SM = 4
_REGISTERS_PER_SM = 65536
_MAX_REGISTERS_PER_THREAD = 255
_REGISTER_BYTES = 4
_WGMMA_ROWS = 64
_WGMMA_ROWS_PER_WARP = 16
_MIN_ASYNC_COPY_BYTES = 4
_WIDE_INSTRUCTION_GENERATIONS = (9, 10)
_FIRST_ARCH_WITH_DEPENDENT_LAUNCH = 90


class Work(NamedTuple):
    """Each array has one entry a config. "The SM" is the busiest one, which sets the runtime."""

    # The GPU and the problem.
    sms: Shared
    clock_hz: Shared
    dram_bytes_per_s: Shared
    l2_bytes: Shared
    mma_sync_superseded: Shared
    dependent_launch: Shared
    slow_accumulation: Shared
    warm: Shared
    input_bytes: Shared
    epilogue_bytes: Shared
    output_bytes: Shared

    # The schedule.
    instruction: Ints
    tma_loads: Bools
    tma_store: Bools
    persistent: Bools
    tiles_m: Floats
    """Of one matrix: the mean, for groups."""
    tiles_n: Floats
    items: Floats
    resident: Floats
    """CTAs that share the SM."""
    sm_ctas: Floats
    sm_items: Floats
    sm_steps: Floats
    rounds: Floats
    """Work items that run one after another in one CTA's place on the SM."""
    serial_steps: Floats
    steps_in_flight: Floats
    """K steps whose loads are under way while one is multiplied; 0 without a pipeline."""

    # One K step of one CTA.
    step_math_cycles: Floats
    step_smem_reads: Floats
    step_smem_writes: Floats
    step_copies: Floats
    step_restaged: Floats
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
    """0 without a reduction."""

    @classmethod
    def stacked(cls, parts: Sequence["Work"]) -> "Work":
        """The configs of many problems as one, for fitting."""
        columns = zip(*(np.broadcast_arrays(*part) for part in parts), strict=True)
        return cls(*(np.concatenate(column) for column in columns))


def count_work(
    problem: Problem, gpu: Gpu, table: ConfigTable, footprint: Footprint, cache: str
) -> Work:
    f, types = footprint, problem.types
    tile_m, tile_n, tile_k, warps, splits, swizzle, ctas_per_sm, rows, columns = np.array(
        [
            table.tile_m, table.tile_n, table.tile_k, table.warps, f.splits, table.swizzle,
            f.ctas_per_sm, f.mma_rows, f.mma_columns,
        ],
        dtype=np.float64,
    )  # fmt: skip
    swapped, area = table.swap_operands, tile_m * tile_n
    clock_hz = gpu.clock_mhz * 1e6

    whole, chunks = f.tiles - f.split_tiles, f.split_tiles * splits
    items = whole + chunks
    sm_ctas = np.ceil(f.ctas / gpu.sms)
    resident = np.minimum(np.maximum(ctas_per_sm, 1), sm_ctas)
    sm_whole, sm_chunks = np.ceil(whole / gpu.sms), np.ceil(chunks / gpu.sms)
    whole_rounds, chunk_rounds = np.ceil(sm_whole / resident), np.ceil(sm_chunks / resident)
    asynchronous = np.minimum(f.load_bytes_a, f.load_bytes_b) >= _MIN_ASYNC_COPY_BYTES

    elements_a, elements_b = tile_m * tile_k, tile_n * tile_k
    step_a, step_b = elements_a * types.a.bytes, elements_b * types.b.bytes
    flops_per_product = problem.flops / (problem.batch * problem.m * problem.n * problem.k)
    sm_flops_per_cycle = gpu.peak_flops(types) / (gpu.sms * clock_hz)
    busy_schedulers = np.minimum(warps * resident / _SCHEDULERS_PER_SM, 1)
    wide = f.instruction >= Instruction.WGMMA.value
    threads = warps * WARP_THREADS
    register_limit = np.minimum(_REGISTERS_PER_SM / threads, _MAX_REGISTERS_PER_THREAD)

    # Rows and columns past the edge of the problem are multiplied, but never fetched.
    m, n = mean_extent(problem, "m"), mean_extent(problem, "n")
    tiles_m, tiles_n = np.ceil(m / tile_m), np.ceil(n / tile_n)
    products = problem.batch * problem.m * problem.n * problem.k
    matrices = products / (m * n * mean_extent(problem, "k"))
    # Each group rounds up to whole tiles by itself, which only the backend's count shows.
    if problem.group_axis == "m":
        tiles_m = f.tiles / (tiles_n * matrices)
    elif problem.group_axis == "n":
        tiles_n = f.tiles / (tiles_m * matrices)
    bytes_a, bytes_b = operand_bytes(problem, "a"), operand_bytes(problem, "b")
    requested_a, requested_b = bytes_a * tiles_n, bytes_b * tiles_m
    unwanted = requested_a * _line_waste(problem.a, tile_m, tile_k)
    unwanted += requested_b * _line_waste(problem.b, tile_k, tile_n)

    # Tiles are visited in bands of `swizzle` rows, so one wave covers a rectangle of them.
    tile_rows, tile_columns = _exchanged(swapped, tiles_m, tiles_n)
    row_bytes, column_bytes = _exchanged(swapped, bytes_a, bytes_b)
    wave = resident * gpu.sms
    wave_columns = np.minimum(np.maximum(wave / np.minimum(swizzle, tile_rows), 1), tile_columns)
    wave_rows = np.minimum(wave / wave_columns, tile_rows)
    bands, band_waves = tile_rows / wave_rows, tile_columns / wave_columns
    band_bytes, swept_bytes = row_bytes / (bands * matrices), column_bytes / matrices

    output_bytes = operand_bytes(problem, "d")
    tile_elements = output_bytes / types.d.bytes / f.tiles
    partial_bytes = chunks * tile_elements * max(types.compute.bytes, _REGISTER_BYTES)
    direct_bytes = whole * tile_elements * types.d.bytes
    fused = problem.bias + problem.beta + bool(problem.scaling) + bool(problem.activation)

    return Work(
        sms=gpu.sms,
        clock_hz=clock_hz,
        dram_bytes_per_s=gpu.bandwidth_gbs * 1e9,
        l2_bytes=gpu.l2_mib * 2**20,
        mma_sync_superseded=gpu.arch // 10 in _WIDE_INSTRUCTION_GENERATIONS
        and types.multiplied.bits < 64,
        dependent_launch=gpu.arch >= _FIRST_ARCH_WITH_DEPENDENT_LAUNCH,
        slow_accumulation=not problem.fast_accum,
        warm=cache == "warm",
        input_bytes=bytes_a + bytes_b,
        epilogue_bytes=epilogue_bytes(problem),
        output_bytes=output_bytes,
        instruction=f.instruction,
        tma_loads=f.tma_loads,
        tma_store=f.tma_store,
        persistent=f.persistent,
        tiles_m=tiles_m,
        tiles_n=tiles_n,
        items=items,
        resident=resident,
        sm_ctas=sm_ctas,
        sm_items=sm_whole + sm_chunks,
        sm_steps=sm_whole * f.k_steps + sm_chunks * f.chunk_steps,
        rounds=whole_rounds + chunk_rounds,
        serial_steps=whole_rounds * f.k_steps + chunk_rounds * f.chunk_steps,
        steps_in_flight=(table.stages - 1.0) * asynchronous,
        step_math_cycles=area * tile_k * (flops_per_product / sm_flops_per_cycle) / busy_schedulers,
        step_smem_reads=_operand_reads(wide, rows, columns, warps, f.accumulators)
        * (tile_k * types.multiplied.bytes),
        step_smem_writes=step_a + step_b,
        step_copies=(step_a / f.load_bytes_a + step_b / f.load_bytes_b)
        * (~f.tma_loads / WARP_THREADS),
        step_restaged=elements_a * _restaged(problem, problem.a, wide)
        + elements_b * _restaged(problem, problem.b.transposed(), wide),
        step_spilled_bytes=np.maximum(f.registers - register_limit, 0) * threads * _REGISTER_BYTES,
        steps=f.tiles * f.k_steps,
        requested_bytes=requested_a + requested_b,
        unwanted_bytes=unwanted,
        band_reread_bytes=row_bytes * (band_waves - 1),
        band_reuse_distance=band_bytes + swept_bytes / band_waves,
        sweep_reread_bytes=column_bytes * (bands - 1),
        sweep_reuse_distance=band_bytes + swept_bytes,
        item_stored_bytes=(direct_bytes * (1 + problem.beta) + partial_bytes) / items,
        item_stores=area * ~f.tma_store * (types.d.bytes / WARP_THREADS) / f.store_bytes,
        item_fused_operations=area * fused,
        partial_bytes=partial_bytes,
        reduced_splits=splits * (chunks > 0),
    )


def mean_extent(problem: Problem, axis: str) -> float:
    """The size of one matrix along an axis: the mean of the groups that are not empty."""
    size: int = getattr(problem, axis)
    if problem.groups and problem.group_axis == axis:
        return size / (len(problem.groups) - problem.groups.count(0))
    return size


def _exchanged(swapped: Bools, first: Shared, second: Shared) -> tuple[Floats, Floats]:
    return np.where(swapped, second, first), np.where(swapped, first, second)


def _line_waste(matrix: Matrix, tile_rows: Floats, tile_columns: Floats) -> Floats:
    """Unwanted bytes for each wanted one, in the cache lines that a tile's lines touch."""
    extent = tile_columns if matrix.row_major else tile_rows
    run = np.minimum(extent, matrix.contiguous_extent) * matrix.dtype.bytes
    waste: Floats = (LINE_BYTES - np.minimum(run, matrix.pitch_alignment)) / run
    return waste


def _operand_reads(
    wide: Bools, rows: Floats, columns: Floats, warps: Floats, accumulators: Ints
) -> Floats:
    """Elements read from shared memory for each unit of K."""
    # Each block of 64 rows reads all columns; warps beyond those the rows need divide the columns.
    column_parts = np.maximum(warps * _WGMMA_ROWS_PER_WARP / rows, 1) * accumulators
    by_warpgroup = rows * (column_parts + columns / _WGMMA_ROWS)
    # Otherwise each warp reads the two sides of its own, nearly square, part of the tile.
    return np.where(wide, by_warpgroup, 2 * np.sqrt(rows * columns * warps))


def _restaged(problem: Problem, operand: Matrix, wide: Bools) -> Bools | bool:
    """Whether an operand, given with K along its columns, takes a detour through registers."""
    multiplied = problem.types.multiplied
    if operand.dtype.bits != multiplied.bits:
        return True
    # Tensor cores transpose only 16-bit elements by themselves.
    if operand.row_major or multiplied.bits == 16:
        return False
    return True if multiplied.bits <= 8 else wide
