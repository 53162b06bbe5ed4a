"""A backend of CUDA C++ kernels. A subclass names its kernels, their shapes and its own rules."""

import functools
import itertools
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import ClassVar

import numpy as np

from gemmwise.backends.base import (
    CANDIDATE_ROWS,
    MAX_WORKSPACE_SHARE,
    Backend,
    Candidates,
    Footprint,
    Refusal,
    Rule,
    refuse,
    smem_faults,
)
from gemmwise.backends.cuda import kernels, resources, space
from gemmwise.backends.cuda.kernels import Design, Shape, swaps_operands, transposed_sides
from gemmwise.backends.cuda.proposals import SPLITS, Traits, Variants
from gemmwise.backends.cuda.rules import count_warps, hardware_rules, is_among
from gemmwise.backends.cuda.schedule import count_slots, padded_tiles, schedule, workspace_bytes
from gemmwise.backends.problems import (
    EPILOGUE_SCALES,
    ProblemKind,
    access_bytes,
    check_scales,
    check_size,
    count_tiles,
    kind_of,
    refuse_routing,
    tma_can_store,
    tma_obstacle,
)
from gemmwise.backends.table import (
    ALONG_M,
    ALONG_N,
    COLUMNS,
    GEOMETRY,
    IN_PLACE,
    UNSPLIT,
    Bools,
    ConfigTable,
    Floats,
    Ints,
)
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.config import SPLIT_K_KINDS, Config
from gemmwise.types.errors import InputError
from gemmwise.types.precision import parse_precision
from gemmwise.types.problem import Problem
from gemmwise.types.quantisation import (
    BLOCK_OF_A,
    BLOCK_OF_B,
    INT4_BLOCKS,
    MICROSCALED,
    NVFP4,
    Quantisation,
    quantisations,
)

BLOCK_SCALES = (
    BLOCK_OF_A, BLOCK_OF_B, MICROSCALED, NVFP4,
    *(
        quantisations(parse_precision(name), None, block, zero_points)[1]
        for name in ("w4a16", "w4a16_fp16")
        for block, zero_points in itertools.product(INT4_BLOCKS, (False, True))
    ),
)  # fmt: skip
_SIDE = re.compile(r"(?<=[a-z]_)[mn]\b")


