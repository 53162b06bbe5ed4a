"""`gemmwise import` and `gemmwise calibrate`: through a server, or straight on its database."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

import gemmwise
from gemmwise.cli import options, output
from gemmwise.errors import InputError
from gemmwise.formats.timings_file import parse_timings
from gemmwise.records import ImportReport

_SHOWN_SKIPS = 10


def import_files(
    context: typer.Context,
    files: Annotated[list[Path], typer.Argument(help="Files that `gemmwise measure` wrote.")],
    gpu: Annotated[str | None, typer.Option(help="Refuse files from any other GPU.")] = None,
    url: options.Url = None,
    database: options.Database = None,
    as_json: options.AsJson = False,
) -> None:
    """Commit timings files. Whatever is already stored is not stored again."""
    with _importer(options.chosen_url(context), database) as import_file:
        for path in files:
            try:
                report = import_file(path, gpu)
            except InputError as error:
                # A server knows the file only as the body of a request.
                if not error.field.startswith("body"):
                    raise
                raise InputError(error.field.replace("body", str(path), 1), error.reason) from None
            if as_json:
                output.print_json(report)
            else:
                _print_report(path, report)
            usable = report.accepted + report.vendor + report.failures + report.duplicates
            if report.skipped and not usable:
                raise InputError(str(path), f"holds no usable timing: {report.skipped[0].reason}")


def calibrate(
    context: typer.Context,
    gpu: options.Gpu,
    backend: options.Backend = "triton",
    url: options.Url = None,
    database: options.Database = None,
    as_json: options.AsJson = False,
) -> None:
    """Refit the model to the stored timings, and serve the fit if it is no worse."""
    if url := options.chosen_url(context):
        with gemmwise.Client(url) as client:
            report = client.calibrate(gpu, backend=backend)
    else:
        from gemmwise.advisor import Advisor

        with Advisor(database) as advisor:
            report = advisor.calibrate_here(gpu, backend)
    if as_json:
        output.print_json(report)
        return
    verdict = "Promoted" if report.promoted else "Kept"
    print(f"{verdict} revision {report.revision} of {report.backend} on {report.gpu}")
    print(f"{report.timings:,} stored timings: {report.reason}")
    for name, score in report.scores.items():
        print(f"  {name}: {round(score, 4):,g}")


@contextmanager
def _importer(
    url: str | None, database: str | None
) -> Iterator[Callable[[Path, str | None], ImportReport]]:
    if url:
        with gemmwise.Client(url) as client:
            yield client.import_file
        return

    from gemmwise.advisor import Advisor

    def import_file(path: Path, gpu: str | None) -> ImportReport:
        file = parse_timings(path.read_bytes(), str(path))
        return advisor.import_file(file, f"file:{_printable(path.name)}", gpu)

    with Advisor(database) as advisor:
        yield import_file


def _print_report(path: Path, report: ImportReport) -> None:
    skipped = sum(skip.count for skip in report.skipped)
    print(
        f"{_printable(str(path))}: added {report.accepted:,} timings, {report.vendor:,} cuBLAS "
        f"times and {report.failures:,} failures for {report.backend} on {report.gpu}; "
        f"{report.duplicates:,} already stored, {skipped:,} skipped"
    )
    if report.outdated:
        print(
            f"  kernel version {report.kernel_version} is not the current one, so no answer or "
            "refit will use these timings; measure again"
        )
    for skip in report.skipped[:_SHOWN_SKIPS]:
        print(f"  line {skip.line}: {skip.reason}")
    if len(report.skipped) > _SHOWN_SKIPS:
        print(f"  and {len(report.skipped) - _SHOWN_SKIPS:,} more; --json lists them all")


def _printable(name: str) -> str:
    """A file's name need not be valid UTF-8."""
    return name.encode(errors="backslashreplace").decode()
