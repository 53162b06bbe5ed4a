"""What the learned corrections see: dimensionless terms of the physics and of the problem.

Ratios enter as logarithms and flags as 0 or 1, so that a step of 1 is a modest change in each.
"""

import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gemmwise.backends.base import Candidates, Footprint
from gemmwise.backends.table import (
    NO_KNOB,
    ConfigTable,
    Floats,
    Geometry,
    Numbers,
    Tiling,
    remainder,
)
from gemmwise.hardware.architectures import Instruction
from gemmwise.model.calibration.geometry_features import geometry_features
from gemmwise.model.calibration.routing_features import ROUTING_FEATURES, routing_features
from gemmwise.model.physics.constants import Constants
from gemmwise.model.physics.problem_terms import ProblemTerms
from gemmwise.model.physics.runtime import KernelFactors, factor_of, fused_forms, price
from gemmwise.model.physics.work import as_the_kernel_sees, count_work
from gemmwise.native import log
from gemmwise.types.forms import by_form
from gemmwise.types.problem import Problem, alignment

_LONGEST_PERIOD = 2048
"""Lines that are a large power of two apart crowd into the same parts of the memory system."""

IN_GRAPH = "in_graph"
"""For a kernel that starts early. There it gets whichever SMs are free, which some configs mind."""
KNOB_PREFIX = "knob:"
_MOST_KNOBS = 32
_MOST_CHOICES = 8


class Features(NamedTuple):
    names: tuple[str, ...]
    values: Numbers
    """One row a feature, one column a config."""


@by_form
def precision_class(problem: Problem) -> str:
    """Precisions that run alike share a class, and timings of one calibrate them all."""
    types = problem.types
    if types.has_block_scales:
        return types.b.name + " weights" * types.is_weight_only
    name = types.multiplied.name
    family = {"fp16": "16-bit", "bf16": "16-bit", "e4m3": "fp8", "e5m2": "fp8"}.get(name, name)
    if types.a.bits != types.b.bits:
        family += f" x {min(types.a.bits, types.b.bits)}-bit"
    return family + " in scaled blocks" * problem.has_block_scales


@by_form
def variety(problem: Problem) -> str:
    """A part of a precision class with ranges and contenders of its own: some are harder."""
    if problem.routed_top_k:
        part = "routed" + " sparsely" * problem.is_sparsely_routed
        part += " among GPUs" * bool(problem.remote_rows)
        part += " in cut blocks" * bool(problem.rescales_sums and problem.scale_block)
    elif problem.groups:
        part = "grouped"
    elif min(problem.a.pitch_alignment, problem.b.pitch_alignment, problem.d.pitch_alignment) < 16:
        part = "unaligned"
    elif problem.layout != "TN_ROW_MAJOR":
        part = "other layouts"
    elif problem.batch > 1 or problem.bias or problem.beta or not problem.fast_accum:
        part = "other operations"
    else:
        part = "plain"
    return f"{precision_class(problem)}: {part}"


class Traits(NamedTuple):
    """What the corrections see of a problem beyond its terms."""

    d_alignment: float
    k_period: float
    integer: float
    fused_vectors: float
    activation: float
    batched: float
    grouped: float
    grouped_along_k: float
    group_skew: float
    zero_points: float
    matrices: float


def traits_of(problem: Problem, s: ProblemTerms) -> Traits:
    groups, axis = problem.groups, problem.group_axis
    return Traits(
        d_alignment=problem.d.pitch_alignment,
        k_period=alignment(problem.k, _LONGEST_PERIOD),
        integer=problem.types.multiplied.name == "int8",
        fused_vectors=problem.bias + problem.has_scale_vectors,
        activation=problem.activation not in (None, "relu"),
        batched=problem.batch > 1,
        grouped=groups is not None,
        grouped_along_k=axis == "k",
        group_skew=max(groups) / getattr(s, axis) if groups and axis else 1,
        zero_points=problem.zero_points,
        matrices=len(groups) if groups else problem.batch,
    )


def problem_features(s: ProblemTerms, t: Traits) -> dict[str, Any]:
    """This can be fused."""
    return {
        "intensity": log(s.arithmetic_s / s.memory_s),
        "dram_bytes_per_sm_cycle": log(s.dram_bytes_per_s / (s.sms * s.clock_hz)),
        "inputs_over_l2": log((s.a_bytes + s.b_bytes) / s.l2_bytes),
        "output_over_l2": log(s.d_bytes / s.l2_bytes),
        "element_bytes": log(s.multiplied_size),
        "output_element_bytes": log(s.d_size),
        "integer": t.integer,
        "mixed_inputs": s.a_size != s.b_size,
        "slow_accumulation": s.slow_accumulation,
        "output_alignment": log(t.d_alignment),
        "k_alignment": log(t.k_period) / 2,
        "reads_c": s.reads_c,
        "fused_vectors": t.fused_vectors,
        "activation": t.activation,
        "batched": t.batched,
        "grouped": t.grouped,
        "grouped_along_k": t.grouped_along_k,
        "group_skew": log(t.group_skew),
        "int4_weights": s.int4_weights,
        "fp4_weights": s.fp4_weights,
        "rescales_sums": s.rescales_sums,
        "scales_in_32_weights": 32 * s.b_scales,
        "zero_points": t.zero_points,
    }


