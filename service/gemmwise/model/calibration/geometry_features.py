"""What a correction sees of configs with a geometry, beyond the usual features. It runs fused."""

from typing import Any

import numpy as np

from gemmwise.backends.base import Footprint
from gemmwise.backends.table import (
    ALONG_M,
    IN_PLACE,
    STREAM_K,
    Floats,
    Geometry,
    Tiling,
    remainder,
)
from gemmwise.model.physics.problem_terms import ProblemTerms
from gemmwise.model.physics.work import Work


def geometry_features(
    s: ProblemTerms, c: Tiling, f: Footprint, g: Geometry, w: Work
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The ratios, and the others."""
    cluster = w.cluster
    assert cluster is not None
    along_m = g.raster == ALONG_M
    rows, columns = s.m / w.tiles_m, s.n / w.tiles_n
    raster = np.where(along_m, w.tiles_m / g.cluster_m, w.tiles_n / g.cluster_n)
    across = np.where(along_m, w.tiles_n / g.cluster_n, w.tiles_m / g.cluster_m)
    raster, across = np.ceil(raster), np.ceil(across)

    def unshared(ctas: int) -> Floats:
        """The distinct share of what so many consecutive CTAs load."""
        clusters = np.maximum(ctas / (g.cluster_m * g.cluster_n), 1)
        band = np.minimum(np.maximum(c.swizzle, clusters / raster), np.minimum(across, clusters))
        run = np.minimum(clusters / band, raster)
        height = np.where(along_m, run, band) * g.cluster_m
        width = np.where(along_m, band, run) * g.cluster_n
        share: Floats = (rows / width + columns / height) / (rows + columns)
        return share

    # TMA loads a row-major B in boxes of 64 columns, or else in narrower ones.
    halvings = (remainder(c.tile_n, 64) > 0) * 1.0 + (remainder(c.tile_n, 32) > 0)
    ratios = {
        "warp_rows": g.warp_m,
        "warp_columns": g.warp_n,
        "slices": c.tile_k / g.warp_k,
        "instructions_across": g.warp_n / g.instr_n,
        "cluster_rows": g.cluster_m,
        "cluster_columns": g.cluster_n,
        "multicast_share": cluster.distinct_share,
        "turns": 1 + cluster.handoffs,
        "unshared_in_raster_pair": unshared(2),
        "unshared_along_raster": unshared(16),
        "clusters_along_raster": raster,
        "filled_rows": rows,
        "share_of_a": rows / (rows + columns),
        "elements_in_flight": (rows + columns) * c.tile_k * f.buffers,
        "requests_per_input": w.requested_bytes / (s.a_bytes + s.b_bytes),
    }
    levels = {
        "paired": cluster.pair > 1,
        "overlapped_epilogue": cluster.overlaps,
        "along_m": along_m,
        "in_place": g.split_k_kind == IN_PLACE,
        "stream_k": g.split_k_kind == STREAM_K,
        "clustered": cluster.peers > 0,
        "narrow_boxes": (1 - s.b_k_major) * halvings,
        "warps_beside": c.tile_n / g.warp_n - 1,
        "last_round_fill": w.items / w.sms - w.rounds + 1,
        "busy_sms": np.minimum(w.items / s.sms, 1),
        # nvFuser then stores its sums without stmatrix.
        "ragged_rows": np.floor(s.m / 16) * 16 < s.m,
    }
    return ratios, levels
