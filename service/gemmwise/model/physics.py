"""Prices the counted work: a runtime, and the named terms that make it up."""

from typing import NamedTuple

import numpy as np

from gemmwise.backends.table import Floats
from gemmwise.model.constants import Constants
from gemmwise.model.work import Shared, Work

PHYSICS_VERSION = 1
"""Raise this when a term or a feature changes its meaning: older corrections no longer fit."""


class Breakdown(NamedTuple):
    """Seconds or bytes, one entry a config."""

    runtime_s: Floats

    # Limits on the main loop. They overlap, so the largest counts most.
    math_s: Floats
    smem_s: Floats
    feed_s: Floats
    latency_s: Floats
    l2_s: Floats
    dram_s: Floats

    # What comes on top.
    spill_s: Floats
    fill_s: Floats
    epilogue_s: Floats
    reduction_s: Floats
    launch_s: Floats

    dram_read_bytes: Floats
    l2_read_bytes: Floats


def price(work: Work, c: Constants) -> Breakdown:
    w, cycle_s = work, 1 / work.clock_hz

    capacity = c.l2_usable_share * w.l2_bytes
    touched = w.input_bytes + w.epilogue_bytes + w.output_bytes
    first_reads_missed = 1 - w.warm * (1 - _evicted(touched, capacity))
    operand_misses = (
        w.input_bytes * first_reads_missed
        + w.band_reread_bytes * _evicted(w.band_reuse_distance, capacity)
        + w.sweep_reread_bytes * _evicted(w.sweep_reuse_distance, capacity)
    )
    dram_reads = operand_misses + w.epilogue_bytes * first_reads_missed
    # Output that fits in L2 is written back after the kernel has ended.
    written = w.output_bytes + w.partial_bytes
    dram_writes = written * _evicted(written + w.input_bytes, capacity)
    dram_s = (dram_reads + c.dram_write_cost * dram_writes) / (
        c.dram_efficiency * w.dram_bytes_per_s
    )
    fetched = w.requested_bytes + c.partial_line_cost * w.unwanted_bytes
    l2_s = (fetched + written) * (cycle_s / (c.l2_bytes_per_sm_cycle * w.sms))

    step_math = w.step_math_cycles / _math_efficiency(w, c)
    step_math += c.restage_cycles_per_element * w.step_restaged
    step_smem = (w.step_smem_reads + w.step_smem_writes) / c.smem_bytes_per_cycle
    step_copy = c.copy_cycles * w.step_copies
    step_feed = fetched / (w.steps * c.feed_bytes_per_cycle)

    # One CTA alone cannot hide its own barriers, nor more latency than its pipeline is deep.
    latency = c.load_latency_cycles + c.dram_latency_cycles * np.sqrt(
        operand_misses / w.requested_bytes
    )
    step_alone = step_math + step_copy + np.where(w.tma_loads, c.tma_step_cycles, c.step_cycles)
    step_wait = (latency + step_feed) / np.maximum(w.steps_in_flight, 1)
    step_chain = np.where(
        w.steps_in_flight > 0, _overlapped(step_alone, step_wait), step_alone + step_wait
    )

    sm_steps_s, rounds_s = w.sm_steps * cycle_s, w.rounds * cycle_s
    math_s, smem_s = step_math * sm_steps_s, (step_smem + step_copy) * sm_steps_s
    feed_s, latency_s = step_feed * sm_steps_s, step_chain * w.serial_steps * cycle_s
    spill_s = c.spill_cycles_per_byte * w.step_spilled_bytes * sm_steps_s

    refill = np.where(w.persistent, c.persistent_fill_cycles, c.fill_cycles)
    # The first step's operands queue with all else that the SM's pipelines ask for at the start.
    first_loads = step_feed * (1 + w.steps_in_flight * w.resident)
    fill_s = (latency + first_loads + refill * (w.rounds - 1) / w.resident) * cycle_s
    store_rate = np.where(w.tma_store, c.tma_store_bytes_per_cycle, c.store_bytes_per_cycle)
    epilogue_s = rounds_s * (
        w.item_stored_bytes / store_rate
        + c.store_cycles * w.item_stores
        + c.epilogue_cycles_per_element * w.item_fused_operations
    )
    second_launch_s = np.where(
        w.dependent_launch, c.overlapped_reduction_launch_s, c.reduction_launch_s
    )
    reduction_s = (w.reduced_splits > 0) * second_launch_s + cycle_s * (
        c.reduction_cycles_per_split * w.reduced_splits
        + w.partial_bytes / (c.reduction_bytes_per_sm_cycle * w.sms)
    )
    launch_s = (
        c.launch_s + c.tma_setup_s * w.tma_loads + (c.cta_launch_cycles * cycle_s) * w.sm_ctas
    )

    # Memory stays busy during every epilogue but the last, since the SMs are not in step.
    last_epilogue_s = epilogue_s / w.rounds
    sm_s = _pipelined(math_s, smem_s, feed_s, latency_s) + spill_s + (epilogue_s - last_epilogue_s)
    runtime_s = _overlapped(sm_s, l2_s, dram_s) + last_epilogue_s + fill_s + reduction_s + launch_s
    return Breakdown(
        runtime_s=runtime_s,
        math_s=math_s,
        smem_s=smem_s,
        feed_s=feed_s,
        latency_s=latency_s,
        l2_s=l2_s,
        dram_s=dram_s,
        spill_s=spill_s,
        fill_s=fill_s,
        epilogue_s=epilogue_s,
        reduction_s=reduction_s,
        launch_s=launch_s,
        dram_read_bytes=dram_reads,
        l2_read_bytes=w.requested_bytes + w.epilogue_bytes + w.partial_bytes,
    )


def _math_efficiency(work: Work, c: Constants) -> Floats:
    mma_sync = np.where(
        work.mma_sync_superseded, c.superseded_mma_sync_efficiency, c.mma_sync_efficiency
    )
    by_instruction = np.array([c.fma_efficiency, 0, c.wgmma_efficiency, c.tcgen05_efficiency])
    efficiency: Floats = by_instruction[work.instruction]
    efficiency = np.where(efficiency > 0, efficiency, mma_sync)
    efficiency /= 1 + c.slow_accumulation_cost * work.slow_accumulation
    return efficiency


def _evicted(reuse_distance: Shared, capacity: Shared) -> Floats:
    """The share of data that has left the cache by its next use: a smooth step at capacity."""
    pressure = np.square(np.square(reuse_distance / capacity))
    share: Floats = pressure / (1 + pressure)
    return share


def _pipelined(*stages: Floats) -> Floats:
    """The time of activities that overlap almost perfectly: their 8-norm."""
    combined: Floats = np.sqrt(_overlapped(*map(np.square, stages)))
    return combined


def _overlapped(first: Floats, *others: Floats) -> Floats:
    """The time of activities that overlap imperfectly: their 4-norm, a little over the largest."""
    total = np.square(np.square(first))
    for other in others:
        total += np.square(np.square(other))
    combined: Floats = np.sqrt(np.sqrt(total))
    return combined
