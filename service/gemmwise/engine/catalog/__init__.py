"""The GPUs and backends that a store's users can name: the built-in ones, and their own."""

from typing import NamedTuple

from gemmwise.backends.base import Backend
from gemmwise.engine.catalog.backends import Backends
from gemmwise.engine.catalog.gpus import Gpus
from gemmwise.hardware.gpus import Gpu
from gemmwise.store import Store, Target


class Subject(NamedTuple):
    gpu: Gpu
    backend: Backend

    @property
    def target(self) -> Target:
        return Target(self.gpu.name, self.backend.name, self.backend.kernel_version)


class Catalog:
    def __init__(self, store: Store) -> None:
        self.gpus = Gpus(store)
        self.backends = Backends(store)

    def refresh(self) -> None:
        self.gpus.refresh()
        self.backends.refresh()

    def subject(self, gpu: object, backend: object) -> Subject:
        return Subject(self.gpus.find(gpu), self.backends.find(backend))
