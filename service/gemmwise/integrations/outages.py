"""Servers that have failed, so that twenty kernels do not each wait for the same one."""

import math
import time

from gemmwise.integrations.notices import warn_once
from gemmwise.types.errors import AccessError, GemmwiseError, InputError

_REMEMBERED_S = 600
_failed_at: dict[str | None, float] = {}


def is_out(url: str | None) -> bool:
    return time.monotonic() - _failed_at.get(url, -math.inf) < _REMEMBERED_S


def give_up(url: str | None, error: Exception, consequence: str) -> None:
    cause = str(error) if isinstance(error, GemmwiseError) else f"{error!r} from the server"
    # A refusal concerns one question or token, and leaves the server in use for others.
    is_refusal = isinstance(error, InputError | AccessError)
    if not is_refusal:
        _failed_at[url] = time.monotonic()
    warn_once((url, cause if is_refusal else None), f"{cause}. {consequence}")
