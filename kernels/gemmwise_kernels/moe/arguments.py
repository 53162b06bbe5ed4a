"""One launch of an engine's kernel, with the arguments that the engine's launcher would give.

They are matched by name, so one list serves both engines. It needs neither torch nor a GPU.
"""

import functools
import inspect
from typing import Any, NamedTuple

import triton
import triton.language as tl

from gemmwise.backends.moe.backend import DTYPE_NAMES, KERNELS, MoeBackend, dtype_name, expert_rows
from gemmwise.backends.moe.resources import swaps
from gemmwise.backends.problems import ceil_div
from gemmwise.backends.table import ConfigTable
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.config import Config
from gemmwise.types.errors import GemmwiseError
from gemmwise.types.moe import engine_config
from gemmwise.types.problem import Problem
from gemmwise_kernels.moe.source import GROUPED_WEIGHTS_KERNEL, KERNEL, KernelSource, kernel_in

_TYPES = {"bf16": "bf16", "fp16": "fp16", "e4m3": "fp8e4nv", "int8": "i8", "int4": "u8"}
_EARLY_LAUNCH_ROWS = 512
# They only bound masks and the grid, so one binary serves every batch.
_UNSPECIALISED = ("EM", "num_valid_tokens")


class Buffer(NamedTuple):
    """Stands for a tensor, or with a `box`, for its TMA descriptor."""

    name: str
    type: str
    box: tuple[int, ...] = ()


class Parameter(NamedTuple):
    name: str
    type: str
    constant: Any = None
    is_aligned: bool = False


class Variant(NamedTuple):
    """All that a compiler needs."""

    source: KernelSource
    kernel: str
    parameters: tuple[Parameter, ...]
    warps: int
    stages: int
    dependent_launch: bool


class Launch(NamedTuple):
    variant: Variant
    ctas: int
    arguments: tuple[Any, ...]
    """One for each of the kernel's parameters."""


def all_rows(problem: Problem) -> int:
    return problem.m + problem.remote_rows


def sorted_length(problem: Problem, tile_m: int) -> int:
    """Room for the worst routing, in which every expert on every GPU pads its last tile."""
    rows = all_rows(problem)
    experts = round(len(expert_rows(problem)) * rows / problem.m)
    return min(rows + (experts + 1) * (tile_m - 1), rows * tile_m)


def scale_shape(problem: Problem, backend: MoeBackend) -> tuple[int, int]:
    """Of one expert's weights: along n, and along k."""
    lines, depth = backend.scale_block(problem)
    return ceil_div(problem.n, lines or problem.n), ceil_div(problem.k, depth or problem.k)


def plan_launch(
    source: KernelSource, backend: MoeBackend, problem: Problem, gpu: Gpu, config: Config
) -> Launch:
    name = GROUPED_WEIGHTS_KERNEL if problem.types.is_weight_only else KERNEL
    known = _arguments(backend, problem, gpu, config)
    parameters, arguments = [], []
    for each in _parameters_of(source, name):
        if (value := known.get(each.name, each.default)) is each.empty:
            raise GemmwiseError(
                f"{name} in {source.path} takes {each.name}, which Gemmwise does not know; "
                "upgrade Gemmwise, or leave out measuring"
            )
        arguments.append(value)
        parameters.append(_parameter(each, value, source))
    is_dependent = any(each.name == "USE_GDC" and each.constant for each in parameters)
    variant = Variant(source, name, tuple(parameters), config.warps, config.stages, is_dependent)
    ctas = ceil_div(known["EM"], config.tile_m) * ceil_div(problem.n, config.tile_n)
    return Launch(variant, ctas, tuple(arguments))


@functools.cache
def _parameters_of(source: KernelSource, name: str) -> tuple[inspect.Parameter, ...]:
    return tuple(inspect.signature(kernel_in(source, name).fn).parameters.values())


def _parameter(declared: inspect.Parameter, value: Any, source: KernelSource) -> Parameter:
    """Specialised as Triton would."""
    name = declared.name
    if isinstance(value, Buffer):
        if value.box:
            return Parameter(name, f"tensordesc<{value.type}{list(value.box)}>")
        return Parameter(name, f"*{value.type}", is_aligned=True)
    if name in _UNSPECIALISED or name in source.run_time:
        return Parameter(name, "u1" if isinstance(value, bool) else "i32")
    if declared.annotation is tl.constexpr or value in (None, 1):
        return Parameter(name, "constexpr", value)
    return Parameter(name, "i32" if value < 2**31 else "i64", is_aligned=value % 16 == 0)


