"""The targets whose configs Gemmwise ranks."""

from gemmwise.backends.base import Backend
from gemmwise.backends.cutlass import CutlassBackend
from gemmwise.backends.cutlass3 import Cutlass3Backend
from gemmwise.backends.generic import GenericBackend
from gemmwise.backends.inductor import InductorBackend
from gemmwise.backends.nvfuser import NvfuserBackend
from gemmwise.backends.triton import TritonBackend
from gemmwise.types.checks import one_of

_BACKENDS: dict[str, Backend] = {
    backend.name: backend
    for backend in (
        TritonBackend(),
        InductorBackend(),
        CutlassBackend(),
        Cutlass3Backend(),
        NvfuserBackend(),
        GenericBackend(),
    )
}


def find_backend(name: str) -> Backend:
    return _BACKENDS[one_of("backend", name, _BACKENDS)]