def physics_and_features(
    numbers: bytes,
    terms: ProblemTerms,
    candidates: Candidates,
    optional: tuple[str, ...],
    is_in_graph: bool,
) -> tuple[Floats, Features]:
    """Each config's runtime by physics, and its features: its own, the problem's, and `optional`.

    `numbers` are the kernels' factors, the constants, and the problem's terms and traits, packed.
    """
    outputs = _fused[candidates.has_geometry](numbers, candidates.values)
    names, values = _feature_names(candidates.has_geometry), outputs[1:]
    if knobs := optional and tuple(name for name in optional if name.startswith(KNOB_PREFIX)):
        names, values = names + knobs, np.vstack([values, _knob_values(knobs, candidates.table)])
    if IN_GRAPH in optional:
        flags = np.full(candidates.size, is_in_graph)
        names, values = (*names, IN_GRAPH), np.vstack([values, flags])
    if any(name in ROUTING_FEATURES for name in optional):
        routing = np.broadcast_arrays(*routing_features(terms, candidates).values())
        names, values = names + ROUTING_FEATURES, np.vstack([values, *routing])
    return outputs[0], Features(names, values)


def _runtime_and_features(
    constants: Constants,
    s: ProblemTerms,
    t: Traits,
    c: Tiling,
    f: Footprint,
    g: Geometry | None = None,
) -> tuple[Floats, dict[str, Any]]:
    w = count_work(s, c, f, g)
    b = price(constants, s, f, w)
    input_bytes, item_steps = s.a_bytes + s.b_bytes, w.steps / w.items
    row_fill, column_fill = as_the_kernel_sees(
        c, s.m / (w.tiles_m * c.tile_m), s.n / (w.tiles_n * c.tile_n)
    )
    tile_rows, tile_columns = as_the_kernel_sees(c, w.tiles_m, w.tiles_n)
    odd_columns = remainder(f.mma_columns, 64)
    row_alignment, column_alignment = as_the_kernel_sees(c, s.a_alignment, s.b_alignment)
    rows_k_major, columns_k_major = as_the_kernel_sees(c, s.a_k_major, s.b_k_major)
    ratios = {
        "runtime_over_launch": b.runtime_s / b.launch_s,
        "mma_rows": f.mma_rows,
        "mma_columns": f.mma_columns,
        "step_bytes_along_k": c.tile_k * s.multiplied_size,
        "warps": c.warps,
        "buffers": f.buffers,
        "registers": f.registers,
        "smem_share": f.smem_bytes / s.smem_bytes_per_sm,
        "ctas_per_sm": np.maximum(f.ctas_per_sm, 1),
        "resident": w.resident,
        "rounds": w.rounds,
        "items_per_sm": w.items / s.sms,
        "item_steps": item_steps,
        "tile_rows": tile_rows,
        "tile_columns": tile_columns,
        "wave_columns": w.wave_columns,
        "unshared_in_pair": _unshared(c, f, tile_rows, tile_columns, 2),
        "unshared_nearby": _unshared(c, f, tile_rows, tile_columns, 16),
        "splits": f.splits,
        "slices": f.slices,
        "swizzle": c.swizzle,
        "requests_per_miss": w.requested_bytes / np.maximum(b.dram_read_bytes, input_bytes),
        "misses_per_input": np.maximum(b.dram_read_bytes / input_bytes, 1),
        "lines_per_request": 1 + w.unwanted_bytes / w.requested_bytes,
        "load_bytes": np.minimum(f.load_bytes_a, f.load_bytes_b),
        "store_bytes": f.store_bytes,
        "row_alignment": row_alignment,
        "column_alignment": column_alignment,
    }
    per_runtime = 1 / b.runtime_s
    levels = {
        "math_share": b.math_s * per_runtime,
        "scaling_share": b.scaling_s * per_runtime,
        "smem_time_share": b.smem_s * per_runtime,
        "feed_share": b.feed_s * per_runtime,
        "latency_share": b.latency_s * per_runtime,
        "l2_share": b.l2_s * per_runtime,
        "dram_share": b.dram_s * per_runtime,
        "spill_share": b.spill_s * per_runtime,
        "fill_share": b.fill_s * per_runtime,
        "epilogue_share": b.epilogue_s * per_runtime,
        "reduction_share": b.reduction_s * per_runtime,
        "sm_balance": w.steps / (w.sm_steps * s.sms),
        "slot_balance": w.sm_steps / (w.serial_steps * w.resident),
        "row_fill": row_fill,
        "column_fill": column_fill,
        "k_fill": s.k / (f.k_steps * c.tile_k),
        "ragged_k": f.k_steps * c.tile_k != s.k,
        "pipeline_fill": np.minimum(f.buffers / item_steps, 1),
        "split_share": f.split_tiles / f.tiles,
        "wide_instruction": f.instruction >= Instruction.WGMMA.value,
        "fma": f.instruction == Instruction.FMA.value,
        "two_accumulators": f.accumulators > 1,
        "three_accumulators": f.accumulators > 2,
        "accumulator_of_16": remainder(odd_columns, 32) > 0,
        "accumulator_of_32": odd_columns >= 32,
        "split": f.splits > 1,
        "chunk_fill": f.k_steps / (f.splits * f.chunk_steps) * (f.splits > 1),
        "tma_loads": f.tma_loads,
        "tma_store": f.tma_store,
        "persistent": f.persistent,
        "swapped": c.swap_operands,
        "rows_k_major": rows_k_major,
        "columns_k_major": columns_k_major,
        "output_transposed": c.swap_operands == s.d_row_major,
    }
    if g is not None:
        more_ratios, more_levels = geometry_features(s, c, f, g, w)
        ratios, levels = ratios | more_ratios, levels | more_levels
    logs = {name: log(ratio) for name, ratio in ratios.items()}
    return b.runtime_s, logs | levels | problem_features(s, t)


