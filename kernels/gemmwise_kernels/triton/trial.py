"""Telling a config that Triton refuses from a Triton that can compile nothing. Needs no GPU."""

import contextlib
from collections.abc import Iterator

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from gemmwise.hardware.architectures import architecture_of
from gemmwise_kernels.processes.compile_pool import CannotCompileError
from gemmwise_kernels.processes.reasons import reason_for
from gemmwise_kernels.triton.device.harness import square


def target_of(arch: int) -> GPUTarget:
    return GPUTarget("cuda", arch, architecture_of(arch).warp_size)


@contextlib.contextmanager
def ruling_out_the_toolchain(arch: int) -> Iterator[None]:
    """After an error, raise `CannotCompileError` instead if a known-good kernel fails too."""
    try:
        yield
    except Exception:
        _compile_afresh(arch)
        raise


def _compile_afresh(arch: int) -> None:
    """A kernel from the cache would say nothing of today's assembler or disk."""
    with triton.knobs.compilation.scope():
        triton.knobs.compilation.always_compile = True
        try:
            source = ASTSource(square, signature={"pointer": "*fp16"})
            triton.compile(source, target=target_of(arch))
        except Exception as error:  # A broken toolchain raises any type.
            reason = reason_for("a known-good kernel failed to compile", error)
            raise CannotCompileError(reason) from None
