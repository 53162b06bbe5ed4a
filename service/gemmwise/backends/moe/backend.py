"""What the two engines' kernels share: their problems, their rules and their search space."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from gemmwise.backends.base import (
    Backend,
    Candidates,
    Footprint,
    Refusal,
    Rule,
    candidates_of,
    count_threads,
    refuse,
    smem_faults,
)
from gemmwise.backends.moe import registers, resources
from gemmwise.backends.moe.resources import TmaUse
from gemmwise.backends.problems import EPILOGUE_SCALES, check_size
from gemmwise.backends.table import Bools, ConfigTable, Ints
from gemmwise.backends.triton.legality import FOREIGN_FIELDS
from gemmwise.backends.triton.resources import ctas_that_fit, tensor_memory_columns
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.moe import ENGINE_KEYS, EngineConfig, MoeLayer
from gemmwise.types.problem import MAX_TILE, Problem
from gemmwise.types.quantisation import BLOCK_OF_B

KERNELS = ("tiled", "tma")
DTYPE_NAMES = {
    "TST": None, "HSH": None, "QQTST": "fp8_w8a8", "QQHSH": "fp8_w8a8", "BIT": "int8_w8a8",
    "BIH": "int8_w8a8", "TBTST": "int8_w8a16", "HBHSH": "int8_w8a16", "TUTST": "int4_w4a16",
    "HUHSH": "int4_w4a16",
}  # fmt: skip
"""The precisions that the kernels take, by their letters, under the engines' names."""

# Tiles along m, n and k, stages, warps and groups, as both engines' tuners try them.
_TUNED = (
    (16, 32, 64, 128, 256), (32, 64, 128, 256), (64, 128, 256), (2, 3, 4, 5), (4, 8),
    (1, 16, 32, 64),
)  # fmt: skip
TUNERS_SPACE = ConfigTable(
    KERNELS,
    np.array([(0, *tile, 1, 0, group) for *tile, group in itertools.product(*_TUNED)]).T.copy(),
)
_MOST_SUMS_PER_THREAD = 512
"""Beyond it, the assembler fails or takes minutes."""

Table = dict[str, EngineConfig]


def tiled(m: int, n: int, k: int, group: int, warps: int = 4, stages: int = 3) -> Config:
    return Config(KERNELS[0], m, n, k, stages, warps, swizzle=group)


def is_unusual(table: ConfigTable) -> Bools:
    """Outside the tuners' space, and the smaller tiles that the sweeps added to it."""
    found: Bools = ~(np.isin(table.stages, _TUNED[3]) & np.isin(table.warps, _TUNED[4]))
    sides = np.array([table.tile_n, table.tile_k])
    found |= (sides.min(axis=0) < 32) | (np.maximum(sides.max(axis=0), table.tile_m) > 256)
    return found


def dtype_name(problem: Problem) -> str | None:
    return DTYPE_NAMES[problem.types.letters]


def layer_dtype(layer: MoeLayer) -> str | None:
    return DTYPE_NAMES.get(layer.types.letters)


def expert_rows(problem: Problem) -> tuple[int, ...]:
    """A plain GEMM runs as a layer of one expert."""
    return problem.groups or (problem.m,)


