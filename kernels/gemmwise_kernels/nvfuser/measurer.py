"""Checking and timing nvFuser's Hopper kernels, with its own choice beside them."""

import dataclasses
import logging
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from gemmwise.backends.nvfuser import overrides
from gemmwise.backends.table import ConfigTable
from gemmwise.hardware.architectures import Instruction
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.config import Config
from gemmwise.types.errors import GemmwiseError, InputError
from gemmwise.types.problem import Problem
from gemmwise.types.timing import Conditions
from gemmwise_kernels.measuring.check import Checker
from gemmwise_kernels.measuring.measurer import BaseMeasurer, Loaded, Prepared
from gemmwise_kernels.nvfuser.scheduling import Kernel, apply, config_of, nvfuser, own_params
from gemmwise_kernels.processes.reasons import is_out_of_memory, reason_for
from gemmwise_kernels.triton.tensors import Operands, dtype_of, storage_elements, view_as

_CUDA: Any = torch.cuda  # Its streams have no annotations.

log = logging.getLogger(__name__)


class _Launch:
    """A run takes the host milliseconds, which would count between a split's two kernels."""

    def __init__(self, kernel: Kernel, operands: Operands, stream: Any, pool: Any) -> None:
        self._kernel, self._inputs, self._d = kernel, [operands.a, operands.b], operands.d
        self.write_output()  # A launch that the driver refuses shows here.
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(stream):
            self._graph.capture_begin(pool)
            try:
                kernel.run(self._inputs)
            finally:
                self._graph.capture_end()

    def __call__(self) -> None:
        if torch.cuda.is_current_stream_capturing():
            self._kernel.run(self._inputs)
        else:
            self._graph.replay()

    def write_output(self) -> None:
        output = self._kernel.run(self._inputs)
        self._d.copy_(output)
        # nvFuser allocates its output, and the next config must not find this one's there.
        output.fill_(math.nan)


class NvfuserMeasurer(BaseMeasurer):
    """nvFuser compiles only in the process that runs the kernel, about one a second."""

    compile_s = 10.0

    def __init__(self, device: torch.device, gpu: Gpu, backend: str, pool: Any) -> None:
        if gpu.architecture.wide_instruction != Instruction.WGMMA:
            raise GemmwiseError(f"nvFuser is measured only on sm90, and {gpu.name} is sm{gpu.arch}")
        super().__init__(device, gpu, backend, pool)
        self._version = str(nvfuser().version())
        self._kernels: dict[tuple[object, ...], Kernel] = {}

    @property
    def conditions(self) -> Conditions:
        usual = super().conditions
        environment = {**usual.environment, "nvfuser": self._version}
        return dataclasses.replace(usual, environment=environment)

    def own_choice(self, problem: Problem) -> Config | None:
        """None if nvFuser cannot schedule the problem."""
        try:
            params = own_params(problem, self._blank_inputs(problem))
        except RuntimeError as error:
            _failure("compile error", error)
            return None
        table = ConfigTable.of(self.backend.kernels, [config_of(params)])
        config, own = overrides.as_run(problem, self.gpu, table)[0], str(params)
        apply(params, config, problem, self.gpu)
        if str(params) != own or self.backend.rejections(problem, self.gpu, [config]):
            raise GemmwiseError(
                f"nvFuser {self._version} schedules {problem} otherwise than Gemmwise expects, so "
                "its timings would mislead; install version 0.2.36"
            )
        return config

    def compile_ahead(self, problem: Problem, configs: Sequence[Config]) -> None:
        for field, reason in obstacles(problem):
            raise InputError(f"{problem}: {field}", reason)

    def await_compiled(self, problem: Problem, configs: Sequence[Config]) -> None:
        self.compile_ahead(problem, configs)
        self._compiled(problem, self._with_own(problem, configs), self._blank_inputs(problem))

    def prepare(
        self, problem: Problem, configs: Sequence[Config], *, with_vendor: bool = True
    ) -> Prepared:
        self.compile_ahead(problem, configs)
        every = self._with_own(problem, configs) if with_vendor else configs
        prepared = super().prepare(problem, every, with_vendor=with_vendor)
        # A worker can examine only the failures of what it was asked to time.
        for unasked in (each for each in prepared.failures if each.config not in configs):
            log.warning("nvFuser's own choice fails on %s: %s", problem, unasked.failure)
        failures = tuple(each for each in prepared.failures if each.config in configs)
        return dataclasses.replace(prepared, failures=failures)

    def _load(
        self, problem: Problem, configs: Sequence[Config], checker: Checker
    ) -> Iterator[Loaded | str]:
        operands = checker.operands
        # The graphs run one at a time, so they share the memory of their outputs.
        stream, pool = _CUDA.Stream(self._device), torch.cuda.graph_pool_handle()
        for kernel in self._compiled(problem, configs, [operands.a, operands.b]):
            if isinstance(kernel, str):
                yield kernel
                continue
            try:
                launch = _Launch(kernel, operands, stream, pool)
            except RuntimeError as error:
                # If a kernel has crashed the GPU, this raises too, and blames no later config.
                torch.cuda.synchronize(self._device)
                yield _failure("launch error", error)
            else:
                yield Loaded(launch.write_output, launch)

    def _with_own(self, problem: Problem, configs: Sequence[Config]) -> list[Config]:
        own = self.own_choice(problem)
        return [*configs, own] if own and own not in configs else list(configs)

    def _compiled(
        self, problem: Problem, configs: Sequence[Config], inputs: list[torch.Tensor]
    ) -> list[Kernel | str]:
        try:
            params = own_params(problem, inputs)
        except RuntimeError as error:
            return [_failure("compile error", error)] * len(configs)
        found: list[Kernel | str] = []
        for config in configs:
            apply(params, config, problem, self.gpu)
            key = problem.precision, problem.layout, problem.batch > 1, str(params)
            try:
                if key not in self._kernels:
                    self._kernels[key] = Kernel.compile(problem, params, inputs)
                found.append(self._kernels[key])
            except (RuntimeError, IndexError) as error:  # Both are C++'s.
                found.append(_failure("compile error", error))
        return found

    def _blank_inputs(self, problem: Problem) -> list[torch.Tensor]:
        def blank(operand: str) -> torch.Tensor:
            size, dtype = storage_elements(problem, operand), dtype_of(problem, operand)
            return view_as(problem, operand, torch.empty(size, dtype=dtype, device=self._device))

        return [blank("a"), blank("b")]


def obstacles(problem: Problem) -> Iterator[tuple[str, str]]:
    """What the backend ranks, but is not built here."""
    for field in ("bias", "beta", "activation"):
        if getattr(problem, field):
            yield field, "nvFuser's kernels are built without it; leave it out"
    if problem.d.dtype != problem.a.dtype:
        yield "precision", "nvFuser's matmul gives the type of its inputs; give bf16 or fp16"
    if not problem.d.row_major:
        yield "layout", "nvFuser makes its own output; give a row-major one"
    for name, matrix in {"a": problem.a, "b": problem.b, "d": problem.d}.items():
        if matrix.ld != matrix.contiguous_extent:
            yield f"ld{name}", "nvFuser schedules only dense matrices; leave it out"


def _failure(stage: str, error: Exception) -> str:
    """Raises what is not the config's doing."""
    if is_out_of_memory(error):
        raise error
    # nvFuser ends its messages with a stack trace.
    return reason_for(stage, RuntimeError(str(error).partition("\nException raised")[0]))
