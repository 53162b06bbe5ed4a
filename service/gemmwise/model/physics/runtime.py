"""Prices the counted work: a runtime, and the named terms that make it up."""

import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gemmwise.backends.base import Footprint
from gemmwise.backends.table import Floats, Geometry, Tiling, chosen
from gemmwise.hardware.architectures import Instruction
from gemmwise.model.physics.constants import Constants
from gemmwise.model.physics.problem_terms import ProblemTerms
from gemmwise.model.physics.work import Work, count_work
from gemmwise.native import Fused

PHYSICS_VERSION = 1
"""Raise this when a term or a feature changes its meaning: older corrections no longer fit."""


class Breakdown(NamedTuple):
    """Seconds or bytes, one entry a config."""

    runtime_s: Floats

    # Limits on the main loop. They overlap, so the largest counts most.
    math_s: Floats
    scaling_s: Floats
    """Dequantising weights, or applying block scales."""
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
    delivered_bytes: Floats
    """From L2 to the SMs."""


def price(c: Constants, s: ProblemTerms, f: Footprint, w: Work) -> Breakdown:
    cycle_s, input_bytes = 1 / s.clock_hz, s.input_bytes

    capacity = c.l2_usable_share * s.l2_bytes
    touched = input_bytes + s.epilogue_bytes + s.d_bytes
    first_reads_missed = 1 - s.warm * (1 - evicted(touched, capacity))
    operand_misses = (
        input_bytes * first_reads_missed
        + w.band_reread_bytes * evicted(w.band_reuse_distance, capacity)
        + w.sweep_reread_bytes * evicted(w.sweep_reuse_distance, capacity)
        # The experts that gather a row are spread over the whole launch.
        + s.a_bytes * (1 - 1 / s.a_reuse) * evicted(touched / s.a_reuse, capacity)
    )
    dram_reads = operand_misses + s.epilogue_bytes * first_reads_missed
    # Output that fits in L2 is written back after the kernel has ended.
    written = s.d_bytes + w.partial_bytes
    dram_writes = written * evicted(written + input_bytes, capacity)
    dram_s = (dram_reads + c.dram_write_cost * dram_writes) / (
        c.dram_efficiency * s.dram_bytes_per_s
    )
    fetched = w.requested_bytes + c.partial_line_cost * w.unwanted_bytes
    multicast = fetched if w.cluster is None else fetched * w.cluster.l2_share
    l2_s = (multicast + written) * (cycle_s / (c.l2_bytes_per_sm_cycle * s.l2_width * s.sms))

    wide, fma = f.instruction >= Instruction.WGMMA.value, f.instruction == Instruction.FMA.value
    read_cost = np.where(fma, c.fma_read_share * (1 + c.fma_conflict_cost * w.conflicts), 1)
    step_reads = w.step_smem_reads * read_cost / c.smem_bytes_per_cycle
    register_reads = np.where(wide, 0, step_reads)
    step_scaling = (
        (c.int4_cycles_per_weight * s.int4_weights + c.fp4_cycles_per_weight * s.fp4_weights)
        * w.step_dequantised
        + c.rescale_cycles_per_sum * w.step_rescaled
        + c.cycles_per_scale * w.step_scales
    )
    step_math = (
        w.step_math_cycles / _math_efficiency(c, s, f)
        + c.restage_cycles_per_element * w.step_restaged
        + c.read_issue_share * register_reads
        + c.scaling_issue_share * step_scaling
    )
    step_smem = step_reads + w.step_smem_writes / c.smem_bytes_per_cycle
    step_copy = c.copy_cycles * w.step_copies
    step_feed = fetched / (w.steps * c.feed_bytes_per_cycle)

    # One CTA alone cannot hide its own barriers, nor more latency than its pipeline is deep.
    latency = c.load_latency_cycles + c.dram_latency_cycles * np.sqrt(
        operand_misses / w.requested_bytes
    )
    chain = w.step_instructions * np.where(wide, c.wide_chain_cycles, c.mma_sync_chain_cycles)
    barriers = np.where(f.tma_loads, c.tma_step_cycles, c.step_cycles)
    step_busy, exposed_reads = overlapped(step_math, chain), c.exposed_read_share * register_reads
    exposed_scaling = (
        1 - c.scaling_issue_share
    ) * step_scaling + c.product_wait_cycles * w.step_waits
    if w.cluster is None:
        # Warps that share a scheduler take turns, much as those of separate CTAs do.
        has_peak = (s.mma_sync_superseded == 0) & (s.multiplied_size < 8)
        take_turns = has_peak & (f.instruction == Instruction.MMA_SYNC.value)
        hidden = np.where(take_turns, (1 - c.lockstep_share) * (1 - 1 / w.scheduler_warps), 0)
        step_alone = step_busy + exposed_reads + step_copy + barriers + exposed_scaling
        step_alone = step_alone - hidden * (step_alone - barriers)
    else:
        waits = c.interleaved_share * (exposed_reads + step_copy + exposed_scaling) + np.where(
            f.tma_loads, c.specialized_step_share * barriers, barriers
        )
        step_alone = step_busy + waits + c.cluster_step_cycles * w.cluster.peers
    step_wait = (latency + step_feed) / np.maximum(w.steps_in_flight, 1)
    step_chain = np.where(
        w.steps_in_flight > 0,
        overlapped(step_alone, step_wait),
        step_alone + c.unpipelined_latency_share * step_wait,
    )

    sm_steps_s, rounds_s = w.sm_steps * cycle_s, w.rounds * cycle_s
    math_s, smem_s = step_math * sm_steps_s, (step_smem + step_copy) * sm_steps_s
    feed_s, latency_s = step_feed * sm_steps_s, step_chain * w.serial_steps * cycle_s
    scaling_s = step_scaling * sm_steps_s
    spill_s = c.spill_cycles_per_byte * w.step_spilled_bytes * sm_steps_s

    refill = np.where(f.persistent, c.persistent_fill_cycles, c.fill_cycles)
    # The first step's operands queue with all else that the SM's pipelines ask for at the start.
    first_loads = step_feed * (1 + w.steps_in_flight * w.resident)
    # A routed CTA first reads how many rows there are, and then which are its own.
    lookup = (s.routed_rows > 0) * c.load_latency_cycles
    refill = refill + 2 * lookup
    fill_s = (latency + 2 * lookup + first_loads + refill * (w.rounds - 1) / w.resident) * cycle_s
    store_rate = np.where(f.tma_store, c.tma_store_bytes_per_cycle, c.store_bytes_per_cycle)
    epilogue_s = rounds_s * (
        w.item_stored_bytes / store_rate
        + c.store_cycles * w.item_stores
        + c.epilogue_cycles_per_element * w.item_fused_operations
    )
    second_launch_s = np.where(
        s.dependent_launch, c.overlapped_reduction_launch_s, c.reduction_launch_s
    )
    reduction_s = (w.reduced_splits > 0) * second_launch_s + cycle_s * (
        c.reduction_cycles_per_split * w.reduced_splits
        + w.partial_bytes / (c.reduction_bytes_per_sm_cycle * s.sms)
    )
    launch_s = (
        c.launch_s + c.tma_setup_s * f.tma_loads + (c.cta_launch_cycles * cycle_s) * w.sm_ctas
    ) + w.sm_idle_ctas * cycle_s * (c.cta_launch_cycles + lookup / np.maximum(f.ctas_per_sm, 1))

    if (cluster := w.cluster) is not None:
        epilogue_s = epilogue_s + rounds_s * cluster.item_sliced_bytes / c.smem_bytes_per_cycle
        # Each CTA in turn waits for the lock, reads the sum so far and writes it back.
        handoff = c.handoff_cycles + 2 * cluster.handoff_bytes / c.feed_bytes_per_cycle
        reduction_s = reduction_s + cycle_s * cluster.handoffs * handoff
        launch_s = (
            launch_s + c.cluster_launch_s * (cluster.peers > 0) + c.lock_reset_s * cluster.resets
        )

    # Memory stays busy during every epilogue but the last, since the SMs are not in step.
    last_epilogue_s = epilogue_s / w.rounds
    loop_s = pipelined(math_s, smem_s, feed_s, latency_s, scaling_s) + spill_s
    earlier_epilogues_s = epilogue_s - last_epilogue_s
    sm_s = loop_s + earlier_epilogues_s
    if cluster is not None:
        # A lone CTA's chain is mostly its arithmetic, which a hand-scheduled loop pays for once.
        by_warps_s = pipelined(np.maximum(math_s, latency_s), smem_s, feed_s, scaling_s) + spill_s
        loop_s = np.where(wide, loop_s, by_warps_s)
        slowed_loop_s = loop_s + c.overlapped_epilogue_share * earlier_epilogues_s
        overlapped_s = pipelined(slowed_loop_s, earlier_epilogues_s)
        sm_s = np.where(cluster.overlaps, overlapped_s, loop_s + earlier_epilogues_s)
    runtime_s = overlapped(sm_s, l2_s, dram_s) + last_epilogue_s + fill_s + reduction_s + launch_s
    return Breakdown(
        runtime_s=runtime_s,
        math_s=math_s,
        scaling_s=scaling_s,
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
        delivered_bytes=w.requested_bytes + s.epilogue_bytes + w.partial_bytes,
    )


