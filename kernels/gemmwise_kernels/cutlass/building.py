"""Compiling kernels into cached libraries. Needs nvcc and CUTLASS's headers, but no GPU.

Kernels share most of what the compiler instantiates, so a library holds several. Beside the
libraries, a small file for each kernel names the one that holds it.
"""

import hashlib
import importlib.util
import itertools
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from gemmwise.types.errors import GemmwiseError
from gemmwise.types.failures import is_toolchain_failure
from gemmwise_kernels.cutlass.source import TEMPLATES, Kernel, source_of
from gemmwise_kernels.processes.compile_pool import CannotCompileError, Compilers

_MOST_IN_A_LIBRARY = 6
_BYTES_PER_BUILD = 7 * 2**30
# A full library takes some minutes, so this only ends a compiler that is stuck.
_LIMIT_S = 3600.0

Group = tuple[Kernel, ...]

_NO_HEADERS = (
    "CUTLASS's headers are not installed; pip install --no-deps nvidia-cutlass==4.2.0.0, "
    "or set CUTLASS_PATH to a checkout"
)

Failures = dict[Kernel, str]

_ERROR = re.compile(r"^.*\b(?:error|fatal)\b *: *(.*)", re.MULTILINE)
_KILLED = re.compile(r"\bKilled\b|died due to signal 9\b")
_LONGEST_REASON = 500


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


def find_nvcc() -> str:
    homes = filter(None, (os.environ.get("CUDA_HOME"), "/usr/local/cuda"))
    for candidate in ("nvcc", *(f"{home}/bin/nvcc" for home in homes)):
        if found := shutil.which(candidate):
            return found
    raise CannotCompileError("nvcc is not on the PATH; install the CUDA toolkit, or set CUDA_HOME")


def find_headers() -> Path:
    if checkout := os.environ.get("CUTLASS_PATH"):
        if not _version_file(headers := Path(checkout, "include")).is_file():
            raise CannotCompileError(
                f"CUTLASS_PATH is no checkout of CUTLASS: {headers} lacks its headers"
            )
        return headers
    if (package := importlib.util.find_spec("cutlass_library")) and package.origin:
        return Path(package.origin).with_name("source") / "include"
    raise CannotCompileError(_NO_HEADERS)


def cache_folder() -> Path:
    """It is named for CUTLASS's version. Without the headers, it is the newest that was built."""
    cache = os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()
    root = Path(os.environ.get("GEMMWISE_CUTLASS_CACHE") or Path(cache, "gemmwise", "cutlass"))
    try:
        text = _version_file(find_headers()).read_text()
    except GemmwiseError:
        built = [each for each in root.glob("*") if re.fullmatch(r"\d+\.\d+\.\d+", each.name)]
        if not built or os.environ.get("CUTLASS_PATH"):
            raise
        return max(built, key=lambda each: list(map(int, each.name.split(".")))).absolute()
    numbers = re.findall(r"#define CUTLASS_(?:MAJOR|MINOR|PATCH) +(\d+)", text)
    return root.absolute() / ".".join(numbers)


def _version_file(headers: Path) -> Path:
    return headers / "cutlass" / "version.h"


def library_of(kernel: Kernel, folder: Path) -> Path | None:
    try:
        library = folder / (folder / kernel.symbol).read_text().strip()
    except FileNotFoundError:
        return None
    return library if library.is_file() else None


def build(kernels: Sequence[Kernel], folder: Path) -> Failures:
    """They must be of one family. One that does not compile spares the others."""
    if not kernels or (output := _compile(kernels, folder)) is None:
        return {}
    if is_toolchain_failure(f"compile error: {output}"):
        raise CannotCompileError(f"nvcc cannot work on this machine: {output[-_LONGEST_REASON:]}")
    if len(kernels) == 1:
        if _KILLED.search(output):
            raise CannotCompileError("nvcc was killed; this machine may be short of memory")
        _rule_out_the_toolchain(kernels[0], folder)
        return {kernels[0]: f"compile error: {_first_error(output)}"}
    # Only a build of its own convicts a kernel.
    if suspects := _suspects(kernels, output):
        groups = [
            [each for each in kernels if each not in suspects],
            *([each] for each in suspects),
        ]
    else:
        groups = [list(kernels[::2]), list(kernels[1::2])]
    return {kernel: why for group in groups for kernel, why in build(group, folder).items()}


def _first_error(output: str) -> str:
    message = first[1] if (first := _ERROR.search(output)) else output[-_LONGEST_REASON:]
    return message.strip()[:_LONGEST_REASON]


def _rule_out_the_toolchain(kernel: Kernel, folder: Path) -> None:
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
        output = _nvcc(f"{kernel.preamble}\n", kernel, Path(scratch, "empty.so"))
    if output is not None:
        raise CannotCompileError(f"nvcc fails even with no kernel: {_first_error(output)}")


def _nvcc(source: str, like: Kernel, library: Path) -> str | None:
    """Its output, if it fails."""
    library.with_suffix(".cu").write_text(source)
    command = [
        find_nvcc(), *like.flags, f"-gencode=arch=compute_{like.target},code=sm_{like.target}",
        f"-I{TEMPLATES}", f"-I{find_headers()}", f"{library.stem}.cu", "-o", library.name,
    ]  # fmt: skip
    result = subprocess.run(command, cwd=library.parent, capture_output=True, check=False)
    if result.returncode == -signal.SIGKILL:
        return "Killed"
    return (result.stdout + result.stderr).decode(errors="replace") if result.returncode else None


def _compile(kernels: Sequence[Kernel], folder: Path) -> str | None:
    """nvcc's output, if it fails."""
    source = source_of(kernels)
    library = folder / f"{hashlib.sha256(source.encode()).hexdigest()[:16]}.so"
    folder.mkdir(parents=True, exist_ok=True)
    # Each file is moved into place whole, so that builds may overlap or be interrupted.
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
        draft = Path(scratch, library.name)
        if (output := _nvcc(source, kernels[0], draft)) is not None:
            return output
        draft.with_suffix(".cu").replace(library.with_suffix(".cu"))
        draft.replace(library)
        for kernel in kernels:
            draft.write_text(library.name)
            draft.replace(folder / kernel.symbol)
    return None


def _suspects(kernels: Sequence[Kernel], output: str) -> list[Kernel]:
    """Under an error, nvcc lists the instantiations that led to it. The last is the kernel's."""
    traces = (trace.partition("warning")[0] for trace in _ERROR.split(output)[2::2])
    named = {symbol for trace in traces for symbol in re.findall(r"Spec_(\w+)", trace)[-1:]}
    return [kernel for kernel in kernels if kernel.symbol in named]
