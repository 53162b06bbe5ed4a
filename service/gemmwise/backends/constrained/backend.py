"""A backend under options. Whatever takes a backend takes one of these."""

import dataclasses
import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from gemmwise.backends.base import (
    Backend,
    Candidates,
    Footprint,
    candidates_of,
    register_limit,
)
from gemmwise.backends.constrained.budget import check_budget
from gemmwise.backends.constrained.rules import Fault, Rules, limits_of
from gemmwise.backends.constrained.space import space
from gemmwise.backends.table import GEOMETRY, ConfigTable
from gemmwise.hardware.architectures import ARCHITECTURES
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.backends import check_property, default_properties
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.options import NO_OPTIONS, Options
from gemmwise.types.options.flags import DISABLE_OPT_PIPELINE, PERF_MODEL, REDUCE_OUTPUT_SPACE
from gemmwise.types.problem import Problem


@dataclass(frozen=True)
class Constrained(Backend):
    """Unlike another backend, it may have no candidates: `why_none` then has the error."""

    inner: Backend
    """Without any options of its own."""
    options: Options
    timed: Backend
    """As its stored timings ran: with its saved options, but not the request's."""

    def __post_init__(self) -> None:
        for name in ("name", "kernel_version", "kernels", "is_custom"):
            vars(self)[name] = getattr(self.inner, name)

    @property
    def built_in(self) -> Backend:
        return self.inner.built_in

    @property
    def plain(self) -> Backend:
        return self.inner

    @property
    def search_options(self) -> Options:
        return self.options

    def check_problem(self, problem: Problem, gpu: Gpu) -> None:
        self.plain.check_problem(problem, gpu)
        if (
            self.options.get("supports_fallback_cluster")
            and not gpu.architecture.has_fallback_clusters
        ):
            having = (f"sm{n}" for n, each in ARCHITECTURES.items() if each.has_fallback_clusters)
            raise InputError(
                "properties.supports_fallback_cluster",
                f"only {' and '.join(having)} have fallback clusters, and {gpu.name} is "
                f"sm{gpu.arch}; give false, or omit it",
            )

    def missing_kernel(self, problem: Problem) -> str | None:
        return self.plain.missing_kernel(problem)

    def candidates(self, problem: Problem, gpu: Gpu) -> Candidates:
        return self._proposals(problem, gpu)[0]

    def footprint(self, problem: Problem, gpu: Gpu, table: ConfigTable) -> Footprint:
        return self.rules(problem, gpu).occupancy(table).footprint

    def rejections(self, problem: Problem, gpu: Gpu, configs: Sequence[Config]) -> dict[int, str]:
        reasons = self.plain.rejections(problem, gpu, configs)
        legal = [index for index in range(len(configs)) if index not in reasons]
        table = ConfigTable.of(self.kernels, [configs[index] for index in legal])
        for fault in self.rules(problem, gpu).sift(table)[1]:
            reason = f"breaks {fault.option}: {fault.reason}"
            reasons |= {legal[row]: reason for row in np.flatnonzero(fault.broken)}
        return reasons

    def why_none(self, problem: Problem, gpu: Gpu, observed: ConfigTable | None) -> InputError:
        if observed is None:
            fault = self._proposals(problem, gpu)[1]
        elif len(observed):
            fault = self.rules(problem, gpu).sift(observed)[1][-1]
        else:
            return super().why_none(problem, gpu, observed)
        assert fault is not None
        return InputError(
            fault.option,
            f"removes the last of {self.name}'s configs for {problem}: {fault.reason}; relax it",
        )

    def runs_as_timed(self, problem: Problem, gpu: Gpu, table: ConfigTable) -> list[bool]:
        now, then = (each.footprint(problem, gpu, table) for each in (self, self.timed))
        limit = register_limit(gpu.architecture, table.warps)
        spills_alike = np.maximum(now.registers, limit) == np.maximum(then.registers, limit)
        return list(spills_alike & (now.ctas_per_sm == then.ctas_per_sm) & (now.ctas == then.ctas))

    def ruled_out(
        self, problem: Problem, gpu: Gpu, timed: Collection[Config], offered: Candidates
    ) -> set[Config]:
        allowed = set(self.legal(problem, gpu, list(timed)))
        if timed and any(map(self.options.has, (DISABLE_OPT_PIPELINE, REDUCE_OUTPUT_SPACE))):
            allowed.intersection_update(offered.table)
        return set(timed) - allowed

    def rules(self, problem: Problem, gpu: Gpu) -> Rules:
        check_budget()
        limits = limits_of(self.options, self.built_in.has_geometry)
        return Rules(self.plain, self.options, tuple(limits), problem, gpu)

    def _proposals(self, problem: Problem, gpu: Gpu) -> tuple[Candidates, Fault | None]:
        # A callback may answer differently next time, and need not be hashable.
        return (_proposals if self.options.callbacks else _cached_proposals)(self, problem, gpu)


def _proposals(backend: Constrained, problem: Problem, gpu: Gpu) -> tuple[Candidates, Fault | None]:
    table, fault = space(backend.rules(problem, gpu))
    return candidates_of(backend, problem, gpu, table), fault


_cached_proposals = functools.lru_cache(maxsize=32)(_proposals)


def checked(backend: Backend, options: Options) -> Options:
    """Without whatever the backend does anyway. What it cannot do is refused."""
    base = backend.built_in
    family = base.name
    own = default_properties(family)
    properties = tuple((name, value) for name, value in options.properties if value != own[name])
    for name, value in properties:
        check_property(family, name, value)
    for name, allowed in options.constraints:
        if name in GEOMETRY and not base.has_geometry:
            raise InputError(f"constraints.{name}", f"the {family} backend has no {name}; omit it")
        if name == "kernel" and isinstance(allowed, frozenset):
            for kernel in sorted(allowed.difference(backend.kernels))[:1]:
                names = ", ".join(backend.kernels)
                raise InputError("constraints.kernel", f"got {kernel!r}; give some of {names}")
    flags = None if options.flags in ((), (PERF_MODEL,)) else options.flags
    options = dataclasses.replace(options, properties=properties, flags=flags)
    return NO_OPTIONS if options == NO_OPTIONS else options
