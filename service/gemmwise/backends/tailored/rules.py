"""Which legal configs the options leave, and which option removes each of the others."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gemmwise.backends.base import Backend, Footprint
from gemmwise.backends.table import Bools, ConfigTable, Floats
from gemmwise.backends.tailored.limits import Limit, column
from gemmwise.backends.tailored.occupancy import Occupancy, occupy
from gemmwise.gpus import Gpu
from gemmwise.options import Options
from gemmwise.problem import Problem

_LEAST_PARTIAL_BYTES = 4


class Fault(NamedTuple):
    option: str
    reason: str
    broken: Bools
    is_smem: bool = False


class Rules(NamedTuple):
    backend: Backend
    options: Options
    limits: Sequence[Limit]
    problem: Problem
    gpu: Gpu

    def sift(self, table: ConfigTable) -> tuple[Bools, list[Fault]]:
        """Which configs are left, and the faults in order. Each config is in one at most."""
        left, faults = np.ones(len(table), dtype=np.bool_), []
        # Later rules cost more, and may call the user's code, so they see only what is left.
        for rules in (self._of_fields, self._of_resources, self._of_callback):
            (rows,) = left.nonzero()
            for fault in rules(table.take(rows)) if len(rows) else ():
                broken = np.zeros_like(left)
                broken[rows] = fault.broken & left[rows]
                if broken.any():
                    left &= ~broken
                    faults.append(fault._replace(broken=broken))
        return left, faults

    def occupancy(self, table: ConfigTable) -> Occupancy:
        own = self.backend.footprint(self.problem, self.gpu, table)
        return occupy(self.options, self.problem, self.gpu, table, own)

    def _of_fields(self, table: ConfigTable) -> Iterator[Fault]:
        get = self.options.get
        for limit in self.limits:
            yield Fault(limit.option, limit.reason, ~limit.admits(table))
        for axis in "mn":
            if step := get(name := f"cta_tile_{axis}_div_requirement"):
                broken = column(table, f"tile_{axis}") % step > 0
                yield Fault(
                    f"properties.{name}", f"tile_{axis} must be a multiple of {step}", broken
                )
        if get("has_slice_k") is False:
            broken = column(table, "warp_k") < table.tile_k
            yield Fault("properties.has_slice_k", "warp_k must equal tile_k", broken)
        if get("supports_odd_cluster_n") is False:
            across, down = column(table, "cluster_n"), column(table, "cluster_m")
            broken = (across % 2 == 1) & (across * down > 1)
            yield Fault("properties.supports_odd_cluster_n", "a cluster needs an even n", broken)

    def _of_resources(self, table: ConfigTable) -> Iterator[Fault]:
        footprint, smem_steps = self.occupancy(table)
        if (room := self.options.get("workspace_size")) is not None:
            reason = f"the split must need at most {room:,} bytes of workspace"
            needs = _workspace_bytes(self.problem, table, footprint)
            yield Fault("properties.workspace_size", reason, needs > room)
        most = self.gpu.smem_per_block_kib * 1024
        for option, smem in smem_steps:
            reason = f"a CTA must fit in {self.gpu.name}'s {most:,} bytes of shared memory"
            yield Fault(option, reason, smem > most, is_smem=True)
        for name, cap in self.options.constraints:
            if name == "max_shared_memory_bytes" and isinstance(cap, int):
                reason = f"a CTA must take at most {cap:,} bytes of shared memory"
                yield Fault(f"constraints.{name}", reason, footprint.smem_bytes > cap, is_smem=True)
        if self.options.callbacks and self.options.callbacks.concurrent_ctas:
            yield Fault(
                "callbacks.concurrent_ctas", "it must not return 0", footprint.ctas_per_sm < 1
            )

    def _of_callback(self, table: ConfigTable) -> Iterator[Fault]:
        if self.options.callbacks and (is_valid := self.options.callbacks.is_valid):
            broken = np.array([not is_valid(config, self.problem) for config in table])
            yield Fault("callbacks.is_valid", "it must return true", broken)


def _workspace_bytes(problem: Problem, table: ConfigTable, footprint: Footprint) -> Floats:
    tile_bytes = (
        table.tile_m * table.tile_n * max(problem.types.compute.bytes, _LEAST_PARTIAL_BYTES)
    )
    needs: Floats = footprint.split_tiles * footprint.splits * tile_bytes
    return needs
