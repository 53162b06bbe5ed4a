"""What the learned corrections see: dimensionless terms of the physics and of the problem.

Ratios enter as logarithms and flags as 0 or 1, so that a step of 1 is a modest change in each.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gemmwise.backends.base import Footprint, Instruction
from gemmwise.backends.table import ConfigTable
from gemmwise.gpus import Gpu
from gemmwise.model.physics import Breakdown
from gemmwise.model.roofline import arithmetic_s, memory_s, operand_bytes
from gemmwise.model.work import Work, mean_extent
from gemmwise.problem import Problem

Singles = NDArray[np.float32]


class Features(NamedTuple):
    names: tuple[str, ...]
    values: Singles
    """One row a feature, one column a config."""


def precision_class(problem: Problem) -> str:
    """Precisions that run alike share a class, and timings of one calibrate them all."""
    types = problem.types
    name = types.multiplied.name
    family = {"fp16": "16-bit", "bf16": "16-bit", "e4m3": "fp8", "e5m2": "fp8"}.get(name, name)
    narrowest = min(types.a.bits, types.b.bits)
    return family if types.a.bits == types.b.bits else f"{family} x {narrowest}-bit"


def problem_features(problem: Problem, gpu: Gpu) -> dict[str, float]:
    types, l2_bytes = problem.types, gpu.l2_mib * 2**20
    input_bytes = operand_bytes(problem, "a") + operand_bytes(problem, "b")
    group_skew = 1.0
    if problem.groups and problem.group_axis:
        group_skew = max(problem.groups) / mean_extent(problem, problem.group_axis)
    return {
        "intensity": math.log(arithmetic_s(problem, gpu) / memory_s(problem, gpu)),
        "inputs_over_l2": math.log(input_bytes / l2_bytes),
        "output_over_l2": math.log(operand_bytes(problem, "d") / l2_bytes),
        "element_bytes": math.log(types.multiplied.bytes),
        "output_element_bytes": math.log(types.d.bytes),
        "integer": types.multiplied.name == "int8",
        "mixed_inputs": types.a.bits != types.b.bits,
        "slow_accumulation": not problem.fast_accum,
        "output_alignment": math.log(problem.d.pitch_alignment),
        "reads_c": problem.beta,
        "fused_vectors": problem.bias + (problem.scaling == "row"),
        "activation": problem.activation not in (None, "relu"),
        "batched": problem.batch > 1,
        "grouped": problem.groups is not None,
        "grouped_along_k": problem.group_axis == "k",
        "group_skew": math.log(group_skew),
    }


def config_features(
    problem: Problem, gpu: Gpu, table: ConfigTable, f: Footprint, w: Work, b: Breakdown
) -> Features:
    swapped, per_runtime = table.swap_operands, 1 / b.runtime_s
    m, n, k = (mean_extent(problem, axis) for axis in "mnk")
    fill_m = m / (w.tiles_m * table.tile_m)
    fill_n = n / (w.tiles_n * table.tile_n)
    item_steps = w.steps / w.items
    ratios = {
        "runtime_over_launch": b.runtime_s / b.launch_s,
        "mma_rows": f.mma_rows,
        "mma_columns": f.mma_columns,
        "step_bytes_along_k": table.tile_k * problem.types.multiplied.bytes,
        "warps": table.warps,
        "buffers": f.buffers,
        "registers": f.registers,
        "smem_share": f.smem_bytes / (gpu.smem_per_sm_kib * 1024),
        "ctas_per_sm": np.maximum(f.ctas_per_sm, 1),
        "resident": w.resident,
        "rounds": w.rounds,
        "items_per_sm": w.items / gpu.sms,
        "item_steps": item_steps,
        "splits": f.splits,
        "swizzle": table.swizzle,
        "requests_per_miss": w.requested_bytes / np.maximum(b.dram_read_bytes, w.input_bytes),
        "misses_per_input": np.maximum(b.dram_read_bytes / w.input_bytes, 1),
        "lines_per_request": 1 + w.unwanted_bytes / w.requested_bytes,
        "load_bytes": np.minimum(f.load_bytes_a, f.load_bytes_b),
        "store_bytes": f.store_bytes,
        "row_alignment": np.where(swapped, problem.b.pitch_alignment, problem.a.pitch_alignment),
        "column_alignment": np.where(swapped, problem.a.pitch_alignment, problem.b.pitch_alignment),
    }
    a_k_major, b_k_major = problem.a.row_major, not problem.b.row_major
    levels = {
        "math_share": b.math_s * per_runtime,
        "smem_time_share": b.smem_s * per_runtime,
        "feed_share": b.feed_s * per_runtime,
        "latency_share": b.latency_s * per_runtime,
        "l2_share": b.l2_s * per_runtime,
        "dram_share": b.dram_s * per_runtime,
        "spill_share": b.spill_s * per_runtime,
        "fill_share": b.fill_s * per_runtime,
        "epilogue_share": b.epilogue_s * per_runtime,
        "reduction_share": b.reduction_s * per_runtime,
        "sm_balance": w.steps / (w.sm_steps * gpu.sms),
        "slot_balance": w.sm_steps / (w.serial_steps * w.resident),
        "row_fill": np.where(swapped, fill_n, fill_m),
        "column_fill": np.where(swapped, fill_m, fill_n),
        "k_fill": k / (f.k_steps * table.tile_k),
        "ragged_k": problem.k % table.tile_k > 0,
        "pipeline_fill": np.minimum(f.buffers / item_steps, 1),
        "split_share": f.split_tiles / f.tiles,
        "wide_instruction": f.instruction >= Instruction.WGMMA.value,
        "fma": f.instruction == Instruction.FMA.value,
        "two_accumulators": f.accumulators > 1,
        "tma_loads": f.tma_loads,
        "tma_store": f.tma_store,
        "persistent": f.persistent,
        "swapped": swapped,
        "rows_k_major": np.where(swapped, b_k_major, a_k_major),
        "columns_k_major": np.where(swapped, a_k_major, b_k_major),
        "output_transposed": swapped == problem.d.row_major,
    }
    shared = problem_features(problem, gpu)

    varying = len(ratios) + len(levels)
    values = np.empty((varying + len(shared), len(table)), dtype=np.float32)
    for row, column in enumerate((*ratios.values(), *levels.values())):
        values[row] = column
    np.log(values[: len(ratios)], out=values[: len(ratios)])
    values[varying:] = np.array(list(shared.values()), dtype=np.float32)[:, None]
    return Features((*ratios, *levels, *shared), values)
