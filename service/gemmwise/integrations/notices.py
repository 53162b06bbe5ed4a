"""Telling the user that something fell short, without stopping their program."""

import logging
import math
import time

from gemmwise.types.errors import AccessError, GemmwiseError, InputError

# Not `warnings`: under `-W error` a warning would fail the compile that it means to let through.
log = logging.getLogger("gemmwise")
_given: set[object] = set()

# A server's failure is remembered, so that twenty kernels do not each wait for it.
_REMEMBERED_S = 600
_failed_at: dict[str | None, float] = {}


def warn_once(key: object, message: str, level: int = logging.WARNING) -> None:
    if key not in _given:
        _given.add(key)
        log.log(level, "Gemmwise: %s", message)


def is_out(url: str | None) -> bool:
    return time.monotonic() - _failed_at.get(url, -math.inf) < _REMEMBERED_S


def give_up(url: str | None, error: Exception, consequence: str) -> None:
    cause = str(error) if isinstance(error, GemmwiseError) else f"{error!r} from the server"
    # A refusal concerns one question or token, and leaves the server in use for others.
    is_refusal = isinstance(error, InputError | AccessError)
    if not is_refusal:
        _failed_at[url] = time.monotonic()
    warn_once((url, cause if is_refusal else None), f"{cause}. {consequence}")
