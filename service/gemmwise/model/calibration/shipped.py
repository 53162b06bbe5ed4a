"""The calibrations in the package, and how they carry over to GPUs that nobody has measured."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gemmwise.backends import find_backend
from gemmwise.backends.base import Backend
from gemmwise.hardware.gpus import Gpu, find_gpu
from gemmwise.model.calibration.calibration import OTHER_CLASSES, UNFITTED_SPREAD, Calibration
from gemmwise.model.calibration.libraries import MAIN_FAMILY, libraries_of
from gemmwise.model.physics.constants import SCALING, Constants

if TYPE_CHECKING:
    from gemmwise.model.calibration.scorecard import Scorecard

FOLDER = Path(__file__).parents[1] / "calibrations"
SUFFIX = ".calibration"
SCORECARD_SUFFIX = ".scorecard.json.gz"
OUR_KERNELS = "triton"
_COMPILER_CONSTANTS = (
    "mma_sync_efficiency", "fma_conflict_cost", "read_issue_share", "partial_line_cost",
    *SCALING,
)  # fmt: skip
_BEYOND_HOPPER = {"lockstep_share": 0.1}
"""Priors for what no timing on Hopper shows. The defaults are those of older stored fits."""


@functools.cache
def shipped_scorecards() -> dict[str, "Scorecard"]:
    """By revision."""
    from gemmwise.model.calibration.scorecard import Scorecard  # An answer needs none.

    cards = (Scorecard.from_bytes(file.read_bytes()) for file in _files(SCORECARD_SUFFIX))
    return {card.revision: card for card in cards if card}


@functools.lru_cache(maxsize=256)
def shipped_calibration(gpu: Gpu, backend: Backend) -> Calibration:
    """The GPU's own calibration, or else the nearest one carried over, or else bare physics."""
    files = _packaged()
    # Only those are read that `nearest` would use.
    first = sorted(files, key=lambda each: _remoteness(each[0], each[1], gpu, backend))[:1]
    if all(its_gpu != gpu.name for _, its_gpu in first):
        first += (subject for subject in files if subject[1] == gpu.name)
    return nearest([_read(files[subject]) for subject in first], gpu, backend)


def nearest(calibrations: Sequence[Calibration], gpu: Gpu, backend: Backend) -> Calibration:
    """A custom backend starts from its base's calibration, and any other from our kernels'."""
    bare = Calibration.unfitted(gpu, backend)
    base = backend.built_in
    family = base.name

    if not calibrations:
        return bare
    source = min(calibrations, key=lambda each: _remoteness(each.backend, each.gpu, gpu, backend))
    carried = carried_over(source, gpu, bare)
    if source.backend != family and base.has_geometry:
        # The network and some constants learned the habits of Triton's compiler.
        constants = {n: v for n, v in carried.constants.items() if n not in _COMPILER_CONSTANTS}
        carried = dataclasses.replace(
            bare,
            constants=constants,
            offsets=carried.offsets,
            vendor=carried.vendor,
            vendor_offsets=carried.vendor_offsets,
        )
    if source.gpu == gpu.name:
        return carried
    # cuBLAS's time does not depend on the backend.
    if own := next((each for each in calibrations if each.gpu == gpu.name and each.vendor), None):
        return dataclasses.replace(carried, vendor=own.vendor, vendor_offsets=own.vendor_offsets)
    return dataclasses.replace(
        carried, vendor=(), libraries=libraries_of(gpu), limits={OTHER_CLASSES: 1.0}
    )


def _remoteness(its_backend: str, its_gpu: str, gpu: Gpu, backend: Backend) -> tuple[float, ...]:
    source, base = find_gpu(its_gpu), backend.built_in
    return (
        its_backend != base.name,
        its_backend != base.resembles,
        its_backend != OUR_KERNELS,
        source != gpu,
        source.architecture.distance(gpu.architecture),
        abs(math.log(_balance(source) / _balance(gpu))),
    )


def carried_over(source: Calibration, gpu: Gpu, bare: Calibration) -> Calibration:
    """What `source` can honestly say about the GPU and kernels that the unfitted `bare` is for."""
    origin = find_gpu(source.gpu)
    same_kernels = (source.backend, source.kernel_version) == (bare.backend, bare.kernel_version)
    if origin == gpu and same_kernels:
        return source
    if origin.architecture != gpu.architecture:
        return _on_another_architecture(source, gpu, bare)
    return dataclasses.replace(
        source,
        gpu=bare.gpu,
        backend=bare.backend,
        kernel_version=bare.kernel_version,
        base=bare.base,
        classes=(),
        spread=max(source.spread, UNFITTED_SPREAD),
    )


def _on_another_architecture(source: Calibration, gpu: Gpu, bare: Calibration) -> Calibration:
    origin, arch, c = find_gpu(source.gpu), gpu.architecture, source.physics
    here, there = (libraries_of(each)[MAIN_FAMILY].library for each in (gpu, origin))
    constants = {
        **source.constants,
        "launch_s": c.launch_s * here.launch_s / there.launch_s,
        "dram_efficiency": min(c.dram_efficiency * here.bandwidth_share / there.bandwidth_share, 1),
    }
    if origin.architecture.wide_instruction:
        constants |= _BEYOND_HOPPER
    if find_backend(source.backend).has_geometry:
        return dataclasses.replace(bare, constants=constants)

    # The instruction with the peak is taken to be as efficient as wgmma is on Hopper.
    strength = 1.0
    if arch.tensor_memory_columns:
        constants["tcgen05_efficiency"] = c.wgmma_efficiency
    elif not arch.wide_instruction:
        constants["mma_sync_efficiency"] = c.wgmma_efficiency
        constants["read_issue_share"] = Constants().read_issue_share
        # On Hopper our kernels use mma.sync only for small tiles, so their network favours those.
        strength = 0.5 if source.backend == OUR_KERNELS else 1.0
    # Triton's habits are much the same everywhere, but no range was learned here.
    return dataclasses.replace(
        bare,
        constants=constants,
        corrections=tuple(each.elsewhere(strength) for each in source.corrections),
        kernel_factors=source.kernel_factors,
        contenders=source.contenders,
    )


@functools.cache
def _packaged() -> dict[tuple[str, str], Path]:
    """By the backend and the GPU, which a file is named after."""
    named = ((file.stem.partition("-"), file) for file in _files(SUFFIX))
    return {(backend, find_gpu(gpu).name): file for (backend, _, gpu), file in named}


@functools.cache
def _read(file: Path) -> Calibration:
    return Calibration.from_bytes(file.read_bytes())


def _files(suffix: str) -> list[Path]:
    return sorted(FOLDER.glob(f"*{suffix}"))


def _balance(gpu: Gpu) -> float:
    return gpu.fp16_tflops / gpu.bandwidth_gbs
