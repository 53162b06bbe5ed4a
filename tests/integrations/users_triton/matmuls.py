"""Kernels in the styles that users bring, each with a function that launches it."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


def config(m, n, k, stages, warps, pre_hook=None, **more):
    knobs = {"BLOCK_SIZE_M": m, "BLOCK_SIZE_N": n, "BLOCK_SIZE_K": k} | more
    return triton.Config(knobs, num_stages=stages, num_warps=warps, pre_hook=pre_hook)


def sizes(config):
    return (*list(config.kwargs.values())[:3], config.num_stages, config.num_warps)


def survivors(kernel):
    """Later releases of Triton do not time a lone config."""
    return list(getattr(kernel, "configs_timings", [kernel.best_config]))


def run_once(launch, quantiles):
    launch()
    return [1.0] * 3


def _grid(m, n):
    return lambda meta: (triton.cdiv(m, meta["BLOCK_SIZE_M"]), triton.cdiv(n, meta["BLOCK_SIZE_N"]))


@triton.jit
def strided(
    a_ptr, b_ptr, c_ptr, M, N, K,
    stride_am, stride_ak, stride_bk, stride_bn, stride_cm, stride_cn,
    BLOCK_SIZE_M: tl.constexpr, BLOCK_SIZE_N: tl.constexpr, BLOCK_SIZE_K: tl.constexpr,
    GROUP_SIZE_M: tl.constexpr = 1, STAGES: tl.constexpr = None, TWICE: tl.constexpr = False,
):  # fmt: skip
    """STAGES overrides the pipeline's depth. TWICE loads a second B, as a gated MLP does."""
    rows = tl.program_id(0) * BLOCK_SIZE_M + tl.arange(0, BLOCK_SIZE_M)[:, None]
    columns = tl.program_id(1) * BLOCK_SIZE_N + tl.arange(0, BLOCK_SIZE_N)[None, :]
    total = tl.zeros((BLOCK_SIZE_M, BLOCK_SIZE_N), tl.float32)
    for step in tl.range(tl.cdiv(K, BLOCK_SIZE_K), num_stages=STAGES):
        ks = step * BLOCK_SIZE_K + tl.arange(0, BLOCK_SIZE_K)
        a_at = a_ptr + rows * stride_am + ks[None, :] * stride_ak
        b_at = b_ptr + ks[:, None] * stride_bk + columns * stride_bn
        a = tl.load(a_at, (rows < M) & (ks[None, :] < K), 0.0)
        within_b = (ks[:, None] < K) & (columns < N)
        total = tl.dot(a, tl.load(b_at, within_b, 0.0), total)
        if TWICE:
            total = tl.dot(a, tl.load(b_at + K * N, within_b, 0.0), total)
    c_at = c_ptr + rows * stride_cm + columns * stride_cn
    tl.store(c_at, total.to(c_ptr.dtype.element_ty), (rows < M) & (columns < N))


def launch_strided(kernel, a, b, **options):
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    kernel[_grid(m, n)](a, b, c, m, n, k, *a.stride(), *b.stride(), *c.stride(), **options)
    return c


@triton.heuristics({"BLOCK_SIZE_K": lambda args: args["group_k"]})
@triton.jit
def scaled(
    A, B, C, As, Bs, M, N, K, group_n, group_k, stride_am, stride_bn, stride_cm,
    BLOCK_SIZE_M: tl.constexpr, BLOCK_SIZE_N: tl.constexpr, BLOCK_SIZE_K: tl.constexpr,
):  # fmt: skip
    """As in serving engines: int8, weights of n by k, and a scale for each block."""
    rows = (tl.program_id(0) * BLOCK_SIZE_M + tl.arange(0, BLOCK_SIZE_M)[:, None]) % M
    columns = (tl.program_id(1) * BLOCK_SIZE_N + tl.arange(0, BLOCK_SIZE_N)[None, :]) % N
    total = tl.zeros((BLOCK_SIZE_M, BLOCK_SIZE_N), tl.float32)
    steps = tl.cdiv(K, group_k)
    for step in range(steps):
        ks = step * BLOCK_SIZE_K + tl.arange(0, BLOCK_SIZE_K)
        a = tl.load(A + rows * stride_am + ks[None, :], ks[None, :] < K, 0)
        b = tl.load(B + columns * stride_bn + ks[:, None], ks[:, None] < K, 0)
        scale = tl.load(As + rows * steps + step) * tl.load(Bs + columns // group_n * steps + step)
        total += tl.dot(a, b).to(tl.float32) * scale
    tl.store(C + rows * stride_cm + columns, total)


def launch_scaled(kernel, x, w):
    (m, k), n, group = x.shape, len(w), 256
    c, steps = torch.empty(m, n), triton.cdiv(k, group)
    scales = torch.full((m, steps), 0.5), torch.full((triton.cdiv(n, group), steps), 2.0)
    kernel[_grid(m, n)](
        x, w, c, *scales, M=m, N=n, K=k, group_n=group, group_k=group,
        stride_am=x.stride(0), stride_bn=w.stride(0), stride_cm=n,
    )  # fmt: skip
    return c


@triton.jit
def described(
    a_desc, b_desc, c_desc, M, N, K,
    BLOCK_SIZE_M: tl.constexpr, BLOCK_SIZE_N: tl.constexpr, BLOCK_SIZE_K: tl.constexpr,
):  # fmt: skip
    row, column = tl.program_id(0) * BLOCK_SIZE_M, tl.program_id(1) * BLOCK_SIZE_N
    total = tl.zeros((BLOCK_SIZE_M, BLOCK_SIZE_N), tl.float32)
    for step in range(tl.cdiv(K, BLOCK_SIZE_K)):
        start = step * BLOCK_SIZE_K
        total = tl.dot(a_desc.load([row, start]), b_desc.load([column, start]).T, total)
    c_desc.store([row, column], total.to(tl.float16))


def set_block_shapes(args):
    m, n, k = (args[f"BLOCK_SIZE_{axis}"] for axis in "MNK")
    for name, shape in (("a_desc", [m, k]), ("b_desc", [n, k]), ("c_desc", [m, n])):
        args[name].block_shape = shape


def launch_described(kernel, x, w):
    (m, k), n = x.shape, len(w)
    c = x.new_empty(m, n)
    kernel[_grid(m, n)](*(TensorDescriptor.from_tensor(t, [1, 1]) for t in (x, w, c)), m, n, k)
    return c
