"""A user's program, in the environment that it is given.

It reads a line of problems with their operands, and answers once nvFuser has run them all. Each
further line is the index of one to time.
"""

import base64
import hashlib
import json
import pickle
import statistics
import sys
from typing import Any

import nvfuser_direct as nv
import torch

from gemmwise.types.problem import Problem
from gemmwise_kernels.measuring.check import Checker
from gemmwise_kernels.measuring.timer import Timer
from gemmwise_kernels.nvfuser.scheduling import define
from gemmwise_kernels.triton.device_info import cuda_device

_RUNS = 10
_BACK_TO_BACK = 20


def _linear() -> Any:
    with nv.FusionDefinition() as definition:
        x, w = (definition.define_tensor([-1, -1], True, nv.DataType.BFloat16) for _ in range(2))
        definition.add_output(definition.ops.linear(x, w))
    return definition


class Product:
    def __init__(self, problem: Problem, a: torch.Tensor, b: torch.Tensor, pool: Any) -> None:
        checker = Checker(problem, a.device)
        if (problem.precision, problem.layout, problem.batch) == ("TST", "TN_ROW_MAJOR", 1):
            self._inputs, self._definition = [a, b.T], _linear()
        else:
            self._inputs, self._definition = [a, b], define(nv, problem)
        checker.operands.d.copy_(self._definition.execute(self._inputs)[0])
        self.wrong_elements = checker.count_wrong()
        # This fails if cuBLAS ran it.
        source = self._definition.fec.get_cuda_kernel(self._inputs)
        self.kernel = hashlib.sha256(source.encode()).hexdigest()
        self._once, self._repeated = (self._graph(count, pool) for count in (1, _BACK_TO_BACK))

    def time(self, timer: Timer) -> tuple[float, float]:
        """With a cold L2, and with a warm one."""
        runs = [(self._once.replay, 1)] * _RUNS + [(self._repeated.replay, 1)]
        *cold, warm = timer.time(runs)
        return statistics.median(cold), warm / _BACK_TO_BACK

    def _graph(self, count: int, pool: Any) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin(pool)
            for _ in range(count):
                self._definition.execute(self._inputs)
            graph.capture_end()
        return graph


if __name__ == "__main__":
    timer, pool = Timer(cuda_device()), torch.cuda.graph_pool_handle()
    products = []
    for work in pickle.loads(base64.b64decode(input())):
        products.append(Product(*work, pool))
        torch.cuda.empty_cache()  # The other programs need the memory for their checks.
    products[0].time(timer)  # The profiler is slow to start.
    print(json.dumps([(each.wrong_elements, each.kernel) for each in products]), flush=True)
    for line in sys.stdin:
        print(json.dumps(products[int(line)].time(timer)), flush=True)
