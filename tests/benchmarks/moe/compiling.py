"""Compiles the engines' own kernels, to check the backends' rules and to count registers."""

import gzip
import json
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from gemmwise.backends.moe import registers
from gemmwise.backends.moe.backend import KERNELS, MoeBackend
from gemmwise.backends.moe.launches import launches
from gemmwise.backends.table import ConfigTable
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.config import Config
from gemmwise.types.errors import GemmwiseError
from gemmwise.types.moe import BATCH_SIZES, Routing
from gemmwise.types.problem import Problem
from gemmwise_kernels.moe.arguments import Variant, plan_launch
from gemmwise_kernels.moe.compiling import VariantPool, compile_variant
from gemmwise_kernels.moe.source import find_source
from tests.benchmarks.kernels.usage import Inspected, usage_of
from tests.benchmarks.moe.cases import Case
from tests.benchmarks.moe.layers import listed_layers
from tests.benchmarks.moe.sweep import RUN_TIME


class Outcome(NamedTuple):
    problem: Problem
    config: Config
    is_exact: bool
    fault: str | None


def compile_sample(gpu: Gpu, backend: MoeBackend, count: int, seed: int) -> Iterator[Outcome]:
    """Of the proposals for the listed layers. Half are those with the most shared memory."""
    chance, source = random.Random(seed), find_source(backend.name)
    layers = [each.layer for each in listed_layers()]
    layers = [each for each in layers if gpu.fp8_tflops or not each.precision.startswith("Q")]
    sample = []
    for number in range(count):
        pair = launches(chance.choice(layers), chance.choice(BATCH_SIZES), Routing())
        table = backend.propose(problem := chance.choice(pair), gpu)
        by_size = backend.footprint(problem, gpu, table).smem_bytes.argsort()
        sample.append((problem, table[chance.choice(by_size[-20:] if number % 2 else by_size)]))
    variants = [plan_launch(source, backend, p, gpu, config).variant for p, config in sample]
    with VariantPool(gpu.arch) as pool:
        pool.submit(variants)
        for (problem, config), variant in zip(sample, variants, strict=True):
            compiled, table = pool.result(variant), ConfigTable.of(KERNELS, [config])
            expected = backend.footprint(problem, gpu, table).smem_bytes.item()
            fault = compiled.failure
            if compiled.smem_bytes > expected:
                fault = f"takes {compiled.smem_bytes:,} bytes of shared memory, not {expected:,}"
            yield Outcome(problem, config, compiled.smem_bytes == expected, fault)


class _UsagePool(VariantPool):
    builder = f"{__name__}:inspect"


def inspect(variant: Variant, arch: int) -> Inspected:
    return Inspected(usage=usage_of(compile_variant(variant, arch).asm["cubin"]))


def count_registers(backend: MoeBackend, cases: Iterable[Case]) -> dict[str, list[list[int]]]:
    """Of one binary for each build and tile that was timed. What spills counts too."""
    source, variants = find_source(backend.name)._replace(run_time=RUN_TIME), {}
    for case in cases:
        for problem, times_s in zip(case.launches, case.by_gemm, strict=True):
            table, build = ConfigTable.of(KERNELS, list(times_s)), backend.build(problem)
            tiles = registers.tiles_of(table, backend.tma_use(problem, case.gpu, table).weights)
            for config, tile in zip(times_s, tiles.T.tolist(), strict=True):
                # A ragged depth needs masks, and few layers have one.
                if problem.k % config.tile_k == 0 and (key := (build, *tile)) not in variants:
                    variants[key] = plan_launch(source, backend, problem, case.gpu, config).variant
    counts = defaultdict(list)
    with _UsagePool(registers.ARCH) as pool:
        pool.submit(variants.values())
        for (build, *tile), variant in sorted(variants.items()):
            if (compiled := pool.result(variant)).failure:
                raise GemmwiseError(f"{build}, {tile}: {compiled.failure}")
            used = compiled.usage
            counts[build].append([*tile, used.registers + used.spilled_bytes // 4])
    return counts


def write_registers(backend: MoeBackend, cases: Iterable[Case]) -> Path:
    text = json.dumps(count_registers(backend, cases), separators=(",", ":"))
    (path := registers.file_of(backend.name)).write_bytes(gzip.compress(text.encode(), mtime=0))
    return path
