"""Compiling the kernel with NVRTC. Needs no torch or GPU."""

import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from triton.runtime.cache import get_cache_manager

from gemmwise.backends.base import WGMMA_ROWS
from gemmwise.backends.hopper.layout import MOST_STAGES, ROOM_BYTES
from gemmwise.backends.hopper.space import PINGPONG
from gemmwise.types.config import Config
from gemmwise.types.errors import GemmwiseError
from gemmwise.types.problem import Problem
from gemmwise_kernels.processes.compile_pool import CannotCompileError

SYMBOL = "gemmwise_hopper"
_FOLDER = Path(__file__).with_name("device")
_MAIN = "gemm.cu"
_OPTIONS = (b"--gpu-architecture=sm_90a", b"--std=c++17")
_CUBIN = "gemm.cubin"


class Variant(NamedTuple):
    """All that a binary depends on. Stages, clusters and splits are left to the launch."""

    type: str
    alpha: bool
    bias: bool
    activation: str
    swap: bool
    turns: int
    """The warp groups that take tiles in turn."""
    groups: int
    """Those that divide a tile's rows."""
    blocks: int
    """Of 64 rows, for each group."""
    parts: int
    """Instructions side by side."""
    width: int

    @classmethod
    def of(cls, problem: Problem, config: Config, alpha: bool = False) -> "Variant":
        down, across = "nm" if config.swap_operands else "mn"
        sides = vars(config)
        return cls(
            type="bf16" if problem.a.dtype.name == "bf16" else "f16",
            alpha=alpha,
            bias=problem.bias,
            activation=problem.activation or "none",
            swap=config.swap_operands,
            turns=2 if config.kernel == PINGPONG else 1,
            groups=sides[f"tile_{down}"] // sides[f"warp_{down}"],
            blocks=sides[f"warp_{down}"] // WGMMA_ROWS,
            parts=sides[f"tile_{across}"] // sides[f"instr_{across}"],
            width=sides[f"instr_{across}"],
        )


def cubin_of(variant: Variant) -> bytes:
    """From Triton's cache on disk, if it is there."""
    sources = {**_sources(), "variant.cuh": _variant_header(variant)}
    key = repr((sources, _OPTIONS, _nvrtc().nvrtcVersion()[1:]))
    cache = get_cache_manager(hashlib.sha256(key.encode()).hexdigest())
    path = cache.get_file(_CUBIN) or cache.put(_compile(sources), _CUBIN)
    return Path(path).read_bytes()


def build(variant: Variant) -> None:
    """What the processes of a pool run."""
    cubin_of(variant)


def checked(result: Sequence[Any]) -> Any:
    """The value of a call to NVRTC or the driver, which comes after its status."""
    status, *values = result
    if status:
        raise GemmwiseError(f"CUDA answered {status.name}")
    return values[0] if values else None


@functools.cache
def _nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        checked(nvrtc.nvrtcVersion())
    except (ImportError, RuntimeError) as error:
        raise CannotCompileError(
            f"cuda-bindings and NVRTC are needed, which come with torch's wheels: {error}"
        ) from None
    return nvrtc


@functools.cache
def _sources() -> dict[str, str]:
    return {path.name: path.read_text() for path in sorted(_FOLDER.glob("*.cu*"))}


def _variant_header(variant: Variant) -> str:
    """An asm statement must name each of its registers, so `wgmma` is written for its width."""
    constants = variant._asdict() | {"most_stages": MOST_STAGES, "barriers": ROOM_BYTES}
    kind, activation = constants.pop("type"), constants.pop("activation")
    count = variant.width // 2
    instruction = f"wgmma.mma_async.sync.aligned.m64n{variant.width}k16.f32.{kind}.{kind}"
    return f"""
#define TYPE "{kind}"
#define ACTIVATION {activation}
#define TRANSPOSE "{".trans" * variant.swap}"
constexpr int {", ".join(f"{name.upper()} = {value:d}" for name, value in constants.items())};

FN void wgmma(float* sums, u64 left, u64 right, u32 adds) {{
  asm volatile("{{ .reg .pred p; setp.ne.u32 p, %{count + 2}, 0; {instruction}"
               "{{{", ".join(f"%{index}" for index in range(count))}}},"
               "%{count}, %{count + 1}, p, 1, 1, 0, 0; }}"
               : {", ".join(f'"+f"(sums[{index}])' for index in range(count))}
               : "l"(left), "l"(right), "r"(adds));
}}
"""


def _compile(sources: dict[str, str]) -> bytes:
    nvrtc = _nvrtc()
    files = {name.encode(): text.encode() for name, text in sources.items()}
    main = files.pop(_MAIN.encode())
    program = checked(
        nvrtc.nvrtcCreateProgram(main, _MAIN.encode(), len(files), [*files.values()], [*files])
    )
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(_OPTIONS), [*_OPTIONS])
        if status:
            log = bytes(checked(nvrtc.nvrtcGetProgramLogSize(program)))
            nvrtc.nvrtcGetProgramLog(program, log)
            raise GemmwiseError(f"{status.name}: {log[:-1].decode()}")
        cubin = bytes(checked(nvrtc.nvrtcGetCUBINSize(program)))
        checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return cubin
    finally:
        nvrtc.nvrtcDestroyProgram(program)
