"""What warps and CTAs share, for configs with a geometry. It runs fused, as `work` does."""

from typing import NamedTuple

import numpy as np

from gemmwise.backends.base import WARPS_PER_GROUP, Footprint
from gemmwise.backends.cuda.schedule import adds_in_turn, clustered_sms
from gemmwise.backends.table import ALONG_M, IN_PLACE, Bools, Floats, Geometry, Tiling
from gemmwise.hardware.architectures import Instruction
from gemmwise.model.physics.problem_terms import ProblemTerms

_LEAST_SUM_BYTES = 4


class ClusterCosts(NamedTuple):
    peers: Floats
    """The other CTAs of a cluster."""
    pair: Floats
    """2 where two CTAs run one instruction, else 1."""
    b_loads: Floats
    """How often the SMs receive B. A pair that overhangs the problem still loads both halves."""
    l2_share: Floats
    """Of the bytes that the SMs receive, those that L2 sends. Multicast copies the rest."""
    distinct_share: Floats
    """Of the same bytes, those that no other CTA of the cluster wants. Even without multicast,
    the hardware merges some of the rest."""
    overlaps: Bools
    """Whether one tile's epilogue runs beside the next one's main loop."""
    item_sliced_bytes: Floats
    """Shared-memory traffic to add up the sums of warps that divide a step's K."""
    handoffs: Floats
    """Times in a row that a split tile's sum passes from one CTA to the next."""
    handoff_bytes: Floats
    partial_share: Floats
    """The size of a partial sum's element, relative to the accumulator's."""
    resets: Bools
    """Whether locks must be cleared before each launch."""


def usable_sms(sms: float, f: Footprint, g: Geometry) -> Floats:
    """A persistent grid is larger than whole clusters can fill only if smaller ones back them."""
    launched = np.minimum(f.ctas / np.maximum(f.ctas_per_sm, 1), sms) * f.persistent
    is_tcgen05 = f.instruction == Instruction.TCGEN05.value
    usable: Floats = np.maximum(clustered_sms(sms, g.cluster_m * g.cluster_n, is_tcgen05), launched)
    return usable


def walk(c: Tiling, g: Geometry) -> Tiling:
    """The swap and swizzle with which a Triton kernel would visit the tiles in the same order."""
    along_m = g.raster == ALONG_M
    band = c.swizzle * np.where(along_m, g.cluster_n, g.cluster_m)
    return c._replace(swap_operands=np.where(along_m, 1.0, 0.0), swizzle=band)


def count_cluster_costs(
    s: ProblemTerms, c: Tiling, f: Footprint, g: Geometry, tiles_m: Floats, tiles_n: Floats
) -> ClusterCosts:
    pair = np.maximum(g.instr_m / c.tile_m, 1)
    b_loads = np.where(pair > 1, np.ceil(tiles_m / pair), tiles_m)
    received = s.a_bytes * tiles_n + s.b_bytes * b_loads
    sent = s.a_bytes * np.ceil(tiles_n / g.cluster_n) + s.b_bytes * np.ceil(tiles_m / g.cluster_m)
    distinct_share = np.minimum(sent / received, 1)

    area, slices = c.tile_m * c.tile_n, c.tile_k / g.warp_k
    is_wide = f.instruction >= Instruction.WGMMA.value
    tile_warps = area * slices / (g.warp_m * g.warp_n) * np.where(is_wide, WARPS_PER_GROUP, 1)
    # Ping-pong has warps for a second tile, and tensor memory has room for one.
    has_second = (c.warps > tile_warps) | (f.instruction == Instruction.TCGEN05.value)

    sum_size = np.maximum(s.compute_size, _LEAST_SUM_BYTES)
    in_output = (g.split_k_kind == IN_PLACE) & (f.sums_in_output > 0)
    passed_size = np.where(in_output, s.d_size, sum_size)
    in_turn = adds_in_turn(g.split_k_kind, f.persistent) & (f.split_tiles > 0)
    return ClusterCosts(
        peers=g.cluster_m * g.cluster_n - 1,
        pair=pair,
        b_loads=b_loads,
        l2_share=np.where(f.multicasts, distinct_share, 1.0),
        distinct_share=distinct_share,
        overlaps=has_second & (f.persistent > 0),
        item_sliced_bytes=2 * (slices - 1) * area * sum_size,
        handoffs=np.where(in_turn, np.maximum(np.ceil(f.splits) - 1, 1), 0.0),
        handoff_bytes=np.minimum(c.tile_m, s.m) * np.minimum(c.tile_n, s.n) * passed_size,
        partial_share=passed_size / sum_size,
        # The last CTA of a sum in the output clears the lock itself.
        resets=np.where(in_output, False, in_turn),
    )
