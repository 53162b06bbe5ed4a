"""The layers of current models that the benchmarks use."""

import csv
import functools
from collections.abc import Iterator
from typing import NamedTuple

from gemmwise.backends.moe.backend import MoeBackend
from gemmwise.hardware.gpus import Gpu
from gemmwise.model import Calibration, shipped_calibration
from gemmwise.model.answers.moe import LayerModel
from gemmwise.types.config import Config
from gemmwise.types.moe import BATCH_SIZES, MoeConfig, MoeLayer, Routing, read_engine_config
from tests.benchmarks import SHAPES


class Listed(NamedTuple):
    name: str
    whole: MoeLayer
    layer: MoeLayer
    """On one GPU."""
    use: str
    """No fit sees a layer for `test` or `compare`. The latter is also timed against the engines."""


def listed_layers() -> list[Listed]:
    """The precisions alternate, so that a sweep which is cut short still has them all."""
    with (SHAPES / "moe-layers.csv").open() as file:
        return list(map(_listed, csv.DictReader(file)))


def sizes_of(layer: MoeLayer) -> tuple[int, int, int]:
    """A fit has seen a layer if it has seen these, under any engine, GPU or precision."""
    return layer.hidden, layer.intermediate, layer.experts


@functools.cache
def held_out_sizes() -> frozenset[tuple[int, int, int]]:
    return frozenset(sizes_of(each.layer) for each in listed_layers() if each.use != "fit")


def swept_batches(*, held_out: bool) -> Iterator[tuple[str, MoeLayer, int]]:
    """Each layer gets a batch size before any gets another, and the sizes vary at every step."""
    swept = [each for each in listed_layers() if (each.use != "fit") == held_out]
    for turn in range(len(BATCH_SIZES)):
        for number, (name, _, layer, _) in enumerate(swept):
            tokens = BATCH_SIZES[(5 * number + 7 * turn) % len(BATCH_SIZES)]
            yield f"{name}, {layer}, {tokens} tokens", layer, tokens


def layer_model(
    layer: MoeLayer, gpu: Gpu, backend: MoeBackend, calibration: Calibration | None = None
) -> LayerModel:
    """Under random routing, and without timings."""
    calibration = calibration or shipped_calibration(gpu, backend)
    return LayerModel(layer, Routing(), gpu, backend, calibration, lambda *_: ())


def configs_of(entry: MoeConfig) -> tuple[Config, Config]:
    """Of the two GEMMs."""
    return tuple(map(read_engine_config, entry.configs))


def _listed(row: dict[str, str]) -> Listed:
    number = {name: int(text) for name, text in row.items() if text.isdecimal()}
    tensor, expert = number["tensor_parallel"], number["expert_parallel"]

    def part(tensor: int, expert: int) -> MoeLayer:
        return MoeLayer(
            number["experts"] // expert, number["top_k"], number["hidden"],
            number["intermediate"] * expert // tensor, row["precision"], row["scaling"] or None,
            number.get("scale_block"), gated=number["gated"], expert_parallel=expert,
        )  # fmt: skip

    name = f"{row['model']} TP{tensor}" + f" EP{expert}" * (expert > 1)
    return Listed(name, part(1, 1), part(tensor, expert), row["use"])
