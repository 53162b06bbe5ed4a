"""Kernels with the signatures and traits of well-known ones, for sizes that the tiles divide."""

import triton
import triton.language as tl


@triton.jit
def _corner(tile, N, BM: tl.constexpr, BN: tl.constexpr):
    return tile // (N // BN) * BM, tile % (N // BN) * BN


@triton.jit
def _block(base, first, start, pitch, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return base + (first + tl.arange(0, ROWS))[:, None] * pitch + start + tl.arange(0, COLUMNS)


@triton.jit
def _step(total, left, right):
    return total + tl.dot(left, tl.trans(right))


@triton.jit
def own_descriptors(
    a_ptr, b_ptr, c_ptr, M, N, K,
    BLOCK_SIZE_M: tl.constexpr, BLOCK_SIZE_N: tl.constexpr, BLOCK_SIZE_K: tl.constexpr,
    TMA: tl.constexpr = True,
):  # fmt: skip
    """As in the tutorial on persistent kernels."""
    if TMA:
        lefts = tl.make_tensor_descriptor(a_ptr, [M, K], [K, 1], [BLOCK_SIZE_M, BLOCK_SIZE_K])
        rights = tl.make_tensor_descriptor(b_ptr, [N, K], [K, 1], [BLOCK_SIZE_N, BLOCK_SIZE_K])
    tiles = M // BLOCK_SIZE_M * (N // BLOCK_SIZE_N)
    for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
        row, column = _corner(tile, N, BLOCK_SIZE_M, BLOCK_SIZE_N)
        total = tl.zeros((BLOCK_SIZE_M, BLOCK_SIZE_N), tl.float32)
        for start in range(0, K, BLOCK_SIZE_K):
            if TMA:
                left, right = lefts.load([row, start]), rights.load([column, start])
            else:
                left = tl.load(_block(a_ptr, row, start, K, BLOCK_SIZE_M, BLOCK_SIZE_K))
                right = tl.load(_block(b_ptr, column, start, K, BLOCK_SIZE_N, BLOCK_SIZE_K))
            total = _step(total, left, right)
        tl.store(_block(c_ptr, row, column, N, BLOCK_SIZE_M, BLOCK_SIZE_N), total)


@triton.jit
def gated(
    x_ptr, w1_ptr, w3_ptr, out_ptr, M, N, K,
    BLOCK_SIZE_M: tl.constexpr, BLOCK_SIZE_N: tl.constexpr, BLOCK_SIZE_K: tl.constexpr,
    GATED: tl.constexpr = True,
):  # fmt: skip
    row, column = _corner(tl.program_id(0), N, BLOCK_SIZE_M, BLOCK_SIZE_N)
    gate = tl.zeros((BLOCK_SIZE_M, BLOCK_SIZE_N), tl.float32)
    up = tl.zeros((BLOCK_SIZE_M, BLOCK_SIZE_N), tl.float32)
    for start in range(0, K, BLOCK_SIZE_K):
        x = tl.load(_block(x_ptr, row, start, K, BLOCK_SIZE_M, BLOCK_SIZE_K))
        w = tl.load(_block(w1_ptr, column, start, K, BLOCK_SIZE_N, BLOCK_SIZE_K))
        gate = _step(gate, x, w)
        if GATED:
            w = tl.load(_block(w3_ptr, column, start, K, BLOCK_SIZE_N, BLOCK_SIZE_K))
            product = tl.dot(x, tl.trans(w))
            up += product
    tl.store(_block(out_ptr, row, column, N, BLOCK_SIZE_M, BLOCK_SIZE_N), gate * up)


@triton.jit
def gated_descriptors(
    desc_input, desc_Wg, desc_Wu, desc_A, dim,
    BLOCK_SIZE_M: tl.constexpr, BLOCK_SIZE_N: tl.constexpr, BLOCK_SIZE_K: tl.constexpr,
):  # fmt: skip
    """As in Liger's MLP, whose A is the output."""
    row, column = tl.program_id(0) * BLOCK_SIZE_M, tl.program_id(1) * BLOCK_SIZE_N
    gate = tl.zeros((BLOCK_SIZE_M, BLOCK_SIZE_N), tl.float32)
    up = tl.zeros_like(gate)
    for start in range(0, dim, BLOCK_SIZE_K):
        x = desc_input.load([0, row, start]).reshape(BLOCK_SIZE_M, BLOCK_SIZE_K)
        gate = tl.dot(x, desc_Wg.load([column, start]).T, acc=gate)
        up = tl.dot(x, desc_Wu.load([column, start]).T, acc=up)
    desc_A.store([0, row, column], (gate * up)[None].to(desc_input.dtype))


@triton.jit
def shared_zeros(
    x_ptr, w_ptr, out_ptr, M, N, K, RANK: tl.constexpr,
    BLOCK_SIZE_M: tl.constexpr, BLOCK_SIZE_N: tl.constexpr, BLOCK_SIZE_K: tl.constexpr,
):  # fmt: skip
    """Three products, or else one and a low-rank adapter's."""
    first = second = tl.zeros((BLOCK_SIZE_M, BLOCK_SIZE_N), tl.float32)
    third = first
    low = tl.zeros((BLOCK_SIZE_M, RANK), tl.float32)
    for start in range(0, K, BLOCK_SIZE_K):
        x = tl.load(_block(x_ptr, 0, start, K, BLOCK_SIZE_M, BLOCK_SIZE_K))
        first = _step(first, x, tl.load(_block(w_ptr, 0, start, K, BLOCK_SIZE_N, BLOCK_SIZE_K)))
        if RANK:
            low = _step(low, x, tl.load(_block(w_ptr, 0, start, K, RANK, BLOCK_SIZE_K)))
        else:
            w = tl.load(_block(w_ptr, BLOCK_SIZE_N, start, K, BLOCK_SIZE_N, BLOCK_SIZE_K))
            second, third = _step(second, x, w), _step(third, x, -w)
    total = first + second * third + tl.sum(low, 1)[:, None]
    tl.store(_block(out_ptr, 0, 0, N, BLOCK_SIZE_M, BLOCK_SIZE_N), total)


@triton.jit
def untransposed(
    a_ptr, b_ptr, c_ptr, M, N, K,
    BLOCK_SIZE_M: tl.constexpr, BLOCK_SIZE_N: tl.constexpr, BLOCK_SIZE_K: tl.constexpr,
):  # fmt: skip
    lefts = tl.make_tensor_descriptor(a_ptr, [M, K], [K, 1], [BLOCK_SIZE_M, BLOCK_SIZE_K])
    rights = tl.make_tensor_descriptor(b_ptr, [K, N], [N, 1], [BLOCK_SIZE_K, BLOCK_SIZE_N])
    row, column = _corner(tl.program_id(0), N, BLOCK_SIZE_M, BLOCK_SIZE_N)
    total = tl.zeros((BLOCK_SIZE_M, BLOCK_SIZE_N), tl.float32)
    for start in range(0, K, BLOCK_SIZE_K):
        total = tl.dot(lefts.load([row, start]), rights.load([start, column]), total)
    tl.store(_block(c_ptr, row, column, N, BLOCK_SIZE_M, BLOCK_SIZE_N), total)


@triton.jit
def halves(
    a_ptr, b_ptr, c_ptr, M, N, K,
    BLOCK_SIZE_M: tl.constexpr, BLOCK_SIZE_N: tl.constexpr, BLOCK_SIZE_K: tl.constexpr,
):  # fmt: skip
    """Two accumulators that make up one tile."""
    HALF: tl.constexpr = BLOCK_SIZE_N // 2
    row, column = _corner(tl.program_id(0), N, BLOCK_SIZE_M, BLOCK_SIZE_N)
    near = tl.zeros((BLOCK_SIZE_M, HALF), tl.float32)
    far = tl.zeros((BLOCK_SIZE_M, HALF), tl.float32)
    for start in range(0, K, BLOCK_SIZE_K):
        a = tl.load(_block(a_ptr, row, start, K, BLOCK_SIZE_M, BLOCK_SIZE_K))
        near += tl.dot(a, tl.load(_block(b_ptr, start, column, N, BLOCK_SIZE_K, HALF)))
        far += tl.dot(a, tl.load(_block(b_ptr, start, column + HALF, N, BLOCK_SIZE_K, HALF)))
    tl.store(_block(c_ptr, row, column, N, BLOCK_SIZE_M, HALF), near)
    tl.store(_block(c_ptr, row, column + HALF, N, BLOCK_SIZE_M, HALF), far)


@triton.jit
def scaled_and_swapped(
    a, b, c, input, scales, M, N, K,
    BLOCK_SIZE_M: tl.constexpr, BLOCK_SIZE_N: tl.constexpr, BLOCK_SIZE_K: tl.constexpr,
):  # fmt: skip
    """As in Flash Linear Attention, `input` is only added. As in torchao, steps have scales."""
    row, column = _corner(tl.program_id(0), N, BLOCK_SIZE_M, BLOCK_SIZE_N)
    total = tl.zeros((BLOCK_SIZE_N, BLOCK_SIZE_M), tl.float32)
    step = tl.zeros_like(total)
    for start in range(0, K, BLOCK_SIZE_K):
        left = tl.load(_block(a, row, start, K, BLOCK_SIZE_M, BLOCK_SIZE_K))
        right = tl.load(_block(b, column, start, K, BLOCK_SIZE_N, BLOCK_SIZE_K))
        step = tl.dot(right, left.T)
        total += step * tl.load(scales + start // BLOCK_SIZE_K)
    added = tl.load(_block(input, row, column, N, BLOCK_SIZE_M, BLOCK_SIZE_N))
    tl.store(_block(c, row, column, N, BLOCK_SIZE_M, BLOCK_SIZE_N), total.T + added)


@triton.jit
def grouped(
    group_a_ptrs, group_b_ptrs, group_c_ptrs, group_gemm_sizes, group_size,
    BLOCK_SIZE_M: tl.constexpr, BLOCK_SIZE_N: tl.constexpr, BLOCK_SIZE_K: tl.constexpr,
):  # fmt: skip
    """As in the tutorial on grouped GEMMs, all sizes are in the GPU's memory."""
    for group in range(group_size):
        side = tl.load(group_gemm_sizes + group)
        a = tl.load(group_a_ptrs + group).to(tl.pointer_type(tl.float16))
        b = tl.load(group_b_ptrs + group).to(tl.pointer_type(tl.float16))
        c = tl.load(group_c_ptrs + group).to(tl.pointer_type(tl.float16))
        total = tl.zeros((BLOCK_SIZE_M, BLOCK_SIZE_N), tl.float32)
        for start in range(0, side, BLOCK_SIZE_K):
            left = tl.load(_block(a, 0, start, side, BLOCK_SIZE_M, BLOCK_SIZE_K))
            total += tl.dot(left, tl.load(_block(b, start, 0, side, BLOCK_SIZE_K, BLOCK_SIZE_N)))
        tl.store(_block(c, 0, 0, side, BLOCK_SIZE_M, BLOCK_SIZE_N), total)
