"""The configs that stock max-autotune times, to which benchmarks compare our picks."""

from gemmwise.backends.inductor.legality import rejections
from gemmwise.backends.inductor.operation import (
    decompose_k,
    is_deep,
    k_splits,
    offers_persistent,
    operation,
)
from gemmwise.backends.inductor.releases import NEWEST_TESTED_TORCH, Release
from gemmwise.backends.inductor.space import INT8_VARIANTS, Variant, clamped
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.config import Config
from gemmwise.types.problem import Problem

_MOST_SPLITS = 10

# For each tile, its (stages, warps).
_Tiles = dict[tuple[int, int, int], list[tuple[int, int]]]

_TILED: _Tiles = {
    (32, 32, 16): [(1, 2)], (32, 32, 128): [(2, 4)], (32, 64, 32): [(5, 8)],
    (64, 32, 32): [(5, 8)], (64, 32, 128): [(5, 4)],
    (64, 64, 16): [(2, 4)], (64, 64, 32): [(2, 4)], (64, 64, 64): [(3, 8)], (64, 64, 128): [(5, 4)],
    (64, 128, 32): [(3, 4), (4, 8)], (64, 128, 64): [(3, 4)], (64, 128, 128): [(4, 4)],
    (128, 64, 32): [(3, 4), (4, 8)], (128, 128, 32): [(2, 8), (3, 4)],
    (128, 128, 64): [(3, 4), (5, 8)], (128, 128, 128): [(4, 8)],
}  # fmt: skip
_WIDE: _Tiles = {(128, 256, 64): [(4, 8)]}
_PERSISTENT: _Tiles = {
    (128, 128, 64): [(3, 8), (4, 8), (5, 4), (5, 8)], (128, 128, 128): [(3, 4), (3, 8)],
    (128, 256, 64): [(3, 8)], (256, 128, 64): [(4, 8)],
}  # fmt: skip
_FP8_TILED: _Tiles = {
    **{
        (m, n, k): [(stages, 2 if n <= 64 else 4) for stages in range(2, 7)]
        for m in (16, 32) for n in (32, 64, 128, 256) for k in (32, 64)
    },
    (64, 16, 256): [(5, 4)], (64, 32, 32): [(5, 2)], (64, 32, 64): [(5, 2)],
    (64, 32, 256): [(5, 4)], (64, 128, 32): [(4, 4)], (64, 128, 64): [(4, 4)],
    (64, 128, 128): [(2, 4), (3, 4)], (64, 256, 32): [(4, 4)], (64, 256, 128): [(4, 4)],
    (128, 32, 32): [(4, 4)], (128, 32, 64): [(4, 4)], (128, 64, 32): [(4, 4)],
    (128, 64, 64): [(4, 4)], (128, 128, 32): [(4, 4)], (128, 128, 128): [(2, 4), (4, 4)],
    (128, 256, 32): [(3, 8)], (128, 256, 128): [(4, 8)], (256, 64, 32): [(4, 4)],
    (256, 64, 128): [(4, 4)], (256, 128, 32): [(3, 8)], (256, 128, 128): [(2, 4), (2, 8), (3, 8)],
}  # fmt: skip
_FP8_PERSISTENT: _Tiles = {
    (64, 32, 256): [(5, 4)], (64, 128, 256): [(4, 4)], (64, 256, 128): [(4, 4)],
    (128, 128, 64): [(3, 8), (4, 8)], (128, 256, 128): [(3, 8)],
    (128, 128, 128): [(3, 4), (3, 8), (4, 4), (4, 8), (5, 4), (5, 8), (6, 8)],
}  # fmt: skip


def default_configs(
    problem: Problem, gpu: Gpu, release: Release = NEWEST_TESTED_TORCH
) -> list[Config]:
    """Those that fit the GPU. An empty list leaves only cuBLAS."""
    configs = listed_configs(problem, gpu, release)
    rejected = rejections(problem, gpu, configs)
    return [config for index, config in enumerate(configs) if index not in rejected]


def listed_configs(
    problem: Problem, gpu: Gpu, release: Release = NEWEST_TESTED_TORCH, *, tma: bool = False
) -> list[Config]:
    """All that Inductor tries to compile, fit or not. `tma` is its switch for that template."""
    decomposed = [decompose_k(split) for split in k_splits(problem, release)[:_MOST_SPLITS]]
    # Before 2.15, a very long k got no Triton template, even if no divisor suited it.
    if is_deep(problem, times=2) and (decomposed or release < (2, 15)):
        return decomposed
    name = operation(problem)
    tiled, persistent = _TILED | (_WIDE if release >= (2, 13) else {}), _PERSISTENT
    if name == "scaled_mm":
        tiled, persistent = _FP8_TILED, _FP8_PERSISTENT
    lists = {"tiled": list(INT8_VARIANTS) if name == "int_mm" else _variants(tiled)}
    if tma and offers_persistent(problem, gpu):
        lists["persistent"] = _variants(persistent)
    return decomposed + [
        Config(kernel, *variant)
        for kernel, variants in lists.items()
        for variant in clamped(problem, variants)
    ]


def _variants(tiles: _Tiles) -> list[Variant]:
    return [(*tile, *pair) for tile, pairs in tiles.items() for pair in pairs]
