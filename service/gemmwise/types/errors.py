"""The exceptions that Gemmwise raises on purpose."""

import shlex
import sys

_EXTRAS = {"torch": "gpu", "triton": "gpu", "psycopg": "postgres", "playwright": "dev"}


class GemmwiseError(Exception):
    """Base of every deliberate error."""


class InputError(GemmwiseError, ValueError):
    """Bad or impossible input. `reason` gives the cause and the fix."""

    def __init__(self, field: str, reason: str) -> None:
        super().__init__(field, reason)
        self.field = field
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.field}: {self.reason}"

    def within(self, parent: str) -> "InputError":
        """The same error, located inside an enclosing field such as `timings[3]`."""
        return type(self)(f"{parent}.{self.field}", self.reason)


class TooLargeError(InputError):
    """Input past a stated size limit."""


class ConflictError(InputError):
    """Input that contradicts what is already stored."""


class NotFoundError(InputError):
    """An id that names nothing."""


class UnavailableError(GemmwiseError):
    """The database or the server cannot be used, through no fault of the input."""


class OverloadedError(UnavailableError):
    """The queue or the server is at a stated limit. The same request may succeed later."""


class AccessError(GemmwiseError):
    """A token is missing, revoked or lacks the scope."""


def how_to_install(module: str) -> str:
    """The fix for a missing module. It names this Python, whose venv may not be active."""
    if not (extra := _EXTRAS.get(module.partition(".")[0])):
        return "install Gemmwise with its dependencies"
    python = shlex.quote(sys.executable)
    return f"install the {extra} extra: {python} -m pip install 'gemmwise[{extra}]'"