class MoeBackend(Backend):
    kernels: tuple[str, ...] = KERNELS[:1]
    title: ClassVar[str]
    variable: ClassVar[str]
    """Names the folder of a user's tables."""
    replaced_folder: ClassVar[str | None] = None
    """Within the engine's package: its own tables, if the variable hides them."""
    slices_parallel_experts: ClassVar[bool] = False
    """Whether experts may be both dealt out among GPUs and cut into slices."""
    fuses_shared_expert: ClassVar[bool] = False
    """Whether some models' shared expert runs as one more of the routed ones."""
    tunes_down: ClassVar[bool] = False
    """Whether the second GEMM may have a config of its own, with the same BLOCK_SIZE_M."""
    zeroes_remote_rows: ClassVar[bool] = False
    """Whether rows for other GPUs' experts get tiles too, which only write zeros."""
    ctas_that_fit = staticmethod(ctas_that_fit)

    @abstractmethod
    def default_config(self, layer: MoeLayer, tokens: int, gpu: Gpu) -> Config:
        """What the engine runs without a table."""

    @abstractmethod
    def files(
        self, layer: MoeLayer, device_name: str, up: Table, down: Table, triton_version: str | None
    ) -> dict[str, Table]:
        """The tables, by their paths within the user's folder."""

    @abstractmethod
    def other_kernel(self, layer: MoeLayer, gpu: Gpu) -> str | None:
        """A warning, if the engine as it comes would run something else."""

    @abstractmethod
    def notes(self, layer: MoeLayer, gpu: Gpu) -> Iterator[str]:
        """What else someone who installs the tables should know."""

    def completed(
        self, layer: MoeLayer, tokens: int, gpu: Gpu, entry: Mapping[str, Any]
    ) -> dict[str, Any]:
        """A table's entry, with what the engine fills in. Raises if its keys would not launch."""
        for key in filter(str.isupper, ENGINE_KEYS):
            if key not in entry:
                raise InputError(key, f"is missing, and {self.title}'s kernel needs it")
        return dict(entry)

    def scale_block(self, problem: Problem) -> tuple[int | None, int | None]:
        """The weights that share a scale in the kernel: along n, and along k. None is all."""
        if problem.rescales_sums and problem.scale_block:
            return problem.scale_block, problem.scale_block
        return problem.b.quantisation.lines, problem.b.quantisation.depth

    @abstractmethod
    def narrows_k_tile(self, problem: Problem) -> bool:
        """Whether the launcher cuts a BLOCK_SIZE_K down to the scale block."""

    def as_launched(self, problem: Problem, table: ConfigTable) -> ConfigTable:
        """An engine without the kernel `tma` decides for itself where to use TMA."""
        launched = ConfigTable(KERNELS, table.values.copy(), table.knobs)
        np.minimum(launched.values[0], len(self.kernels) - 1, out=launched.values[0])
        if (depth := self.scale_block(problem)[1]) and self.narrows_k_tile(problem):
            np.minimum(launched.tile_k, depth, out=launched.tile_k)
        return launched

    def skips_sort(self, problem: Problem) -> bool:
        """Whether each row gets a tile of its own."""
        return False

    @abstractmethod
    def tma_use(self, problem: Problem, gpu: Gpu, table: ConfigTable) -> TmaUse: ...

    @abstractmethod
    def space(self, problem: Problem, gpu: Gpu) -> ConfigTable:
        """What the engine's tuner tries, and whatever else wins in the tables that it ships."""

    def check_problem(self, problem: Problem, gpu: Gpu) -> None:
        refuse(self._refusals(problem))
        gpu.peak_flops(problem.types)
        check_size(problem, gpu)

    def _refusals(self, problem: Problem) -> Iterator[Refusal]:
        lacks = f"the {self.name} backend has no kernel for"
        types, scales = problem.types, problem.b.quantisation
        yield (
            "precision",
            types.letters not in DTYPE_NAMES,
            f"{lacks} {types.name}: {self.title} runs such experts with other kernels, which read "
            "no table. It has bf16, fp16, fp8, int8_w8a8, int8_w8a16 and w4a16",
        )
        is_known = types.is_weight_only or scales in (*EPILOGUE_SCALES, BLOCK_OF_B)
        yield "scaling", not is_known, f"{lacks} {problem.scaling} scales"
        is_w8a16 = dtype_name(problem) == "int8_w8a16"
        yield "scaling", is_w8a16 and problem.scaling != "row", f"{lacks} such int8; give row"
        yield "layout", problem.layout != "TN_ROW_MAJOR", f"{lacks} it; give TN"
        yield "group_axis", problem.group_axis not in (None, "m"), f"{lacks} it; give m"
        for name in ("lda", "ldb", "ldd", "bias", "beta", "activation"):
            yield name, getattr(problem, name), f"{lacks} it; omit it"
        yield "batch", problem.batch > 1, f"{lacks} it; give equal groups along m"
        yield "fast_accum", not problem.fast_accum, f"{lacks} slow sums; omit it"
        yield (
            "scale_block",
            types.is_weight_only and problem.k % (scales.depth or 1),
            f"{scales.depth} does not divide the depth of {problem.k:,}; use fewer GPUs for each "
            "expert, or smaller blocks",
        )

    def footprint(self, problem: Problem, gpu: Gpu, table: ConfigTable) -> Footprint:
        by_tma, scale_lines = self.tma_use(problem, gpu, table), self.scale_block(problem)[0]
        rows = (1,) * problem.m if self.skips_sort(problem) else expert_rows(problem)
        counted: Ints | int = 0
        if gpu.arch == registers.ARCH:
            tiles = registers.tiles_of(table, by_tma.weights)
            counted = registers.counted(self.built_in.name, self.build(problem), tiles)
        return resources.footprint(problem, gpu, table, rows, by_tma, scale_lines, counted)

    def build(self, problem: Problem) -> str:
        return registers.build_of(problem, dtype_name(problem), self.skips_sort(problem))

    def rejections(self, problem: Problem, gpu: Gpu, configs: Sequence[Config]) -> dict[int, str]:
        reasons = {
            index: f"{self.title}'s kernel takes no {name}; omit it"
            for index, config in enumerate(configs)
            for name in (*dict(config.knobs), *(f for f in FOREIGN_FIELDS if getattr(config, f)))[
                :1
            ]
        }
        places = [index for index in range(len(configs)) if index not in reasons]
        table = ConfigTable.of(KERNELS, [configs[index] for index in places])
        return reasons | {
            places[row]: why for row, why in self._faults(problem, gpu, table).items()
        }

    def _faults(self, problem: Problem, gpu: Gpu, table: ConfigTable) -> dict[int, str]:
        faults: dict[int, str] = {}
        sound = np.ones(len(table), dtype=np.bool_)
        for broken, reason in self._rules(problem, gpu, table):
            faults |= dict.fromkeys(np.flatnonzero(broken & sound).tolist(), reason)
            sound &= ~broken
        rows, rest = np.flatnonzero(sound), table.take(sound)
        used = self.footprint(problem, gpu, rest)
        over = ~_fits_tensor_memory(gpu, rest, used)
        faults |= dict.fromkeys(rows[over].tolist(), "overflows tensor memory; use a smaller tile")
        return faults | smem_faults(gpu, rows, used.smem_bytes)

    def _rules(self, problem: Problem, gpu: Gpu, table: ConfigTable) -> Iterator[Rule]:
        yield (
            ~np.isin(table.values[0], range(len(self.kernels))),
            f"the {self.name} backend has no such kernel; give {' or '.join(self.kernels)}",
        )
        yield table.split_k > 1, "SPLIT_K must be 1"
        yield table.swap_operands, f"{self.title} decides when to swap; omit swap_operands"
        least_k = 256 // problem.types.multiplied.bits
        for name, values, least, most in (
            ("BLOCK_SIZE_M", table.tile_m, 8, MAX_TILE),
            ("BLOCK_SIZE_N", table.tile_n, 16, MAX_TILE),
            ("BLOCK_SIZE_K", table.tile_k, least_k, MAX_TILE),
            ("num_warps", table.warps, 1, 16),
        ):
            yield (
                ~_is_power_of_two(values) | (values < least) | (values > most),
                f"Gemmwise covers only a {name} that is a power of two from {least} to {most}",
            )
        yield (
            table.tile_m * table.tile_n > _MOST_SUMS_PER_THREAD * 32 * table.warps,
            "has too many sums for each thread; use more warps or a smaller tile",
        )
        if problem.rescales_sums and (depth := self.scale_block(problem)[1]):
            yield (
                table.tile_k > depth,
                f"BLOCK_SIZE_K is over the scale block of {depth}, and the kernel applies only one "
                "scale to each step, which gives wrong results",
            )
        if problem.types.is_weight_only:
            yield (
                problem.k % table.tile_k > 0,
                f"BLOCK_SIZE_K must divide {problem.k:,}, or the kernel reads past the weights",
            )

    def is_legal(self, problem: Problem, gpu: Gpu, table: ConfigTable) -> Bools:
        legal: Bools = ~np.any([broken for broken, _ in self._rules(problem, gpu, table)], axis=0)
        used = self.footprint(problem, gpu, rest := table.take(legal))
        fits = used.smem_bytes <= gpu.smem_per_block_kib * 1024
        legal[legal] = fits & _fits_tensor_memory(gpu, rest, used)
        return legal

    def propose(self, problem: Problem, gpu: Gpu) -> ConfigTable:
        """The space, without the parts that cannot win."""
        space, mean_rows = self.space(problem, gpu), problem.m / len(expert_rows(problem))
        sums = space.tile_m * space.tile_n * (1 + problem.rescales_sums)
        keep = (sums <= 256 * count_threads(gpu, space)) & (space.tile_m <= 128)
        keep &= (space.tile_m > 16) | (mean_rows < 128)
        # With one tile for each expert, there is little for a group to share.
        keep &= np.isin(space.swizzle, (1, 32)) | (mean_rows >= 32)
        table = space.take(keep)
        least_k, is_int4 = table.tile_k.min(), problem.types.is_weight_only
        if (problem.k if is_int4 else self.scale_block(problem)[1] or 0) % least_k:
            table.tile_k[:] //= 2
        table = table.take(self.is_legal(problem, gpu, table))
        if dtype_name(problem) == "int8_w8a16":
            # For a GPTQ checkpoint, the same table feeds a kernel that also keeps a 16-bit copy.
            smem = self.footprint(problem, gpu, table).smem_bytes + 2 * table.tile_n * table.tile_k
            table = table.take(smem <= gpu.smem_per_block_kib * 1024)
        return table

    def candidates(self, problem: Problem, gpu: Gpu) -> Candidates:
        return candidates_of(self, problem, gpu, self.propose(problem, gpu))


def _fits_tensor_memory(gpu: Gpu, table: ConfigTable, used: Footprint) -> Bools:
    fits: Bools = tensor_memory_columns(table, used.instruction) <= (
        gpu.architecture.tensor_memory_columns
    )
    return fits


def _is_power_of_two(values: Ints) -> Bools:
    found: Bools = values & (values - 1) == 0
    return found
