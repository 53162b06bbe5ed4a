"""The targets whose configs Gemmwise ranks. Each is registered in `gemmwise.types.backends`."""

import functools
import pkgutil

from gemmwise.backends.base import Backend
from gemmwise.types.backends import BUILT_IN_BACKENDS
from gemmwise.types.checks import one_of


def find_backend(name: str) -> Backend:
    return _backend(one_of("backend", name, BUILT_IN_BACKENDS))


@functools.cache
def _backend(name: str) -> Backend:
    backend: Backend = pkgutil.resolve_name(BUILT_IN_BACKENDS[name].backend)()
    return backend
