"""One config, ready to launch on random operands."""

import torch

from gemmwise.types.config import Config
from gemmwise.types.problem import Problem
from gemmwise_kernels.dispatch.launch import new_output
from gemmwise_kernels.measuring.check import random_inputs
from gemmwise_kernels.triton.device_info import gpu_of
from gemmwise_kernels.triton.launcher import Launcher
from gemmwise_kernels.triton.plan import make_plans
from gemmwise_kernels.triton.tensors import Operands, dense_batch_strides, storage_elements, view_as

_ALIGNMENT = 512


class Workload:
    def __init__(self, problem: Problem, config: Config, device: torch.device) -> None:
        (plan,) = make_plans(problem, gpu_of(device), [config])
        self._problem = problem
        self.operands = random_inputs(problem, new_output(problem, device))
        self._launcher = Launcher(problem, plan, self.operands, dense_batch_strides(problem))
        self._workspace = self._launcher.new_workspace()
        self.grids = [(plan.ctas, 1, 1), *([plan.reduce_grid] if plan.reduce else [])]

    def launch(self, operands: Operands) -> None:
        self._launcher(operands, self._workspace)

    def copies(self, total_bytes: float, at_most: int) -> list[Operands]:
        """Enough sets of A, B and D, each in memory of its own, to fill `total_bytes`."""
        sizes = [storage_elements(self._problem, operand) for operand in "abd"]
        tensors = self.operands[:3]
        storages = [t.as_strided((size,), (1,)) for t, size in zip(tensors, sizes, strict=True)]
        count = min(int(total_bytes / sum(storage.nbytes for storage in storages)) + 2, at_most)
        views = []
        for operand, storage in zip("abd", storages, strict=True):
            rows = storage.new_empty((count, -(-len(storage) // _ALIGNMENT) * _ALIGNMENT))
            rows[:, : len(storage)] = storage
            views.append([view_as(self._problem, operand, row) for row in rows])
        return [self.operands._replace(a=a, b=b, d=d) for a, b, d in zip(*views, strict=True)]
