"""Dropping redundant waits for the tensor cores from the PTX, while Triton compiles.

Triton emits a full wait for each accumulator. Given a second one in a persistent loop, ptxas
serialises every wgmma of that loop, which costs up to half its speed.
"""

import contextlib
import re
import threading
import zlib
from collections.abc import Iterator
from typing import Any

import triton

FULL_WAIT = "wgmma.wait_group.sync.aligned 0;"
# After any other wgmma instruction, or at a label that a branch may reach, work may be in flight.
_EVENT = re.compile(rf"{re.escape(FULL_WAIT)}|wgmma\.|\bcall\b|^\s*(?!\$L__tmp)[\w$]+:", re.M)
CACHE_KEY = zlib.crc32(_EVENT.pattern.encode())
_hooking = threading.Lock()


def drop_redundant_waits(ptx: str) -> str:
    """A full wait is redundant if the only way to it is from another, past no tensor-core work."""
    is_idle = False

    def replace(event: re.Match[str]) -> str:
        nonlocal is_idle
        was_idle, is_idle = is_idle, event[0] == FULL_WAIT
        return "" if was_idle and is_idle else event[0]

    return _EVENT.sub(replace, ptx)


@contextlib.contextmanager
def dropping_redundant_waits() -> Iterator[None]:
    def hook(*arguments: Any) -> object:
        if previous and threading.get_ident() != thread:
            return previous(*arguments)
        if arguments and threading.get_ident() == thread:
            stages = arguments[1]
            make_ptx = stages["ptx"]
            stages["ptx"] = lambda *given: drop_redundant_waits(make_ptx(*given))
        # From 3.7 on, Triton also calls it with no arguments, for what to add to its cache keys.
        return "", ""

    # The hook is one for the whole process, whose other threads may be compiling too.
    with _hooking:
        thread, previous = threading.get_ident(), triton.knobs.runtime.add_stages_inspection_hook
        triton.knobs.runtime.add_stages_inspection_hook = hook
        try:
            yield
        finally:
            triton.knobs.runtime.add_stages_inspection_hook = previous
