"""Compiling kernels into cached libraries. Needs nvcc and CUTLASS's headers, but no GPU.

Kernels share most of what the compiler instantiates, so a library holds several. Beside the
libraries, a small file for each kernel names the one that holds it.
"""

import hashlib
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from gemmwise_kernels._cutlass.source import TEMPLATES, Kernel, source_of
from gemmwise_kernels._cutlass.toolchain import find_headers, find_nvcc

Failures = dict[Kernel, str]

_ERROR = re.compile(r"^.*\b(?:error|fatal)\b *: *(.*)", re.MULTILINE)
_LONGEST_REASON = 500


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
    if len(kernels) == 1:
        message = first[1] if (first := _ERROR.search(output)) else output[-_LONGEST_REASON:]
        return {kernels[0]: f"compile error: {message.strip()[:_LONGEST_REASON]}"}
    # Only a build of its own convicts a kernel.
    if suspects := _suspects(kernels, output):
        groups = [
            [each for each in kernels if each not in suspects],
            *([each] for each in suspects),
        ]
    else:
        groups = [list(kernels[::2]), list(kernels[1::2])]
    return {kernel: why for group in groups for kernel, why in build(group, folder).items()}


def _compile(kernels: Sequence[Kernel], folder: Path) -> str | None:
    """nvcc's output, if it fails."""
    source, target = source_of(kernels), kernels[0].target
    library = folder / f"{hashlib.sha256(source.encode()).hexdigest()[:16]}.so"
    folder.mkdir(parents=True, exist_ok=True)
    # Each file is moved into place whole, so that builds may overlap or be interrupted.
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
        draft = Path(scratch, library.name)
        draft.with_suffix(".cu").write_text(source)
        command = [
            find_nvcc(), *kernels[0].flags, f"-gencode=arch=compute_{target},code=sm_{target}",
            f"-I{TEMPLATES}", f"-I{find_headers()}", f"{draft.stem}.cu", "-o", draft.name,
        ]  # fmt: skip
        result = subprocess.run(command, cwd=scratch, capture_output=True, check=False)
        if result.returncode:
            return (result.stdout + result.stderr).decode(errors="replace")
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