class CudaBackend(Backend):
    has_geometry = True
    designs: ClassVar[Mapping[str, Design]]
    splits: ClassVar[Mapping[str, tuple[int, ...]]]
    """The kinds of split-K that each kernel has, if any."""
    rasters: ClassVar[tuple[int, ...]] = (ALONG_M, ALONG_N)
    clusters: ClassVar[tuple[tuple[int, int], ...]] = ((1, 1),)
    """Those that it proposes, like `most_stages`."""
    most_stages: ClassVar[int] = 8
    scales: ClassVar[tuple[Quantisation, ...]] = EPILOGUE_SCALES
    multicasts: ClassVar[bool] = True
    sums_in_output: ClassVar[bool] = True

    def __init__(self) -> None:
        self.kernels = tuple(self.designs)

    @abstractmethod
    def refusals(self, problem: Problem, gpu: Gpu) -> Iterable[Refusal]: ...

    def shapes(self, problem: Problem, gpu: Gpu) -> Iterable[Shape]:
        """What to propose, unless it has `candidates` of its own. Illegal ones are dropped."""
        return ()

    @abstractmethod
    def rules(self, problem: Problem, gpu: Gpu, t: ConfigTable, d: Design) -> Iterable[Rule]:
        """Beyond the hardware's. None may depend on m, n or k, but for their alignment.

        Like the epilogue's methods, it is given the sides as the kernel sees them.
        """

    def swap_rules(self, problem: Problem, t: ConfigTable, d: Design) -> Iterator[Rule]:
        reason = "these kernels do not swap operands; ask for the transposed product"
        if problem.types.is_weight_only:
            reason = (
                "with 4-bit weights, set swap_operands for wgmma and tcgen05, and only for them"
            )
        yield t.swap_operands != swaps_operands(problem, d), reason

    def size_rules(self, problem: Problem, t: ConfigTable) -> Iterable[Rule]:
        """Leave out those that no config can break on this problem: checking them takes time."""
        return ()

    def has_fixed_order(self, t: ConfigTable) -> Bools:
        """Whether its scheduler would ignore a raster order and a swizzle."""
        return np.zeros(len(t), dtype=np.bool_)

    def pads_to_bands(self, t: ConfigTable) -> Bools:
        """Whether its scheduler pads both sides of the grid to whole bands."""
        return np.zeros(len(t), dtype=np.bool_)

    def is_worth_trying(self, t: ConfigTable) -> Bools:
        return np.ones(len(t), dtype=np.bool_)

    def steps_per_turn(self, t: ConfigTable) -> Ints:
        """The K steps that take about as long as passing a sum from one CTA to the next."""
        return np.full(len(t), 4)

    def obstacle(self, kernel: str, problem: Problem, gpu: Gpu) -> str | None:
        """Why the kernel cannot run the problem at all, if it cannot."""
        design = self.designs[kernel]
        tma = tma_obstacle(problem, gpu) if design.tma else None
        return kernels.obstacle(design, problem, gpu) or tma

    def stores_by_tma(self, problem: Problem, t: ConfigTable, d: Design) -> Bools:
        by_tma: Bools = (d.tma > 0) & tma_can_store(problem)
        return by_tma

    def epilogue_bytes(self, problem: Problem, t: ConfigTable, d: Design) -> Ints:
        return resources.epilogue_bytes(problem, t, d)

    def count_tiles(self, problem: Problem, t: ConfigTable) -> Floats:
        """With those that only fill up a cluster."""
        g = t.geometry
        if not problem.groups:
            return padded_tiles(problem.m, problem.n, problem.batch, t, g, self.pads_to_bands(t))
        clusters = count_tiles(problem, t.tile_m * g.cluster_m, t.tile_n * g.cluster_n)
        tiles: Floats = clusters * (g.cluster_m * g.cluster_n)
        return tiles

    def designs_of(self, table: ConfigTable) -> Design:
        return kernels.designs_of(tuple(self.designs.values()), table)

    def check_problem(self, problem: Problem, gpu: Gpu) -> None:
        gpu.peak_flops(problem.types)
        check_scales(problem, self.name, self.scales)
        refuse(self.refusals(problem, gpu))
        refuse_routing(problem)
        check_size(problem, gpu)
        if not self.has_variants(problem, gpu):
            raise InputError(
                "gpu", f"no {self.name} kernel fits {gpu.name}'s shared memory; choose another GPU"
            )

    def has_variants(self, problem: Problem, gpu: Gpu) -> bool:
        return len(_variants(self, kind_of(problem, gpu)).table) > 0

    def candidates(self, problem: Problem, gpu: Gpu) -> Candidates:
        variants = _variants(self, kind_of(problem, gpu))
        tiles = self.count_tiles(problem, variants.table) if problem.groups else None
        candidates = variants.scheduled(problem, gpu, tiles)
        fits = variants.most_partial_sums * resources.sum_bytes(problem) <= _most_workspace(gpu)
        if fits and not any(self._sized(problem, variants.table)):
            return candidates
        table, broken = candidates.table, np.zeros(candidates.size, dtype=np.bool_)
        if not fits:
            used = Footprint(*candidates.values[len(COLUMNS) : len(CANDIDATE_ROWS)])
            broken |= workspace_bytes(problem, table, used) > _most_workspace(gpu)
        for breaks, _ in self._sized(problem, table):
            broken |= breaks
        return candidates.take(np.flatnonzero(~broken)) if np.count_nonzero(broken) else candidates

    def footprint(self, problem: Problem, gpu: Gpu, table: ConfigTable) -> Footprint:
        d, own = self.designs_of(table), transposed_sides(table)
        tma_store, persistent = self.stores_by_tma(problem, own, d), d.persistent > 0
        smem = resources.smem_bytes(problem, table, d, self.epilogue_bytes(problem, own, d))
        registers = resources.registers(problem, gpu, own, d)
        ctas_per_sm = resources.ctas_per_sm(gpu, table, d, smem, registers)
        slots = count_slots(gpu, table, ctas_per_sm)
        return Footprint(
            instruction=d.instruction,
            mma_rows=own.tile_m,
            mma_columns=own.tile_n,
            accumulators=np.ones_like(smem),
            slices=np.ones_like(smem),
            passes=np.ones_like(smem),
            tma_loads=d.tma > 0,
            tma_store=tma_store,
            multicasts=np.full_like(persistent, self.multicasts),
            sums_in_output=np.full_like(persistent, self.sums_in_output),
            persistent=persistent,
            load_bytes_a=np.where(d.tma, 16, access_bytes(problem, "a")),
            load_bytes_b=np.where(d.tma, 16, access_bytes(problem, "b")),
            store_bytes=self.store_bytes(problem, tma_store, d),
            buffers=table.stages,
            smem_bytes=smem,
            registers=registers,
            ctas_per_sm=ctas_per_sm,
            **schedule(
                problem, table, persistent, self.count_tiles(problem, table), slots
            )._asdict(),
        )

    def store_bytes(self, problem: Problem, tma_store: Bools, d: Design) -> Ints:
        """Without TMA, a warp group stores from its registers, two elements at a time."""
        widest = access_bytes(problem, "d")
        direct = min(widest, max(problem.d.dtype.bits // 4, 1))
        return np.where(tma_store, 16, np.where(d.loader_warps > 0, direct, widest))

    def ctas_that_fit(self, gpu: Gpu, table: ConfigTable, used: Footprint) -> Ints:
        design = self.designs_of(table)
        return resources.ctas_per_sm(gpu, table, design, used.smem_bytes, used.registers)

    def rejections(self, problem: Problem, gpu: Gpu, configs: Sequence[Config]) -> dict[int, str]:
        faults = (self._form_fault(config) for config in configs)
        reasons = {index: fault for index, fault in enumerate(faults) if fault}
        rows = np.array([i for i in range(len(configs)) if i not in reasons], dtype=np.int64)
        table = ConfigTable.of(self.kernels, [configs[row] for row in rows.tolist()])

        def note(rules: Iterable[Rule]) -> None:
            for broken, reason in rules:
                for index in rows[broken].tolist():
                    reasons.setdefault(index, reason)

        note(self._rules(problem, gpu, table))
        sound = ~np.isin(rows, list(reasons))
        rows, table = rows[sound], table.take(sound)
        used = self.footprint(problem, gpu, table)
        reasons |= smem_faults(gpu, rows, used.smem_bytes)
        note(self._sized(problem, table))
        is_over = workspace_bytes(problem, table, used) > _most_workspace(gpu)
        reason = "the partial sums would take over a quarter of the GPU's memory; lower split_k"
        note([(is_over, reason)])
        return dict(sorted(reasons.items()))

    def variants(self, problem: Problem, gpu: Gpu) -> Variants:
        """The variants that are worth compiling for such a problem, whatever its sizes."""

        def obeys_rules(table: ConfigTable) -> Bools:
            broken: Bools = np.any([b for b, _ in self._rules(problem, gpu, table)], axis=0)
            return ~broken

        usable = (s for s in self.shapes(problem, gpu) if not self.obstacle(s.kernel, problem, gpu))
        table = space.shape_table(self.kernels, usable, self.clusters)
        d = self.designs_of(table)
        table.warps[:] = count_warps(table, d)
        table.values[COLUMNS.index("swap_operands")] = swaps_operands(problem, d)
        table = transposed_sides(table)
        table = table.take(obeys_rules(table) & self.is_worth_trying(table))
        table = table.with_stages(space.STAGES)
        used = self.footprint(problem, gpu, table)
        legal = obeys_rules(table) & (table.stages <= self.most_stages)
        kept, only_for_short_k = space.useful_stages(gpu, table, used, legal)
        table, used = table.take(kept), Footprint._make(field[kept] for field in used)
        split_kinds = [sum(2**kind for kind in self.splits.get(name, ())) for name in self.kernels]
        traits = Traits(
            slots=count_slots(gpu, table, used.ctas_per_sm),
            only_for_short_k=only_for_short_k[kept],
            pads_to_bands=self.pads_to_bands(table),
            may_go_along_n=~self.has_fixed_order(table) & (ALONG_N in self.rasters),
            split_kinds=np.take(split_kinds, table.values[0]),
            fixed_kinds=self._fixed_kinds(table),
            steps_per_turn=self.steps_per_turn(table),
            place=np.arange(len(table)),
        )
        return Variants(gpu, table, used, traits)

    def _fixed_kinds(self, table: ConfigTable) -> Ints:
        split, bits = ConfigTable(self.kernels, table.values.copy()), np.zeros_like(table.stages)
        for kind in (UNSPLIT, *SPLITS):
            split.geometry.split_k_kind[:] = kind
            bits += 2**kind * self.has_fixed_order(split)
        return bits

    def _form_fault(self, config: Config) -> str | None:
        if config.kernel not in self.designs:
            return f"kernel must be one of {', '.join(self.kernels)}"
        if missing := [name for name in GEOMETRY if getattr(config, name) is None]:
            return f"the {self.name} backend needs {', '.join(missing)}; give every field"
        if config.knobs:
            return f"the {self.name} backend has no knobs; omit them, or make a custom backend"
        kinds = [SPLIT_K_KINDS[kind - 1] for kind in (UNSPLIT, *self.splits.get(config.kernel, ()))]
        if config.split_k_kind not in kinds:
            return f"the {config.kernel} kernel's split_k_kind must be {' or '.join(kinds)}"
        return None

    def _rules(self, problem: Problem, gpu: Gpu, t: ConfigTable) -> Iterator[Rule]:
        obstacles = {kernel: self.obstacle(kernel, problem, gpu) for kernel in self.kernels}
        usable = " or ".join(kernel for kernel, obstacle in obstacles.items() if not obstacle)
        for kernel, obstacle in obstacles.items():
            if obstacle:
                yield t.is_kernel(kernel), f"{obstacle}; use the {usable} kernel"
        d = self.designs_of(t)
        own = transposed_sides(t)
        yield from self.swap_rules(problem, t, d)
        yield from _on_problem_axes(t, hardware_rules(problem, gpu, own, d))
        yield ~is_among(t.geometry.raster, *self.rasters), "raster must be along_m"
        yield (
            self.has_fixed_order(t) & ((t.geometry.raster != ALONG_M) | (t.swizzle > 1)),
            "this kernel's order of tiles is fixed; give raster along_m and swizzle 1",
        )
        yield from _on_problem_axes(t, self.rules(problem, gpu, own, d))

    def _sized(self, problem: Problem, t: ConfigTable) -> Iterator[Rule]:
        """The rules that a schedule can break, but for that of its workspace."""
        if self.sums_in_output and (problem.activation or problem.d.dtype.bits < 16):
            yield (
                t.geometry.split_k_kind == IN_PLACE,
                "in_place keeps partial sums in D, which an activation or an 8-bit type would "
                "spoil; use another split_k_kind",
            )
        yield from self.size_rules(problem, t)


def _most_workspace(gpu: Gpu) -> float:
    return MAX_WORKSPACE_SHARE * gpu.memory_gb * 2**30


def _on_problem_axes(t: ConfigTable, rules: Iterable[Rule]) -> Iterator[Rule]:
    """What a swapped kernel calls tile_m is its config's tile_n."""
    swapped = t.swap_operands
    if not swapped.any():
        yield from rules
        return
    for broken, reason in rules:
        yield broken & ~swapped, reason
        yield broken & swapped, _SIDE.sub(lambda side: "n" if side[0] == "m" else "m", reason)


@functools.lru_cache(maxsize=64)
def _variants(backend: CudaBackend, kind: ProblemKind) -> Variants:
    return backend.variants(kind.example, kind.gpu)
