"""Grouped mm, whose choices Inductor generates without asking its choices class."""

import ast
from typing import Any

import gemmwise
from gemmwise.integrations.inductor import pinning
from gemmwise.integrations.inductor.policy import Policy
from gemmwise.integrations.inductor.problems import gpu_of, operand_of
from gemmwise.types.config import Config
from gemmwise.types.problem import Problem
from gemmwise.types.tensors import Operand, problem_of

_NAMES = ("triton_grouped_mm_", "triton_scaled_grouped_mm_")


def is_grouped(choices: list[Any]) -> bool:
    return any(map(_is_template, choices))


def narrowed(policy: Policy, choices: list[Any]) -> list[Any] | None:
    """Ranked as our own persistent kernel, which works the same way."""
    if not (gpu := gpu_of(choices[0].layout.device)):
        return None
    if policy.pins and (vendor := pinning.vendor_among(choices)):
        return vendor
    templates = [choice for choice in choices if _is_template(choice)]
    ranking = gemmwise.rank(_problem(templates[0]), gpu, candidates=map(_config, templates))
    best = [templates[entry.index or 0] for entry in ranking.configs]
    if not best:
        return None
    if policy.pins:
        return best[:1]
    return [choice for choice in choices if not _is_template(choice)] + best[: policy.wide_top_k]


def _is_template(choice: Any) -> bool:
    return bool(choice.name.startswith(_NAMES))


def _config(choice: Any) -> Config:
    facts = choice.info_dict()
    tile_m, tile_k, tile_n = ast.literal_eval(facts["tile_shape"])
    return Config("persistent", tile_m, tile_n, tile_k, facts["num_stages"], facts["num_warps"])


def _problem(choice: Any) -> Problem:
    """Group sizes are data, so they are taken as equal, as Inductor takes them for timing."""
    a, b, *rest = map(operand_of, choice.input_nodes)
    fields: dict[str, Any] = {"scaling": "row"} if len(rest) > 1 else {}
    if len(a.sizes) == 2 or len(b.sizes) == 2:
        axis = "n" if len(a.sizes) == 3 else "m" if len(b.sizes) == 3 else "k"
        total = {"m": a.sizes[-2], "n": b.sizes[-1], "k": a.sizes[-1]}[axis]
        count = rest[-1].sizes[0]
        sizes = [total // count + (group < total % count) for group in range(count)]
        fields |= {"groups": sizes, "group_axis": axis}
        a, b = (Operand(each.dtype, each.sizes[-2:], each.strides[-2:]) for each in (a, b))
    return problem_of(a, b, output=choice.layout.dtype, **fields)
