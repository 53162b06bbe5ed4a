"""Operands for one launch of an engine's kernel, and its right output."""

import math

import torch

from gemmwise.backends.moe.backend import MoeBackend, expert_rows
from gemmwise.backends.problems import ceil_div
from gemmwise.types.problem import Problem
from gemmwise_kernels.measuring.check import GUARD, Checker
from gemmwise_kernels.moe.arguments import all_rows, scale_shape
from gemmwise_kernels.moe.sorting import REMOTE, assign_rows, order_rows
from gemmwise_kernels.triton.tensors import TORCH_DTYPES, Operands

_INT4_ZERO = 8
_ELEMENTS_AT_ONCE = 2**27


class Inputs:
    """In the engines' layouts: the weights are experts by n by k."""

    def __init__(self, problem: Problem, backend: MoeBackend, device: torch.device) -> None:
        self._problem, self._backend, self._device = problem, backend, device
        self.experts = assign_rows(problem)
        self._by_height: dict[int, dict[str, torch.Tensor]] = {}
        self._generator = torch.Generator(device).manual_seed(0)
        experts, n, k = len(expert_rows(problem)), problem.n, problem.k
        tokens = all_rows(problem) // (problem.routed_top_k or 1)
        scales_n, scales_k = scale_shape(problem, backend)
        a_type = TORCH_DTYPES[problem.a.dtype.name]
        is_int4, a_scales = problem.types.is_weight_only, problem.a.quantisation
        b_type = torch.uint8 if is_int4 else TORCH_DTYPES[problem.b.dtype.name]
        self.tensors = {
            "a": torch.empty(tokens, k, dtype=a_type, device=device),
            "b": torch.empty(experts, n, k // (1 + is_int4), dtype=b_type, device=device),
            "scale_a": self._scales(*(tokens, scales_k) if a_scales.lines else (1, 1)),
            "scale_b": self._scales(experts, scales_n, scales_k) * k**-0.5,
            "weights": self._scales(all_rows(problem)),
        }
        if is_int4:
            # With four bits in a scale, the kernel's 16-bit weights are exact.
            fraction, exponent = torch.frexp(self.tensors["scale_b"])
            self.tensors["scale_b"] = torch.ldexp(fraction.mul(16).round(), exponent - 4).to(a_type)
            shape = experts, ceil_div(n, 2), scales_k
            zero_points = torch.empty(shape, dtype=torch.uint8, device=device)
            self.tensors["zero_points"] = zero_points.random_(generator=self._generator)

    def _scales(self, *shape: int) -> torch.Tensor:
        return torch.rand(shape, generator=self._generator, device=self._device) + 0.5

    def fill(self, *, exact: bool) -> None:
        """Tensor cores add fp8 in about 14 bits, so if `exact`, it gets few enough -1s and 1s."""
        density = min(0.75, math.sqrt(2**20 / self._problem.k))
        for name in "ab":
            for part in self.tensors[name].view(-1).split(_ELEMENTS_AT_ONCE):
                if part.dtype == torch.uint8:
                    part.random_(generator=self._generator)
                    continue
                values = torch.randn(part.shape, generator=self._generator, device=self._device)
                if part.dtype == torch.int8:
                    values = values.mul_(16).clamp_(-127, 127)
                elif part.dtype.itemsize == 2:
                    values *= self._problem.k**-0.25
                elif exact:
                    values = values.sign() * (torch.special.erfc(values.abs() / 2**0.5) < density)
                part.copy_(values)
        for own in self._by_height.values():
            for name, tensor in self._sorted(own["sorted_rows"]).items():
                own[name].copy_(tensor)

    def buffers(self, tile_m: int, d: torch.Tensor) -> dict[str, torch.Tensor]:
        """By their names in a launch, which writes to `d`."""
        if tile_m not in self._by_height:
            order = order_rows(self._problem, self._backend, self.experts, tile_m)
            own = {name: each.to(self._device) for name, each in order._asdict().items()}
            self._by_height[tile_m] = own | self._sorted(own["sorted_rows"])
        return self.tensors | self._by_height[tile_m] | {"d": d}

    def _sorted(self, rows: torch.Tensor) -> dict[str, torch.Tensor]:
        """The second GEMM's rows, as the first leaves them for TMA. Any row serves as padding."""
        if "tma" not in self._backend.kernels or (self._problem.routed_top_k or 1) > 1:
            return {}
        a, scales = self.tensors["a"], self.tensors["scale_a"]
        return {
            "sorted_a": a.view(torch.uint8)[rows % len(a)].view(a.dtype),
            "sorted_scale_a": scales[rows % len(scales)],
        }

    def product(self, rows: torch.Tensor, expert: int) -> torch.Tensor:
        """In float64."""
        problem, tensors = self._problem, self.tensors
        tokens = rows // (problem.routed_top_k or 1)
        a = tensors["a"].view(torch.uint8)[tokens].view(tensors["a"].dtype).double()
        b, (lines, depth) = tensors["b"][expert], self._backend.scale_block(problem)
        if problem.a.quantisation.scale:
            own = tensors["scale_a"][tokens] if problem.a.quantisation.lines else tensors["scale_a"]
            a *= _spread(own, 1, depth, a)
        if problem.types.is_weight_only:
            zero: torch.Tensor | int = _INT4_ZERO
            b = _nibbles(b, dim=1)
            if problem.zero_points:
                zero = _spread(_nibbles(tensors["zero_points"][expert], 0), 1, depth, b)
            b = (b - zero) * _spread(tensors["scale_b"][expert].float(), 1, depth, b)
        elif problem.b.quantisation.scale:
            b = b.double() * _spread(tensors["scale_b"][expert], lines, depth, b)
        product: torch.Tensor = a @ b.double().T
        is_weighted = (problem.routed_top_k or 1) == 1
        return product * tensors["weights"][rows, None] if is_weighted else product


def _nibbles(packed: torch.Tensor, dim: int) -> torch.Tensor:
    """The low one comes first."""
    return torch.stack((packed & 15, packed >> 4), dim + 1).flatten(dim, dim + 1).float()


def _spread(
    scales: torch.Tensor, lines: int | None, depth: int | None, like: torch.Tensor
) -> torch.Tensor:
    """One for each element, or a shape that broadcasts to that."""
    spread = scales.repeat_interleave(lines or 1, 0).repeat_interleave(depth or 1, 1)
    return spread[: like.shape[0], : like.shape[1]]


class RoutedChecker(Checker):
    def __init__(self, problem: Problem, backend: MoeBackend, device: torch.device) -> None:
        self._inputs = Inputs(problem, backend, device)
        self._inputs.fill(exact=True)

        dtype, shape = TORCH_DTYPES[problem.d.dtype.name], (all_rows(problem), problem.n)
        size = math.prod(shape) + 2 * GUARD
        self._output = torch.full((size,), math.nan, dtype=dtype, device=device)
        self._expected = torch.full((size,), math.nan, device=device)
        d, expected = (each[GUARD:-GUARD].view(shape) for each in (self._output, self._expected))
        counts = [problem.remote_rows, *expert_rows(problem)]
        order = self._inputs.experts.argsort(stable=True).to(device)
        for expert, rows in enumerate(torch.split(order, counts), REMOTE):
            if expert != REMOTE and len(rows):
                expected[rows] = self._inputs.product(rows, expert).float()
        typical = float(expected.square().nanmean().sqrt())
        if backend.zeroes_remote_rows:
            expected[order[: problem.remote_rows]] = 0
        # Tensor cores truncate, so their error grows with k itself rather than with its root.
        absolute = typical * (2**-12 + problem.k * 2**-22)
        self._limits = torch.tensor([torch.finfo(dtype).eps, absolute], device=device)
        self._poison = None
        self.operands = Operands(self._inputs.tensors["a"], self._inputs.tensors["b"], d)

    def make_realistic(self, problem: Problem) -> None:
        self._inputs.fill(exact=False)

    def tensors(self, tile_m: int) -> dict[str, torch.Tensor]:
        return self._inputs.buffers(tile_m, self.operands.d)
