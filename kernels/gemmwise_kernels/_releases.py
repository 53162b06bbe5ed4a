"""Which releases of Triton the kernels know. Importing this loads neither Triton nor torch."""

import importlib.metadata
import re

from gemmwise.errors import GemmwiseError

OLDEST_TRITON = (3, 6)
NEWEST_KNOWN_TRITON = (3, 9)


def release_of(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def refuse_old_triton() -> None:
    for installed in importlib.metadata.distributions(name="triton"):
        if release_of(installed.version) < OLDEST_TRITON:
            raise GemmwiseError(
                "the kernels need Triton {}.{} or later, ".format(*OLDEST_TRITON)
                + f"but {installed.version} is installed; upgrade torch to 2.11 or later, "
                "which brings its own Triton"
            )
        return  # Python imports the first.
