"""Throwaway databases of either kind, as durable as real ones."""

import itertools
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.benchmarks.scratch_postgres import ScratchPostgres

KINDS = {"sqlite": "SQLite", "postgresql": "PostgreSQL"}


class ScratchDatabases:
    def __init__(self, folder: Path, postgres: ScratchPostgres | None) -> None:
        self.folder = folder
        self.postgres = postgres
        self._numbers = itertools.count(1)

    def create(self) -> str:
        """The URL or the path of an empty one."""
        if self.postgres:
            return self.postgres.create_database()
        return str(self.folder / f"scratch-{next(self._numbers)}.db")


@contextmanager
def scratch_databases(kind: str) -> Iterator[ScratchDatabases]:
    with ExitStack() as resources:
        folder = resources.enter_context(tempfile.TemporaryDirectory(prefix="gemmwise-bench-"))
        postgres = resources.enter_context(ScratchPostgres()) if kind == "postgresql" else None
        yield ScratchDatabases(Path(folder), postgres)
