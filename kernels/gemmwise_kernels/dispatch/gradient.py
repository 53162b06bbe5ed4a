"""The gradient of `matmul`."""

from collections.abc import Callable
from typing import Any

import torch
from torch._library.custom_ops import CustomOpDef

from gemmwise.types.errors import GemmwiseError

_aten = torch.ops.aten
# From the gradient of an activation's output and its input, the gradient of its input.
_BEFORE_ACTIVATION: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "relu": lambda grad, x: _aten.threshold_backward(grad, x, 0),
    "gelu": _aten.gelu_backward,
    "gelu_tanh": lambda grad, x: _aten.gelu_backward(grad, x, approximate="tanh"),
    "silu": _aten.silu_backward,
    "sigmoid": lambda grad, x: _aten.sigmoid_backward(grad, x.sigmoid()),
    "tanh": lambda grad, x: _aten.tanh_backward(grad, x.tanh()),
}


def register_gradient(operator: CustomOpDef) -> None:
    """The gradient is two more calls of the operator."""

    def save(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        a, b, c, bias, _, _, offsets, ctx.alpha, ctx.beta, activation, *_, ctx.cublas = inputs
        ctx.activation = _BEFORE_ACTIVATION.get((activation or "").strip().lower())
        ctx.save_for_backward(a, b, c, bias, offsets)

    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        a, b, c, bias, offsets = ctx.saved_tensors
        if b.dtype.itemsize == 1 or b.dtype == torch.int32:
            raise GemmwiseError(
                "matmul has no gradient with 8-bit inputs or 4-bit ones; use torch.no_grad()"
            )

        def product(*tensors: torch.Tensor | None, dtype: torch.dtype | None = None) -> Any:
            settings = ctx.alpha, ctx.beta, None, dtype, True, None, ctx.cublas
            return operator(*tensors, None, None, offsets, *settings)

        if ctx.activation:
            # The forward pass never stored the activation's input.
            grad = ctx.activation(grad, product(a, b, c, bias, dtype=grad.dtype))
        left, right = a, grad.to(a.dtype)
        wants_a, wants_b, wants_c, wants_bias = ctx.needs_input_grad[:4]
        grad_a = product(right, b.mT, None, None).sum_to_size(a.shape) if wants_a else None
        if b.dim() == 2 and offsets is None:
            # A shared b gets one long product, rather than a batch of them to add up.
            left, right = left.flatten(end_dim=-2), right.flatten(end_dim=-2)
        return (
            grad_a,
            product(left.mT, right, None, None).sum_to_size(b.shape) if wants_b else None,
            (grad * ctx.beta).sum_to_size(c.shape) if wants_c else None,
            grad.flatten(end_dim=-2).sum(0).view(bias.shape) if wants_bias else None,
            *[None] * (len(ctx.needs_input_grad) - 4),
        )

    operator.register_autograd(backward, setup_context=save)
