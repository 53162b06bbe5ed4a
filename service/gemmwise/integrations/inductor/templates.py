"""Which of Inductor's templates may run an operation, and their choices for our configs."""

import copy
from collections.abc import Iterator
from typing import Any

from torch._inductor import config as inductor_config
from torch._inductor.kernel import mm
from torch._inductor.kernel_template_choice import make_ktc_generator
from torch._inductor.template_heuristics.registry import get_template_heuristic
from torch._inductor.template_heuristics.triton import GemmConfig
from torch._inductor.utils import can_use_tma
from torch._inductor.virtualized import V

from gemmwise.backends.inductor.operation import offers_persistent
from gemmwise.config import Config
from gemmwise.gpus import Gpu
from gemmwise.integrations.inductor.problems import is_aligned, starts_aligned
from gemmwise.problem import Problem

KERNELS = {
    "triton::mm": "tiled",
    "triton::bmm": "tiled",
    "triton::mm_persistent_tma": "persistent",
    "triton::scaled_mm_device_tma_epilogue_scaling": "persistent",
    "decompose_k": "decompose_k",
}


def offered(templates: list[Any]) -> dict[str, Any]:
    """Those that the model knows, by its names for them."""
    found = {KERNELS[template.uid]: template for template in templates if template.uid in KERNELS}
    # With a very long k, only the exhaustive search keeps this one.
    return {"tiled": mm.mm_template} | found if "decompose_k" in found else found


def persistent_template(inputs: Any, problem: Problem, gpu: Gpu) -> Any | None:
    """Inductor's own switch for it can specialise dynamic sizes, and breaks native matmul."""
    matrices = inputs.mat1mat2()
    is_possible = (
        offers_persistent(problem, gpu)
        and not V.graph.cpp_wrapper
        and not inductor_config.triton.enable_template_tma_store
        and all(len(matrix.get_size()) == 2 and _always_suits_tma(matrix) for matrix in matrices)
        and can_use_tma(*matrices)
    )
    if not is_possible:
        return None
    if problem.types.is_fp8:
        return mm.scaled_mm_device_tma_epilogue_scaling_template
    return mm.persistent_tma_mm_template


def scale_recipes(inputs: Any) -> dict[str, int]:
    a, b, scale_a, scale_b = inputs.nodes()[:4]
    options = mm.get_scaling_options(a, b, scale_a.get_size(), scale_b.get_size())
    return {f"SCALE_RECIPE_{name}": each.value for name, each in zip("AB", options, strict=True)}


def uses_tf32(inputs: Any, template: Any, operation: str) -> bool:
    """Later releases ignore the global setting for small sizes."""
    return bool(_heuristic(template, operation).get_extra_kwargs(inputs, operation)["ALLOW_TF32"])


def template_choices(
    inputs: Any,
    template: Any,
    operation: str,
    overrides: dict[str, Any],
    config: Config,
    hint: int | None,
) -> Iterator[Any]:
    """Inductor derives every other option from the tile, `EVEN_K` among them."""
    # The heuristic is a singleton. Its copy must not clamp what the model has already fitted.
    heuristic = copy.copy(_heuristic(template, operation))
    tile = config.tile_m, config.tile_n, config.tile_k
    wanted = GemmConfig(
        *tile, config.stages, config.warps, group_m=config.swizzle, hint_override=hint
    )
    heuristic.mm_configs = heuristic.exhaustive_configs = [wanted]
    heuristic.should_scale_configs = False
    return make_ktc_generator(
        template=template,
        cs=heuristic.get_template_configs(inputs, operation),
        extra_kwargs=heuristic.get_extra_kwargs(inputs, operation),
        overrides=overrides,
        layout=inputs.output_layout(),
        inputs=heuristic.adjust_kernel_inputs(inputs, operation),
    )


def split_choice(stock: Any, split_k: int) -> Any:
    """Like one of Inductor's own choices of decompose-K, with another split."""
    params = type(stock.params)(stock.params.to_kwargs() | {"k_split": split_k})
    return type(stock)(stock.template, params, stock.extra_kwargs, stock.layout, stock.inputs)


def _heuristic(template: Any, operation: str) -> Any:
    return get_template_heuristic(template.uid, "cuda", operation)


def _always_suits_tma(matrix: Any) -> bool:
    """Inductor's check goes by the sizes first seen, and overlooks where a view starts."""
    element = matrix.get_dtype().itemsize
    return starts_aligned(matrix) and all(
        is_aligned((size if stride == 1 else stride) * element)
        for size, stride in zip(matrix.get_size(), matrix.get_stride(), strict=True)
    )