def _unshared(
    c: Tiling, f: Footprint, tile_rows: Floats, tile_columns: Floats, ctas: int
) -> Floats:
    """The distinct share of what so many consecutive CTAs load. The hardware merges the rest."""
    height = np.minimum(np.maximum(c.swizzle, ctas / tile_columns), np.minimum(tile_rows, ctas))
    width = np.minimum(ctas / height, tile_columns)
    share: Floats = (f.mma_rows / width + f.mma_columns / height) / (f.mma_rows + f.mma_columns)
    return share


@functools.cache
def _feature_names(has_geometry: bool) -> tuple[str, ...]:
    """Any inputs will do to learn them."""
    groups: tuple[Any, ...] = (*_SHARED[1:], Tiling, Footprint, *[Geometry] * has_geometry)
    return tuple(_runtime_and_features(*(g._make(np.ones(len(g._fields))) for g in groups))[1])


def _outputs(factors: KernelFactors, *groups: Any) -> list[Floats]:
    runtime_s, features = _runtime_and_features(*groups)
    return [runtime_s * factor_of(factors, groups[3]), *features.values()]


_SHARED = (KernelFactors, Constants, ProblemTerms, Traits)
_fused = fused_forms(_outputs, _SHARED)


def knob_feature_names(tables: Iterable[ConfigTable]) -> tuple[str, ...]:
    """For the commonest knobs of these tables, and the commonest values of each.

    Nothing says whether a knob is a size or a choice, so each enters as both: `knob:unroll` is the
    logarithm of its value, and `knob:unroll=4` is 1 for that value alone.
    """
    seen: dict[str, Counter[int]] = {}
    for table in tables:
        for name, values in table.knob_columns.items():
            seen.setdefault(name, Counter()).update(values[values != NO_KNOB].tolist())
    names = []
    for name in sorted(seen, key=lambda name: (-seen[name].total(), name))[:_MOST_KNOBS]:
        choices = sorted(seen[name], key=lambda value: (-seen[name][value], value))
        names += [
            KNOB_PREFIX + name,
            *(f"{KNOB_PREFIX}{name}={v}" for v in choices[:_MOST_CHOICES]),
        ]
    return tuple(names)


def _knob_values(names: Sequence[str], table: ConfigTable) -> Floats:
    """One row a name. A config without the knob has 0 in all its rows."""
    columns = table.knob_columns
    rows = np.zeros((len(names), len(table)))
    for row, name in zip(rows, names, strict=True):
        knob, _, choice = name.removeprefix(KNOB_PREFIX).partition("=")
        if (values := columns.get(knob)) is not None:
            size = np.sign(values) * np.log1p(np.abs(values)) * (values != NO_KNOB)
            row[:] = values == int(choice) if choice else size
    return rows
