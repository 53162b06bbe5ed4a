"""Where the supported releases of torch differ in what they tune. Ranking follows the newest."""

import re

Release = tuple[int, ...]

OLDEST_TORCH: Release = (2, 11)
NEWEST_TESTED_TORCH: Release = (2, 16)


def release_of(version: str) -> Release:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def batch_obstacle(batch: int, release: Release) -> str | None:
    """Later releases spread the batches over two dimensions of the grid."""
    if release < (2, 12) and batch > 65535:
        return "torch 2.11's bmm template launches at most 65,535 batches; upgrade torch"
    return None


def longest_part(release: Release) -> int | None:
    """Of k, in decompose-K. Summing a longer one in fp32 loses too much accuracy."""
    return 16384 if release >= (2, 16) else None
