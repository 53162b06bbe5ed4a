"""Checking and timing the Hopper kernel."""

import functools
from collections.abc import Iterator, Sequence

import torch

from gemmwise.types.config import Config
from gemmwise.types.problem import Problem
from gemmwise_kernels.hopper.compiling import Variant
from gemmwise_kernels.hopper.launcher import HopperLauncher
from gemmwise_kernels.measuring.check import Checker
from gemmwise_kernels.measuring.measurer import BaseMeasurer, Loaded
from gemmwise_kernels.processes.compile_pool import Compilers
from gemmwise_kernels.triton.pool import COMPILE_LIMIT_S


class CubinPool(Compilers[Variant, str | None]):
    """Fills the cache on disk. A result is the reason for a failure, if any."""

    builder = "gemmwise_kernels.hopper.compiling:build"

    def _arguments(self, case: Variant) -> tuple[object, ...]:
        return (case,)

    def _failure(self, reason: str) -> str:
        return reason


class HopperMeasurer(BaseMeasurer):
    _pool: CubinPool

    @staticmethod
    def _new_pool(device: torch.device, processes: int | None) -> CubinPool:
        return CubinPool(processes, COMPILE_LIMIT_S)

    def compile_ahead(self, problem: Problem, configs: Sequence[Config]) -> list[Variant]:
        variants = [Variant.of(problem, config) for config in configs]
        self._pool.submit(variants)
        return variants

    def await_compiled(self, problem: Problem, configs: Sequence[Config]) -> None:
        for variant in self.compile_ahead(problem, configs):
            self._pool.result(variant)

    def _load(
        self, problem: Problem, configs: Sequence[Config], checker: Checker
    ) -> Iterator[Loaded | str]:
        for config, variant in zip(configs, self.compile_ahead(problem, configs), strict=True):
            if failure := self._pool.result(variant):
                yield failure
                continue
            launcher = HopperLauncher(problem, config, checker.operands)
            call = functools.partial(launcher, checker.operands)
            yield Loaded(call, call)
