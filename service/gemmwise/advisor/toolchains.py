"""Which timings speak for the release of Triton that a question is about."""

import functools
import re
from collections import defaultdict
from collections.abc import Sequence

from gemmwise._fields import shown
from gemmwise.config import Config
from gemmwise.errors import InputError
from gemmwise.store.timings import Run
from gemmwise.timing import Timing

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
    """The timings that count, with each config's most telling ones last.

    A config that ran under the release asked about is judged by those runs alone. Other releases
    lend their times, but not their failures. With none asked about, the newest has the last word.
    """
    releases = {release_of(run.triton) for run in runs}
    if len(releases) < 2 and (asked is None or releases <= {None, asked}):
        return [run.timing for run in runs]
    if asked is None:
        newest = max(filter(None, releases))
        return [run.timing for run in sorted(runs, key=lambda r: release_of(r.triton) or newest)]
    by_config: defaultdict[Config | None, list[Run]] = defaultdict(list)
    for run in runs:
        by_config[run.timing.config].append(run)
    kept = []
    for own in by_config.values():
        # cuBLAS's time does not depend on Triton.
        same = [r for r in own if r.timing.config and release_of(r.triton) == asked]
        kept += same or [r for r in own if r.timing.runtime_s or not release_of(r.triton)]
    return [run.timing for run in kept]
