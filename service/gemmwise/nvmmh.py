"""nvMatmulHeuristics' Python API, answered by Gemmwise. See docs/nvmmh.md.

import gemmwise.nvmmh as nvMatmulHeuristics

Run as a program, it prints a folder whose `nvMatmulHeuristics` is this module, for PYTHONPATH.
"""

import sys
from pathlib import Path

from gemmwise.integrations.nvmmh.enums import (
    NvMatmulHeuristicsBackendProperty,
    NvMatmulHeuristicsBackendPropertyCallbackKind,
    NvMatmulHeuristicsDependencyConfiguration,
    NvMatmulHeuristicsFlags,
    NvMatmulHeuristicsMatmulLayout,
    NvMatmulHeuristicsNvidiaGpu,
    NvMatmulHeuristicsSiliconMetric,
    NvMatmulHeuristicsSplitKKind,
    NvMatmulHeuristicsTarget,
    boolsToNvMatmulHeuristicsLayout,
    layoutToStr,
)
from gemmwise.integrations.nvmmh.interface import (
    NvMatmulHeuristicsInterface,
    NvMatmulHeuristicsInterfaceEx,
)
from gemmwise.integrations.nvmmh.structs import GemmConfig, MatmulProblem

__all__ = [
    "GemmConfig",
    "MatmulProblem",
    "NvMatmulHeuristicsBackendProperty",
    "NvMatmulHeuristicsBackendPropertyCallbackKind",
    "NvMatmulHeuristicsDependencyConfiguration",
    "NvMatmulHeuristicsFlags",
    "NvMatmulHeuristicsInterface",
    "NvMatmulHeuristicsInterfaceEx",
    "NvMatmulHeuristicsMatmulLayout",
    "NvMatmulHeuristicsNvidiaGpu",
    "NvMatmulHeuristicsSiliconMetric",
    "NvMatmulHeuristicsSplitKKind",
    "NvMatmulHeuristicsTarget",
    "boolsToNvMatmulHeuristicsLayout",
    "install",
    "layoutToStr",
]

_UPSTREAM = "nvMatmulHeuristics"


def install() -> None:
    """From now on, `import nvMatmulHeuristics` in this process gives this module."""
    # Upstream's package has a submodule of the same name, which some programs import from.
    globals()[_UPSTREAM] = ours = sys.modules[__name__]
    sys.modules[_UPSTREAM] = sys.modules[f"{_UPSTREAM}.{_UPSTREAM}"] = ours


if __name__ == "__main__":
    print(Path(__file__).with_name("integrations") / "nvmmh" / "on_path")