def _arguments(backend: MoeBackend, problem: Problem, gpu: Gpu, config: Config) -> dict[str, Any]:
    table, dtype, n, k = (
        ConfigTable.of(KERNELS, [config]),
        dtype_name(problem),
        problem.n,
        problem.k,
    )
    a, b, d = (_TYPES[matrix.dtype.name] for matrix in (problem.a, problem.b, problem.d))
    top_k, rows = problem.routed_top_k or 1, all_rows(problem)
    is_unsorted, is_int4 = backend.skips_sort(problem), problem.types.is_weight_only
    is_swapped = bool(swaps(problem, gpu, table)[0])
    is_sorted, by_tma = (bool(each[0]) for each in backend.tma_use(problem, gpu, table))
    a_name, a_scales = ("sorted_a", "sorted_scale_a") if is_sorted else ("a", "scale_a")
    has_a_scales, has_b_scales = problem.a.dtype.bits == 8, dtype is not None
    by_line, by_block = problem.scaling == "row", problem.rescales_sums
    scales_n, scales_k = scale_shape(problem, backend)
    line_bytes = k // 2 if is_int4 else k
    group_n, group_k = backend.scale_block(problem) if by_block else (0, 0)
    is_dependent = gpu.architecture.has_dependent_launch and not triton.knobs.runtime.interpret
    return {
        **engine_config(config),
        "a_ptr": Buffer(a_name, a),
        "a_desc": Buffer(a_name, a, (config.tile_m, config.tile_k)) if is_sorted else None,
        "b_ptr": Buffer("b", b),
        "b_desc": Buffer("b", b, (1, config.tile_n, config.tile_k)) if by_tma else None,
        "c_ptr": Buffer("d", d),
        "a_scale_ptr": Buffer(a_scales, "fp32") if has_a_scales else None,
        "b_scale_ptr": Buffer("scale_b", a if is_int4 else "fp32") if has_b_scales else None,
        "b_zp_ptr": Buffer("zero_points", "u8") if problem.zero_points else None,
        "topk_weights_ptr": Buffer("weights", "fp32"),
        "sorted_token_ids_ptr": None if is_unsorted else Buffer("sorted_rows", "i32"),
        "expert_ids_ptr": Buffer("tile_experts", "i32"),
        "num_tokens_post_padded_ptr": Buffer("padded_length", "i32"),
        "N": n,
        "K": k,
        "EM": sorted_length(problem, config.tile_m),
        "num_valid_tokens": rows,
        "stride_am": k,
        "stride_ak": 1,
        "stride_be": n * line_bytes,
        "stride_bn": line_bytes,
        "stride_bk": 1,
        "stride_cm": n,
        "stride_cn": 1,
        "stride_asm": scales_k * (has_a_scales and (by_line or by_block)),
        "stride_ask": int(has_a_scales and (by_line or by_block)),
        "stride_bse": scales_n * scales_k * has_b_scales,
        "stride_bsn": scales_k * (by_line or by_block or is_int4),
        "stride_bsk": int(by_line or by_block or is_int4),
        "stride_bze": ceil_div(n, 2) * scales_k * problem.zero_points,
        "stride_bzn": scales_k * problem.zero_points,
        "stride_bzk": int(problem.zero_points),
        "group_n": group_n,
        "group_k": group_k,
        "group_size": problem.b.quantisation.depth,
        "has_zp": problem.zero_points,
        "top_k": top_k,
        "MUL_ROUTED_WEIGHT": top_k == 1,
        "compute_type": tl.dtype(d),
        **{f"use_{name}": name == dtype for name in filter(None, DTYPE_NAMES.values())},
        "per_channel_quant": by_line and has_a_scales,
        "per_out_ch_quant": by_line,
        "naive_block_assignment": is_unsorted,
        "USE_TMA_B": by_tma,
        "USE_GDC": is_dependent,
        "GDC_EARLY": is_dependent and rows // top_k <= _EARLY_LAUNCH_ROWS,
        **dict.fromkeys(("SWAP_AB", "swap_ab"), is_swapped),
        **dict.fromkeys(("even_Ks", "block_k_diviable"), k % config.tile_k == 0),
        # Biases, adapters, fused sums and sorted outputs are all off.
        **dict.fromkeys(("bias_ptr", "b_bias_ptr", "add_mask_ptr")),
        **dict.fromkeys(("stride_bbe", "stride_bbn", "stride_bias_e", "stride_bias_n"), 0),
        **dict.fromkeys(("HAS_BIAS", "c_sorted", "MASK_OUTPUT"), False),
        **dict.fromkeys(("FUSE_ADD_TO_OUTPUT", "FUSE_SUM_ALL_REDUCE"), False),
        **dict.fromkeys(("SPLIT_K", "ROUTER_TOPK"), 1),
    }
