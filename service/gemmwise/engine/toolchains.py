"""Which timings speak for the release of Triton that a question is about."""

import functools
import re
from collections.abc import Sequence

from gemmwise.store.timings import Run
from gemmwise.types.checks import shown
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.failures import is_toolchain_failure
from gemmwise.types.timing import Timing

Release = tuple[int, int]


def triton_release(version: str | None) -> Release | None:
    if version is None:
        return None
    if release := release_of(version):
        return release
    raise InputError("triton_version", f"got {shown(version)}; give one such as 3.6.0, or omit it")


@functools.lru_cache(maxsize=256)
def release_of(version: str | None) -> Release | None:
    """`3.6`, `3.6.0` and `3.6.0+git1a2b` are all one."""
    found = re.match(r"v?([0-9]{1,4})\.([0-9]{1,4})", version or "")
    return (int(found[1]), int(found[2])) if found else None


def relevant(runs: Sequence[Run], asked: Release | None) -> list[Timing]:
    """Each config's runs under the release nearest to the one asked about, or else the newest.

    Runs of no stated release count too, unless there are some of the very release asked about.
    """
    if len({release_of(run.triton) for run in runs}) < 2:
        return [run.timing for run in runs]
    runs = [run for run in runs if not is_toolchain_failure(run.timing.failure or "")]

    def remoteness(release: Release) -> tuple[int, ...]:
        distance = (abs(own - other) for own, other in zip(release, asked or release, strict=True))
        return (*distance, -release[0], -release[1])

    nearest: dict[Config, Release] = {}
    for timing, triton in runs:
        # cuBLAS's time does not depend on Triton.
        if timing.config and (release := release_of(triton)):
            nearest[timing.config] = min(
                release, nearest.get(timing.config, release), key=remoteness
            )
    return [
        timing
        for timing, triton in runs
        if not (chosen := timing.config and nearest.get(timing.config))
        or release_of(triton) == chosen
        or (release_of(triton) is None and chosen != asked)
    ]
