"""What a config occupies, once the options have added to its shared memory and registers."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gemmwise.backends.base import Backend, Footprint
from gemmwise.backends.cuda.schedule import count_slots, schedule
from gemmwise.backends.table import ConfigTable, Ints
from gemmwise.hardware.architectures import Instruction
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.checks import whole_number
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.options import Options, formula
from gemmwise.types.problem import Problem

_ALIGNMENT = 1024
_MOST_CTAS = 32
_MOST_BYTES = 2**40
_PROPERTIES = (
    "high_smem_alignment",
    "smem_epilogue",
    "epilogue_registers",
    "smem_carveout_size",
    "supports_fallback_cluster",
)
_CONSTRAINTS = ("shared_memory", "max_concurrent_ctas")


class Occupancy(NamedTuple):
    footprint: Footprint
    smem_steps: list[tuple[str, Ints]]
    """Each option that changed the shared memory, with the bytes from then on."""


def changes_occupancy(options: Options) -> bool:
    callbacks = options.callbacks
    return (
        any(map(options.get, _PROPERTIES))
        or any(name in _CONSTRAINTS for name, _ in options.constraints)
        or bool(callbacks and (callbacks.shared_memory or callbacks.concurrent_ctas))
    )


def occupy(
    options: Options, base: Backend, problem: Problem, gpu: Gpu, table: ConfigTable
) -> Occupancy:
    """`base` is a built-in backend."""
    own = base.footprint(problem, gpu, table)
    if not (len(table) and changes_occupancy(options)):
        return Occupancy(own, [])
    steps = list(_smem_steps(options, problem, table, own))
    used = own._replace(
        smem_bytes=steps[-1][1] if steps else own.smem_bytes,
        registers=own.registers + (options.get("epilogue_registers") or 0),
    )
    if options.callbacks and (count := options.callbacks.concurrent_ctas):
        resident = _called("concurrent_ctas", count, problem, table, _MOST_CTAS)
    else:
        resident = base.ctas_that_fit(gpu, table, used)
    for name, cap in options.constraints:
        if name == "max_concurrent_ctas" and isinstance(cap, int):
            resident = np.minimum(resident, cap)
    used = used._replace(ctas_per_sm=resident)
    return Occupancy(_rescheduled(options, problem, gpu, table, used), steps)


def _rescheduled(
    options: Options, problem: Problem, gpu: Gpu, table: ConfigTable, used: Footprint
) -> Footprint:
    """With the grids that follow from its CTAs on each SM."""
    slots = float(gpu.sms) * np.maximum(used.ctas_per_sm, 1)
    if not table.has_geometry:
        items = used.tiles + used.split_tiles * (used.splits - 1)
        return used._replace(ctas=np.where(used.persistent, np.minimum(items, slots), items))
    # A fallback cluster runs on the SMs that the preferred one leaves over.
    falls_back = (used.instruction == Instruction.TCGEN05) & bool(
        options.get("supports_fallback_cluster")
    )
    slots = np.where(falls_back, slots, count_slots(gpu, table, used.ctas_per_sm))
    return used._replace(**schedule(problem, table, used.persistent, used.tiles, slots)._asdict())


def _smem_steps(
    options: Options, problem: Problem, table: ConfigTable, own: Footprint
) -> Iterator[tuple[str, Ints]]:
    smem, types = own.smem_bytes, problem.types
    if options.callbacks and (usage := options.callbacks.shared_memory):
        smem = _called("shared_memory", usage, problem, table, _MOST_BYTES)
        yield "callbacks.shared_memory", smem
    elif text := dict(options.constraints).get("shared_memory"):
        smem = _by_formula(str(text), problem, table)
        yield formula.FIELD, smem
    if options.get("high_smem_alignment"):
        panels = (table.tile_m * types.a.bits, table.tile_n * types.b.bits)
        padding = sum(-(bits * table.tile_k // 8) % _ALIGNMENT for bits in panels)
        # The start of the whole block is moved up to a boundary as well.
        smem = smem + own.buffers * padding + _ALIGNMENT
        yield "properties.high_smem_alignment", smem
    if options.get("smem_epilogue"):
        smem = smem + table.tile_m * table.tile_n * types.d.bits // 8
        yield "properties.smem_epilogue", smem
    if carved := options.get("smem_carveout_size"):
        yield "properties.smem_carveout_size", smem + carved


def _by_formula(text: str, problem: Problem, table: ConfigTable) -> Ints:
    names = {name: getattr(table, name).astype(np.float64) for name in formula.CONFIG_VARIABLES}
    names |= {f"{name}_bytes": np.float64(getattr(problem.types, name).bytes) for name in "abd"}
    with np.errstate(all="ignore"):
        result = formula.evaluate(text, names | {"min": np.minimum, "max": np.maximum}, np.float64)
    sizes = np.broadcast_to(result, len(table))
    for row in np.flatnonzero(~(np.isfinite(sizes) & (sizes >= 0)))[:1].tolist():
        raise InputError(
            formula.FIELD, f"gives {sizes[row]:g} for {table[row]}; it must give a number of bytes"
        )
    whole: Ints = np.ceil(np.minimum(sizes, _MOST_BYTES)).astype(np.int64)
    return whole


def _called(
    name: str,
    callback: Callable[[Config, Problem], int],
    problem: Problem,
    table: ConfigTable,
    most: int,
) -> Ints:
    field = f"callbacks.{name}"
    results = [whole_number(field, callback(config, problem), 0, most) for config in table]
    return np.array(results, dtype=np.int64)
