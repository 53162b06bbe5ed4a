"""The few configs that take the place of Inductor's list for one operation."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch._inductor import config as inductor_config
from torch._inductor.utils import use_aten_gemm_kernels

from gemmwise.backends.inductor.releases import batch_obstacle, release_of
from gemmwise.hardware.gpus import Gpu
from gemmwise.integrations.inductor import templates as known
from gemmwise.integrations.inductor.guide import Guide
from gemmwise.integrations.inductor.problems import OPERATIONS, Posed, posed_by
from gemmwise.integrations.inductor.steering import gpu_of
from gemmwise.integrations.notices import log
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.rankings import Ranking

_NOTE = "gemmwise"


class Pick(NamedTuple):
    posed: Posed
    gpu: Gpu
    config: Config
    hint: int | None


def pick_of(choice: Any) -> Pick | None:
    """None for a choice that is not ours."""
    pick: Pick | None = getattr(choice, "annotations", {}).get(_NOTE)
    return pick


@dataclass(frozen=True)
class Shortlist:
    inputs: Any
    operation: str
    templates: list[Any]
    overrides: dict[str, dict[str, Any]]
    picks: list[Pick]
    params_of: Callable[[int | None, Config], Any]

    def instead_of(self, stock: Iterator[Any], template: Any) -> Iterator[Any]:
        if template.uid not in known.KERNELS:
            yield from stock
            return
        overrides = self.overrides.get(template.uid, {})
        offered = []
        for pick in self.picks:
            params = self.params_of(pick.hint, pick.config)
            # One split serves every hint, so two picks can come to the same choice.
            if pick.config.kernel != known.KERNELS[template.uid] or params in offered:
                continue
            offered.append(params)
            for choice in known.choices_of(
                self.inputs, template, self.operation, overrides, params
            ):
                choice.annotations[_NOTE] = pick
                yield choice

    def is_honoured_by(self, choices: list[Any]) -> bool:
        """Inductor can refuse a config, and may have refused them all."""
        return not self.picks or any(map(pick_of, choices))


def shortlist_for(
    guide: Guide, inputs: Any, templates: list[Any], operation: str, overrides: Any
) -> Shortlist | None:
    usable = known.offered(templates)
    if operation not in OPERATIONS or "tiled" not in usable or not (gpu := gpu_of(inputs.device())):
        return None
    overrides = dict(overrides or {})
    tiled_overrides = overrides.get(usable["tiled"].uid, {})
    tf32 = known.uses_tf32(inputs, usable["tiled"], operation)
    fast_accum = bool(tiled_overrides.get("USE_FAST_ACCUM", True))
    hints = [None] if guide.pins else [None, *inductor_config.multi_kernel_hints]
    problems = {hint: posed_by(inputs, operation, tf32, fast_accum, hint) for hint in hints}

    if obstacle := batch_obstacle(problems[None].problem.batch, release_of(torch.__version__)):
        raise InputError("batch", obstacle)

    usable.pop("persistent", None)
    if guide.tma and (template := known.persistent_template(inputs, problems[None].problem, gpu)):
        usable["persistent"] = template
        if operation == "scaled_mm":
            overrides[template.uid] = tiled_overrides | known.scale_recipes(inputs)
    splits = {}
    if "decompose_k" in usable:
        splits = known.split_params(inputs, usable["decompose_k"], operation)
        if known.must_split(templates, problems[None].problem.k):
            usable = {"decompose_k": usable["decompose_k"]}

    @functools.cache
    def params_of(hint: int | None, config: Config) -> Any | None:
        """Torch's own rules have the last word, since they vary with its release and settings."""
        if config.kernel == "decompose_k":
            return splits.get(config.split_k)
        template = usable.get(config.kernel)
        return template and known.tile_params(inputs, template, operation, config, hint)

    def is_usable(hint: int | None, config: Config) -> bool:
        return params_of(hint, config) is not None

    picks: list[Pick] = []
    for hint, posed in problems.items():
        ranking = guide.ranking(posed.problem, gpu, functools.partial(is_usable, hint))
        if not ranking.configs:
            return None
        if not (guide.pins and use_aten_gemm_kernels() and _favours_vendor(posed, ranking)):
            picks += (Pick(posed, gpu, entry.config, hint) for entry in ranking.configs)
    chosen = "; ".join(str(pick.config) for pick in picks) or "cuBLAS"
    log.info("Gemmwise, for %s %s: %s", operation, problems[None].problem, chosen)
    added = [template for template in usable.values() if template not in templates]
    return Shortlist(inputs, operation, [*templates, *added], overrides, picks, params_of)


def _favours_vendor(posed: Posed, ranking: Ranking) -> bool:
    """cuBLAS chooses anew for each size, where a pinned tile suits only the first."""
    if not posed.is_exact or ranking.vendor is None:
        return True
    return ranking.vendor.runtime_s <= ranking.configs[0].runtime_s
