"""What a compile process hands back: enough to launch without Inductor or Triton's compiler."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class TemplateKernel:
    """Its arguments are the inputs, the output and, if it has one, the workspace."""

    name: str
    source: str = field(repr=False)
    cubin: bytes = field(repr=False)
    inputs: tuple[str, ...]
    """Fields of `Operands`."""
    grid: tuple[int, int, int]
    workspace_bytes: int
    smem_bytes: int
    tensor_memory_columns: int
    metadata: dict[str, Any] = field(repr=False)
    """Triton's, from which its launcher is made."""
    packed_metadata: tuple[int, ...]


@dataclass(frozen=True)
class Subgraph:
    """The module that Inductor generates for decompose-K. Its kernels are in Triton's cache."""

    source: str = field(repr=False)


@dataclass(frozen=True)
class Failure:
    reason: str


@dataclass(frozen=True)
class Unrendered:
    """Inductor did not write the kernel, which says nothing of the config."""

    reason: str


Artifact = TemplateKernel | Subgraph | Failure | Unrendered
