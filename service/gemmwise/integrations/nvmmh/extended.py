"""Upstream's extended interface: one GPU, and a precision for each call."""

from typing import Any

from gemmwise.hardware.gpus import Gpu
from gemmwise.integrations.nvmmh import structs
from gemmwise.integrations.nvmmh.answering import Answerer, InProcess
from gemmwise.integrations.nvmmh.enums import (
    NvMatmulHeuristicsFlags,
    NvMatmulHeuristicsMatmulLayout,
    NvMatmulHeuristicsNvidiaGpu,
    NvMatmulHeuristicsSiliconMetric,
    NvMatmulHeuristicsTarget,
)
from gemmwise.integrations.nvmmh.handles import BackendState, state_of
from gemmwise.integrations.nvmmh.interface import Entries, NvMatmulHeuristicsInterface
from gemmwise.model import Calibration
from gemmwise.types.checks import flag
from gemmwise.types.problem import Problem

_PHYSICS_ALONE = InProcess(Calibration.unfitted)


class NvMatmulHeuristicsInterfaceEx(NvMatmulHeuristicsInterface):
    """A call without a precision takes the attribute `precision`, which starts as HSS.

    Without `load_discovery_implicitly`, uncalibrated physics answers for a precision and layout
    until they are loaded or committed. The keyword-only arguments are those of the base class.
    """

    def __init__(
        self,
        backend: NvMatmulHeuristicsTarget = NvMatmulHeuristicsTarget.GENERIC,
        path: str | None = None,
        flags: int = NvMatmulHeuristicsFlags.NONE,
        load_discovery_implicitly: bool = True,
        gpu: NvMatmulHeuristicsNvidiaGpu | Gpu | str | None = None,
        *,
        url: str | None = None,
        token: str | None = None,
        method: str = "profiler",
        cache: str = "cold",
    ) -> None:
        super().__init__(
            backend, "HSS", path, flags, gpu=gpu, url=url, token=token, method=method, cache=cache
        )
        self.load_discovery_implicitly = flag(
            "load_discovery_implicitly", load_discovery_implicitly
        )
        self._loaded: set[tuple[str, str]] = set()

    def resetLibraryState(self) -> None:
        super().resetLibraryState()
        self._loaded.clear()

    def loadInternalDiscoverySet(
        self, matmulLayout: NvMatmulHeuristicsMatmulLayout, precision: str | None = None
    ) -> bool:
        """False for a precision that is unknown."""
        return self._load(matmulLayout, precision or self.precision)

    def get(
        self, problem: structs.nvmmhMatmulProblem, count: int, precision: str | None = None
    ) -> Entries:
        return self._get(problem, count, None, precision or self.precision, None)

    def getEx(
        self,
        problem: structs.nvmmhMatmulProblem,
        count: int,
        backend: Any,
        precision: str | None = None,
    ) -> Entries:
        state = state_of("backend", BackendState, backend)
        return self._get(problem, count, state, precision or self.precision, None)

    def estimateRuntime(
        self,
        problem: structs.nvmmhMatmulProblem,
        kernel_config: structs.nvmmhKernelConfiguration,
        precision: str | None = None,
    ) -> float:
        """In seconds."""
        metric = NvMatmulHeuristicsSiliconMetric.RUNTIME_S
        return self.estimateSiliconMetric(problem, kernel_config, metric, precision)

    def estimateSiliconMetric(
        self,
        problem: structs.nvmmhMatmulProblem,
        kernel_config: structs.nvmmhKernelConfiguration,
        metric: NvMatmulHeuristicsSiliconMetric,
        precision: str | None = None,
    ) -> float:
        return self._estimate(problem, kernel_config, metric, precision or self.precision, None)

    def _note_loaded(self, like: Problem) -> None:
        self._loaded.add((like.precision, like.layout))

    def _source_for(self, problem: Problem) -> Answerer:
        if self.load_discovery_implicitly or (problem.precision, problem.layout) in self._loaded:
            return self._source
        return _PHYSICS_ALONE
