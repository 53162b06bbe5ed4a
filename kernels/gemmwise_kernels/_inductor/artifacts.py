"""What a compile process hands back: enough to launch without Inductor or Triton's compiler."""

from dataclasses import dataclass, field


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
    scratch_bytes: int
    """For each CTA, to hold the TMA descriptors that it makes."""
    smem_bytes: int
    tensor_memory_columns: int
    launch_metadata: tuple[int, ...]


@dataclass(frozen=True)
class Subgraph:
    """The module that Inductor generates for decompose-K. Its kernels are in Triton's cache."""

    source: str = field(repr=False)


@dataclass(frozen=True)
class Failure:
    reason: str


Artifact = TemplateKernel | Subgraph | Failure
