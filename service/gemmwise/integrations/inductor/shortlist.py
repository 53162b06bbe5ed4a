"""The few configs that take the place of Inductor's list for one operation."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch._inductor import config as inductor_config
from torch._inductor.utils import use_aten_gemm_kernels
from torch._inductor.virtualized import V

from gemmwise.answers import Ranking
from gemmwise.config import Config
from gemmwise.gpus import Gpu
from gemmwise.integrations.inductor import templates as known
from gemmwise.integrations.inductor.guide import Guide
from gemmwise.integrations.inductor.problems import OPERATIONS, Posed, posed_by
from gemmwise.integrations.inductor.steering import gpu_of
from gemmwise.integrations.notices import log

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

    def instead_of(self, stock: Iterator[Any], template: Any) -> Iterator[Any]:
        if template.uid not in known.KERNELS:
            yield from stock
            return
        picks = [pick for pick in self.picks if pick.config.kernel == known.KERNELS[template.uid]]
        if picks and picks[0].config.kernel == "decompose_k":
            example = next(stock, None)
            splits = {pick.config.split_k: pick for pick in reversed(picks)} if example else {}
            for pick in reversed(splits.values()):
                yield _noted(known.split_choice(example, pick.config.split_k), pick)
            return
        overrides = self.overrides.get(template.uid, {})
        for pick in picks:
            for choice in known.template_choices(
                self.inputs, template, self.operation, overrides, pick.config, pick.hint
            ):
                yield _noted(choice, pick)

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

    usable.pop("persistent", None)
    if guide.tma and (template := known.persistent_template(inputs, problems[None].problem, gpu)):
        usable["persistent"] = template
        if operation == "scaled_mm":
            overrides[template.uid] = tiled_overrides | known.scale_recipes(inputs)
    k = inputs.mnk_symbolic()[2]

    def is_usable(config: Config) -> bool:
        return config.kernel in usable and (
            config.split_k == 1 or V.graph.sizevars.statically_known_multiple_of(k, config.split_k)
        )

    picks: list[Pick] = []
    for hint, posed in problems.items():
        ranking = guide.ranking(posed.problem, gpu, is_usable)
        if not ranking.configs:
            return None
        if not (guide.pins and use_aten_gemm_kernels() and _favours_vendor(posed, ranking)):
            picks += (Pick(posed, gpu, entry.config, hint) for entry in ranking.configs)
    chosen = "; ".join(str(pick.config) for pick in picks) or "cuBLAS"
    log.info("Gemmwise, for %s %s: %s", operation, problems[None].problem, chosen)
    added = [template for template in usable.values() if template not in templates]
    return Shortlist(inputs, operation, [*templates, *added], overrides, picks)


def _favours_vendor(posed: Posed, ranking: Ranking) -> bool:
    """cuBLAS chooses anew for each size, where a pinned tile suits only the first."""
    if not posed.is_exact or ranking.vendor is None:
        return True
    return ranking.vendor.runtime_s <= ranking.configs[0].runtime_s


def _noted(choice: Any, pick: Pick) -> Any:
    choice.annotations[_NOTE] = pick
    return choice
