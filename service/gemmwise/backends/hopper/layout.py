"""How the kernel divides its shared memory and a problem. The launcher follows these too.

Sides are as the kernel sees them. Each argument is a number, or an array with one for each config.
"""

from typing import Any, NamedTuple

import numpy as np

from gemmwise.backends.base import LINE_BYTES, WGMMA_ROWS
from gemmwise.backends.problems import ceil_div

TILE_K = 64
MOST_STAGES = 32
MOST_CTAS = 8
"""In a cluster."""
SMEM_BYTES = 227 * 1024
"""Every launch takes it all. Otherwise the next one, which starts early, could crowd an SM."""
BARRIER_BYTES = 8 * (2 * MOST_STAGES + 1)
ROOM_BYTES = SMEM_BYTES - BARRIER_BYTES
SLICE_COLUMNS = 64

FULL_SMS = 132
_CLUSTERS_AT_ONCE = np.array([0, 132, 66, 39, 30, 22, 17, 15, 15])
"""By size, as the driver counts them on an H100 SXM and an H200. None may span two GPCs."""


class Layout(NamedTuple):
    rows: Any
    columns: Any
    consumers: Any
    """The warp groups that multiply."""

    @property
    def stage_bytes(self) -> Any:
        return (self.rows + self.columns) * LINE_BYTES

    @property
    def slice_bytes(self) -> Any:
        return np.minimum(self.columns, SLICE_COLUMNS) * LINE_BYTES

    @property
    def staging_bytes(self) -> Any:
        """The least through which tiles can leave."""
        return self.consumers * self.slice_bytes

    def inbox_bytes(self, splits: Any) -> Any:
        """For the fp32 sums that a CTA receives from the others of its split."""
        slices = self.rows // WGMMA_ROWS * ceil_div(self.columns, SLICE_COLUMNS)
        return ceil_div(slices, splits) * (splits - 1) * 2 * self.slice_bytes

    def can_split(self, splits: Any) -> Any:
        """Into so many parts, or into fewer where K is short. Fewer parts may need more room."""
        inboxes = [self.inbox_bytes(np.minimum(splits, most)) for most in range(1, MOST_CTAS + 1)]
        return np.max(inboxes, axis=0) + self.staging_bytes <= ROOM_BYTES

    def most_stages(self, loops: Any) -> Any:
        """A CTA that `loops` over tiles cannot store them through its ring."""
        return (ROOM_BYTES - loops * self.staging_bytes) // self.stage_bytes


def clusters_at_once(sms: int, size: Any) -> Any:
    at_once = _CLUSTERS_AT_ONCE[np.minimum(size, MOST_CTAS)]
    return np.maximum(at_once * sms // FULL_SMS, 1)
