"""Checking kernels' outputs on the device, without waiting for it after each one."""

import math

import torch
import triton

from gemmwise.types.problem import Problem
from gemmwise_kernels.measuring.reference import INT_POISON, checkable_inputs, poison_for, reference
from gemmwise_kernels.triton.device.harness import OPTIONS, count_wrong_and_poison
from gemmwise_kernels.triton.launcher import Launcher
from gemmwise_kernels.triton.tensors import TORCH_DTYPES, Operands, storage_elements, view_as

# Poisoned elements on each side of D, which also keep its alignment.
_GUARD = 4096
_BLOCK = 4096
_DEVIATIONS = 4


class Checker:
    """Operands whose output is poisoned, so that a missing or stray write shows as wrong."""

    def __init__(
        self, problem: Problem, device: torch.device, *, alpha: float = 1.0, beta: float = 1.0
    ) -> None:
        dtype = TORCH_DTYPES[problem.d.dtype.name]
        size = storage_elements(problem, "d") + 2 * _GUARD
        self._output = torch.full((size,), poison_for(dtype), dtype=dtype, device=device)
        d = view_as(problem, "d", self._output[_GUARD:])
        self.operands: Operands = checkable_inputs(problem, d)._replace(alpha=alpha, beta=beta)

        result, tolerance = reference(problem, self.operands)
        wide = torch.float32 if dtype.itemsize == 2 else torch.float64
        self._expected = torch.full((size,), poison_for(dtype), dtype=wide, device=device)
        view_as(problem, "d", self._expected[_GUARD:]).copy_(result)
        self._limits = torch.tensor(tolerance, dtype=wide, device=device)
        self._poison = None if dtype.is_floating_point else INT_POISON

    def run(self, launcher: Launcher) -> None:
        # A recycled workspace would still hold the right partial sums of an earlier run.
        workspace = launcher.new_workspace()
        launcher(self.operands, workspace.fill_(poison_for(workspace.dtype)))

    def tally(self, wrong: torch.Tensor, roundings: int = 1) -> None:
        """Add the number of wrong elements to the int64 `wrong[0]`, and poison the output again.

        `roundings` is how often the kernel rounds a running sum to the output's type.
        """
        size, limits = self._output.numel(), self._limits
        if roundings > 1 and self._poison is None:
            # A partial sum may be large where the whole one is small. The errors add at random.
            largest = _DEVIATIONS * self._expected.square().nanmean().sqrt()
            limits = limits.clone()
            limits[1] += limits[0] * largest * math.sqrt(roundings - 1)
        count_wrong_and_poison[(triton.cdiv(size, _BLOCK),)](
            self._output, self._expected, limits, wrong, size, self._poison, _BLOCK, **OPTIONS
        )

    def count_wrong(self, roundings: int = 1) -> int:
        wrong = torch.zeros(1, dtype=torch.int64, device=self._output.device)
        self.tally(wrong, roundings)
        return int(wrong)
