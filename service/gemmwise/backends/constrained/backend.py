"""A backend under options. Whatever takes a backend takes one of these."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gemmwise.backends.base import (
    Backend,
    Candidates,
    Footprint,
    Work,
    candidates_of,
    register_limit,
)
from gemmwise.backends.constrained.budget import check_budget
from gemmwise.backends.constrained.rules import Fault, Rules, limits_of
from gemmwise.backends.constrained.space import space
from gemmwise.backends.cuda.backend import CudaBackend
from gemmwise.backends.custom import CustomBackend, base_of
from gemmwise.backends.table import GEOMETRY, ConfigTable
from gemmwise.hardware.architectures import ARCHITECTURES
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.backends import check_property
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.options import NO_OPTIONS, Options, default_properties
from gemmwise.types.options.flags import PERF_MODEL
from gemmwise.types.problem import Problem


@dataclass(frozen=True)
class Constrained:
    plain: Backend
    """Without any options of its own."""
    options: Options
    timed: Backend
    """As its stored timings ran: with its saved options, but not the request's."""

    @property
    def name(self) -> str:
        return self.plain.name

    @property
    def kernel_version(self) -> str:
        return self.plain.kernel_version

    @property
    def kernels(self) -> tuple[str, ...]:
        return self.plain.kernels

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

    def propose(self, problem: Problem, gpu: Gpu) -> ConfigTable:
        """Unlike another backend's, these may be none: `why_none` then has the error."""
        return self.candidates(problem, gpu).table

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

    def rejections_of_each(self, work: Work, gpu: Gpu) -> list[dict[int, str]]:
        return [self.rejections(problem, gpu, configs) for problem, configs in work]

    def why_none(self, problem: Problem, gpu: Gpu, known: ConfigTable | None) -> InputError:
        """`known` are a custom kernel's own configs, where it is limited to them."""
        if known is None:
            fault = self._proposals(problem, gpu)[1]
        else:
            fault = self.rules(problem, gpu).sift(known)[1][-1]
        assert fault is not None
        return InputError(
            fault.option,
            f"removes the last of {self.name}'s configs for {problem}: {fault.reason}; relax it",
        )

    def runs_as_timed(self, problem: Problem, gpu: Gpu, table: ConfigTable) -> list[bool]:
        """Whether a timing of each legal config still says how long it takes."""
        now, then = (each.footprint(problem, gpu, table) for each in (self, self.timed))
        limit = register_limit(gpu.architecture, table.warps)
        spills_alike = np.maximum(now.registers, limit) == np.maximum(then.registers, limit)
        return list(spills_alike & (now.ctas_per_sm == then.ctas_per_sm) & (now.ctas == then.ctas))

    def rules(self, problem: Problem, gpu: Gpu) -> Rules:
        check_budget()
        limits = limits_of(self.options, isinstance(base_of(self.plain), CudaBackend))
        return Rules(self.plain, self.options, tuple(limits), problem, gpu)

    def _proposals(self, problem: Problem, gpu: Gpu) -> tuple[Candidates, Fault | None]:
        # A callback may answer differently next time, and need not be hashable.
        return (_proposals if self.options.callbacks else _cached_proposals)(self, problem, gpu)


def _proposals(backend: Constrained, problem: Problem, gpu: Gpu) -> tuple[Candidates, Fault | None]:
    table, fault = space(backend.rules(problem, gpu))
    return candidates_of(backend, problem, gpu, table), fault


_cached_proposals = functools.lru_cache(maxsize=32)(_proposals)


def constrain(backend: Backend, options: Options = NO_OPTIONS) -> Backend:
    """With these options over its saved ones. If they change nothing, it is a plain backend."""
    plain = backend
    if isinstance(backend, CustomBackend) and backend.options is not NO_OPTIONS:
        plain = dataclasses.replace(backend, options=NO_OPTIONS)
        options = options.over(backend.options)
    if options is NO_OPTIONS or (options := checked(plain, options)) is NO_OPTIONS:
        return plain
    return Constrained(plain, options, backend)


def options_of(backend: Backend) -> Options:
    return backend.options if isinstance(backend, Constrained) else NO_OPTIONS


def checked(backend: Backend, options: Options) -> Options:
    """Without whatever the backend does anyway. What it cannot do is refused."""
    base = base_of(backend)
    family = base.name
    own = default_properties(family)
    properties = tuple((name, value) for name, value in options.properties if value != own[name])
    for name, value in properties:
        check_property(family, name, value)
    for name, allowed in options.constraints:
        if name in GEOMETRY and not isinstance(base, CudaBackend):
            raise InputError(f"constraints.{name}", f"the {family} backend has no {name}; omit it")
        if name == "kernel" and isinstance(allowed, frozenset):
            for kernel in sorted(allowed.difference(backend.kernels))[:1]:
                names = ", ".join(backend.kernels)
                raise InputError("constraints.kernel", f"got {kernel!r}; give some of {names}")
    flags = None if options.flags in ((), (PERF_MODEL,)) else options.flags
    options = dataclasses.replace(options, properties=properties, flags=flags)
    return NO_OPTIONS if options == NO_OPTIONS else options