def runtime_s(
    c: Constants, s: ProblemTerms, tiling: Tiling, f: Footprint, g: Geometry | None = None
) -> list[Floats]:
    return [price(c, s, f, count_work(s, tiling, f, g)).runtime_s]


def fused_forms(
    function: Callable[..., Sequence[Any]], shared: Sequence[Any], columns: Sequence[Any] = ()
) -> dict[bool, Fused]:
    """By whether candidates have a geometry, so that those without one do not pay for it."""
    columns = [*columns, Tiling, Footprint]
    return {
        False: Fused(function, shared, columns),
        True: Fused(function, shared, [*columns, Geometry]),
    }


KernelFactors = collections.namedtuple("KernelFactors", "a b c d e f g h i j k l")
"""On the time of each of a backend's kernels, in their order."""


def factor_of(factors: KernelFactors, tiling: Tiling) -> Floats:
    factor: Floats = chosen(tiling.kernel - 1, factors[1:], factors[0])
    return factor


def _scaled_s(factors: KernelFactors, *groups: Any) -> list[Floats]:
    return [runtime_s(*groups)[0] * factor_of(factors, groups[2])]


runtimes = fused_forms(_scaled_s, [KernelFactors, Constants, ProblemTerms])


def _math_efficiency(c: Constants, s: ProblemTerms, f: Footprint) -> Floats:
    efficiency = np.where(
        s.mma_sync_superseded, c.superseded_mma_sync_efficiency, c.mma_sync_efficiency
    )
    for instruction, own in (
        (Instruction.FMA, c.fma_efficiency),
        (Instruction.WGMMA, c.wgmma_efficiency),
        (Instruction.TCGEN05, c.tcgen05_efficiency),
    ):
        efficiency = np.where(f.instruction == instruction.value, own, efficiency)
    slowed: Floats = efficiency / (1 + c.slow_accumulation_cost * s.slow_accumulation)
    return slowed


def evicted(reuse_distance: Floats | float, capacity: float) -> Floats:
    """The share of data that has left the cache by its next use: a smooth step at capacity."""
    pressure = np.square(np.square(reuse_distance / capacity))
    share: Floats = pressure / (1 + pressure)
    return share


def pipelined(*stages: Floats) -> Floats:
    """The time of activities that overlap almost perfectly: their 8-norm."""
    combined: Floats = np.sqrt(overlapped(*map(np.square, stages)))
    return combined


def overlapped(first: Floats, *others: Floats) -> Floats:
    """The time of activities that overlap imperfectly: their 4-norm, a little over the largest."""
    total = np.square(np.square(first))
    for other in others:
        total = total + np.square(np.square(other))
    combined: Floats = np.sqrt(np.sqrt(total))
    return combined
