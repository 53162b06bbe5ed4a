"""A database in place of a server: the `Client`'s calls that commands need of either."""

from pathlib import Path
from typing import Any

from gemmwise.cli.output import file_name
from gemmwise.engine import Engine
from gemmwise.formats.recognition import timings_format
from gemmwise.formats.source import Facts, Source
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.options import as_options
from gemmwise.types.reports import (
    BackendInfo,
    CalibrationHistory,
    ImportReport,
    RefitReport,
    Retraction,
    Rollback,
    TimingPage,
)


class Direct:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def import_file(self, path: Path, **given: Any) -> ImportReport:
        """For a file that holds timings."""
        facts, sender = Facts(**given), f"file:{file_name(path.name)}"
        with path.open("rb") as stream:
            source = Source(stream, "body")
            form = str(timings_format(source, facts))
            return self._engine.intake.import_file(source, form, facts, sender)

    def timings(self, *, limit: int, offset: int = 0, **filters: str | int) -> TimingPage:
        from gemmwise.server.timings import read_filters

        tests = read_filters(filters, self._engine.catalog)
        return self._engine.store.timings.page(tests, limit, offset)

    def calibrate(self, gpu: str, *, backend: str) -> RefitReport:
        return self._engine.calibrating.refit_here(gpu, backend)

    def calibrations(self, gpu: str, *, backend: str) -> CalibrationHistory:
        return self._engine.calibrating.history(gpu, backend)

    def roll_back(self, gpu: str, revision: str | None, *, backend: str) -> Rollback:
        return self._engine.calibrating.roll_back(gpu, backend, revision)

    def retract(self, **named: str | None) -> Retraction:
        """Waits for the refits, since no server is left to run them."""
        done = self._engine.calibrating.retract("command line", **named)
        self._engine.calibrating.wait()
        return done

    def gpus(self) -> tuple[Gpu, ...]:
        return self._engine.catalog.gpus.all()

    def gpu(self, name: str) -> Gpu:
        return self._engine.catalog.gpus.find(name)

    def put_gpu(self, gpu: Gpu) -> Gpu:
        return self._engine.catalog.gpus.put(gpu)[0]

    def delete_gpu(self, name: str) -> Gpu:
        return self._engine.catalog.gpus.delete(name)

    def delete_backend(self, name: str) -> BackendInfo:
        return self._engine.catalog.backends.delete(name)

    def backends(self) -> tuple[BackendInfo, ...]:
        return self._engine.catalog.backends.all()

    def put_backend(
        self,
        name: str,
        base: str,
        *,
        kernel_version: str,
        description: str | None,
        **options: object,
    ) -> BackendInfo:
        backends = self._engine.catalog.backends
        return backends.put(name, base, kernel_version, description, as_options(**options))[0]
