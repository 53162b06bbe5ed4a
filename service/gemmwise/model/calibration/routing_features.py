"""What a correction also sees of a GEMM of experts. Dense answers never pay for these."""

import numpy as np

from gemmwise.backends.base import LINE_BYTES, Candidates, Footprint
from gemmwise.backends.table import COLUMNS, Floats, Tiling
from gemmwise.model.physics.problem_terms import ProblemTerms

_L1_OVER_SMEM = 1.125
"""The two share one store, of which shared memory cannot take all."""


def routing_features(s: ProblemTerms, candidates: Candidates) -> dict[str, Floats | float]:
    rows = candidates.values
    tiling, footprint = rows[: len(COLUMNS)], rows[len(COLUMNS) :][: len(Footprint._fields)]
    return _features(s, Tiling(*tiling), Footprint(*footprint))


def _features(s: ProblemTerms, c: Tiling, f: Footprint) -> dict[str, Floats | float]:
    own_rows, tile_columns = s.products / (s.n * s.k), np.ceil(s.n / c.tile_n)
    all_rows, blocks = np.maximum(s.routed_rows, own_rows), f.tiles / tile_columns
    padded_rows = all_rows + s.routed_experts * (c.tile_m - 1)
    launched = np.maximum(np.minimum(padded_rows / c.tile_m, all_rows), blocks)
    # The last group of blocks mixes idle CTAs with busy ones, which then spread unevenly.
    group = np.minimum(c.swizzle, np.ceil(launched))
    capacity = np.maximum(f.ctas_per_sm, 1)
    waves, resident = f.tiles / (s.sms * capacity), np.minimum(capacity, f.tiles / s.sms)
    threads, weight_lines = c.warps * s.warp_size, resident * c.tile_n
    l1_share = _L1_OVER_SMEM - np.minimum(capacity * f.smem_bytes / s.smem_bytes_per_sm, 1)
    l1_bytes = l1_share * s.smem_bytes_per_sm
    ratios = {
        "gathers": s.a_reuse,
        "all_rows_per_own": all_rows / own_rows,
        "expert_rows": s.m,
        "expert_width": s.n,
        "expert_depth": s.k,
        "launched_per_busy": launched / blocks,
        "idle_ctas_per_sm": 1 + (launched - blocks) * tile_columns / s.sms,
        "mixed_per_busy": np.minimum(np.ceil(blocks / group) * group, launched) / blocks,
        "busy_groups": np.maximum(blocks / group, 1),
        "tile_height": c.tile_m,
        "tile_width": c.tile_n,
        "sums_per_thread": c.tile_m * c.tile_n / threads,
        "weights_in_flight": np.maximum(c.stages - 1, 1) * c.tile_k * weight_lines * s.b_size,
        "waves": waves,
        "l1_share": l1_share,
    }
    levels = {
        "stages": c.stages / 2,
        "threads_share_columns": c.tile_n < threads,
        "ragged_n": s.n % c.tile_n > 0,
        "wave_fill": waves / np.ceil(waves),
        "last_wave_waste": (np.ceil(waves) / waves - 1) * (waves > 1),
        # Unlike the others, int4 weights are loaded through L1.
        "l1_pressure": np.log(weight_lines * LINE_BYTES / l1_bytes) * s.int4_weights,
    }
    return {name: np.log(ratio) for name, ratio in ratios.items()} | levels


_ONES = [group._make(np.ones(len(group._fields))) for group in (ProblemTerms, Tiling, Footprint)]
ROUTING_FEATURES = tuple(_features(*_ONES))  # type: ignore[arg-type]
