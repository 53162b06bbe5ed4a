"""A backend under a caller's options. `backend.constrain` makes one."""

import dataclasses

from gemmwise.backends.base import Backend
from gemmwise.backends.custom import CustomBackend
from gemmwise.types.options import NO_OPTIONS, Options


def constrain(backend: Backend, options: Options = NO_OPTIONS) -> Backend:
    """With these options over its saved ones. If they change nothing, it is a plain backend."""
    plain = backend
    if isinstance(backend, CustomBackend) and backend.options is not NO_OPTIONS:
        plain = dataclasses.replace(backend, options=NO_OPTIONS)
        options = options.over(backend.options)
    if options is NO_OPTIONS:
        return plain
    from gemmwise.backends.constrained.backend import Constrained, checked  # Most have no options.

    options = checked(plain, options)
    return plain if options is NO_OPTIONS else Constrained(plain, options, backend)
