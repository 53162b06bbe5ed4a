"""What is compiled: one GEMM, or a transformer block."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn import functional

from gemmwise.types.problem import Problem
from gemmwise_kernels.triton.tensors import TORCH_DTYPES, storage_elements, view_as

# Llama 3 8B, on two sequences of 2,048 tokens.
_TOKENS, _HIDDEN, _INTERMEDIATE, _HEAD, _KV_HEADS = (2, 2048), 4096, 14336, 128, 8


class Program(NamedTuple):
    function: Callable[..., torch.Tensor]
    inputs: list[torch.Tensor]
    expected: torch.Tensor


def gemm(problem: Problem, operation: str, device: torch.device) -> Program:
    def matrix(name: str) -> torch.Tensor:
        dtype = TORCH_DTYPES[getattr(problem, name).dtype.name]
        values = torch.randn(storage_elements(problem, name), device=device)
        return view_as(problem, name, (values * (8 if dtype == torch.int8 else 0.25)).to(dtype))

    def scaled_mm(*operands: torch.Tensor) -> torch.Tensor:
        a, b, scale_a, scale_b = operands[:4]
        bias = operands[4] if problem.bias else None
        return torch._scaled_mm(
            a, b, scale_a, scale_b, bias, out_dtype=output, use_fast_accum=problem.fast_accum
        )

    output = TORCH_DTYPES[problem.d.dtype.name]
    factors, added = [matrix("a"), matrix("b")], [matrix("d")] if problem.beta else []
    if problem.bias:
        added = [torch.randn(problem.n, device=device, dtype=output)]
    if operation == "scaled_mm":
        sizes = [(problem.m, 1), (1, problem.n)] if problem.scaling == "row" else [(), ()]
        scales = [0.5 + torch.rand(size, device=device) for size in sizes]
        inputs = [*factors, *scales, *added]
        return Program(scaled_mm, inputs, scaled_mm(*inputs))
    torch.backends.cuda.matmul.allow_tf32 = problem.types.multiplied.name == "tf32"
    call = getattr(torch, "_int_mm" if operation == "int_mm" else operation)
    inputs = [*added, *factors]
    return Program(lambda *operands: call(*operands), inputs, call(*inputs))


def block(device: torch.device) -> Program:
    kv = _KV_HEADS * _HEAD
    shapes = (
        (_HIDDEN + 2 * kv, _HIDDEN), (_HIDDEN, _HIDDEN),
        (2 * _INTERMEDIATE, _HIDDEN), (_HIDDEN, _INTERMEDIATE),
    )  # fmt: skip
    weights = [torch.randn(shape, device=device) / shape[1] ** 0.5 for shape in shapes]
    inputs = [t.bfloat16() for t in (torch.randn(*_TOKENS, _HIDDEN, device=device), *weights)]
    return Program(_block, inputs, _block(*(tensor.float() for tensor in inputs)))


def _block(x: torch.Tensor, *weights: torch.Tensor) -> torch.Tensor:
    qkv, out, gate_up, down = weights
    kv = _KV_HEADS * _HEAD
    projected = functional.linear(functional.rms_norm(x, (_HIDDEN,), eps=1e-5), qkv)
    q, k, v = (
        torch.unflatten(part, -1, (-1, _HEAD)).transpose(1, 2)
        for part in projected.tensor_split([_HIDDEN, _HIDDEN + kv], dim=-1)
    )
    attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    x = x + functional.linear(attended.transpose(1, 2).flatten(2), out)
    gate, up = functional.linear(functional.rms_norm(x, (_HIDDEN,), eps=1e-5), gate_up).chunk(2, -1)
    return x + functional.linear(functional.silu(gate) * up, down)
