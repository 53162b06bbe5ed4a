"""Where nvcc, CUTLASS's headers and the built libraries are."""

import importlib.util
import os
import re
import shutil
from pathlib import Path

from gemmwise.types.errors import GemmwiseError

_NO_HEADERS = (
    "CUTLASS's headers are not installed; pip install --no-deps nvidia-cutlass==4.2.0.0, "
    "or set CUTLASS_PATH to a checkout"
)


def find_nvcc() -> str:
    homes = filter(None, (os.environ.get("CUDA_HOME"), "/usr/local/cuda"))
    for candidate in ("nvcc", *(f"{home}/bin/nvcc" for home in homes)):
        if found := shutil.which(candidate):
            return found
    raise GemmwiseError("nvcc is not on the PATH; install the CUDA toolkit, or set CUDA_HOME")


def find_headers() -> Path:
    if checkout := os.environ.get("CUTLASS_PATH"):
        if not _version_file(headers := Path(checkout, "include")).is_file():
            raise GemmwiseError(
                f"CUTLASS_PATH is no checkout of CUTLASS: {headers} lacks its headers"
            )
        return headers
    if (package := importlib.util.find_spec("cutlass_library")) and package.origin:
        return Path(package.origin).with_name("source") / "include"
    raise GemmwiseError(_NO_HEADERS)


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
