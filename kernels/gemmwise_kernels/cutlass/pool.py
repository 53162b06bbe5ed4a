"""Building many kernels at once, and only those that the cache lacks."""

import itertools
import math
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from gemmwise_kernels.cutlass.building import (
    Failures,
    cache_folder,
    find_headers,
    find_nvcc,
    library_of,
)
from gemmwise_kernels.cutlass.source import Kernel
from gemmwise_kernels.processes.compile_pool import Compilers

_MOST_IN_A_LIBRARY = 6
_BYTES_PER_BUILD = 7 * 2**30
# A full library takes some minutes, so this only ends a compiler that is stuck.
_LIMIT_S = 3600.0

Group = tuple[Kernel, ...]


class LibraryPool(Compilers[Group, Failures | str]):
    builder = "gemmwise_kernels.cutlass.building:build"

    def __init__(self, processes: int | None = None) -> None:
        self.folder = cache_folder()
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        cores = len(os.sched_getaffinity(0))
        wanted = processes or cores
        # A node's workers share its memory as they share its cores.
        self._processes = max(min(wanted, memory * wanted // (cores * _BYTES_PER_BUILD)), 1)
        self._groups: dict[Kernel, Group] = {}
        super().__init__(self._processes, _LIMIT_S)

    def order(self, kernels: Iterable[Kernel]) -> None:
        """Start on them, in as few libraries as keep every process busy."""
        missing = [
            kernel
            for kernel in dict.fromkeys(kernels)
            if kernel not in self._groups and not library_of(kernel, self.folder)
        ]
        if not missing:
            return
        find_nvcc()
        find_headers()
        print(f"Building {len(missing)} kernels into {self.folder}", file=sys.stderr, flush=True)
        size = min(_MOST_IN_A_LIBRARY, math.ceil(len(missing) / self._processes))
        for family in dict.fromkeys(kernel.family for kernel in missing):
            alike = (kernel for kernel in missing if kernel.family == family)
            while group := tuple(itertools.islice(alike, size)):
                self._groups |= dict.fromkeys(group, group)
                self.submit([group])

    def library(self, kernel: Kernel) -> Path | str:
        """Wait for it. Gives its path, or why it does not compile."""
        self.order([kernel])
        failures = self.result(self._groups[kernel]) if kernel in self._groups else {}
        return library_of(kernel, self.folder) or (
            failures if isinstance(failures, str) else failures[kernel]
        )

    def _arguments(self, case: Group) -> tuple[object, ...]:
        return case, self.folder

    def _failure(self, reason: str) -> str:
        return reason
