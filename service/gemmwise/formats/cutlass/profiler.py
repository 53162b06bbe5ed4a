"""The CSV report of `cutlass_profiler`: its timings, or just its GEMMs."""

import io
import re
from collections.abc import Iterable, Iterator
from typing import Final

from gemmwise._fields import shown
from gemmwise.errors import InputError
from gemmwise.formats._decimals import Decimals
from gemmwise.formats._listing import Listing
from gemmwise.formats._streamed_table import LONGEST_HEADER, read_rows, streamed_rows
from gemmwise.formats._table import Table, find_table, plain_name
from gemmwise.formats.cutlass.profiler_rows import (
    Cells,
    backend_of,
    config_of,
    problem_of,
    require_dense_gemm,
    text_of,
)
from gemmwise.formats.source import Facts, Finding, Found, Note, Source, lacking
from gemmwise.formats.typed import read_flag
from gemmwise.shapes import ShapeList
from gemmwise.timing import Conditions, Timing

FORMAT: Final = "cutlass_profiler"

_HEADER_COLUMNS = ("provider", "operation", "disposition", "runtime")
_GEMM_COLUMNS = ("m", "n", "k", "a", "b", "c", "beta", "op_class", "accum")
_COLUMNS = {
    *_HEADER_COLUMNS, *_GEMM_COLUMNS, "operationkind", "status", "gemm_kind", "d", "batch_count",
    "split_k_mode", "split_k_slices", "raster_order", "swizzle_size", "use_pdl", "stages", "gflops",
    *(f"{part}_{axis}" for part in ("cta", "cluster", "warps", "inst") for axis in "mnk"),
    "cluster_m_fallback", "cluster_n_fallback",
    "gpu",  # One of the user's own tags.
}  # fmt: skip
# What the profiler prints has a block for each result, and the table only at its end.
_PRINTED = re.compile(r"^ *Provider: (CUTLASS|cuBLAS) *\n *OperationKind: ", re.MULTILINE)
_MAY_BE_HEADER = re.compile("disposition", re.IGNORECASE)
_LINES_TRIED = 100
_HEAD_CHARACTERS = 2**16
_USUAL = {
    "method": ("events", "the profiler's mean over launches between two events; with "
               "--use-cuda-graphs, give graph"),
    "cache": ("cold", "as the profiler rotates through three times the L2; with "
              "--workspace-count=1, give warm"),
}  # fmt: skip


def is_report(content: str) -> bool:
    head = content[:_HEAD_CHARACTERS]
    return bool(_header(head.split("\n"), "report") or _PRINTED.search(head))


def read(source: Source, facts: Facts) -> Iterator[Finding]:
    """A bad row is skipped. What could make every row wrong raises InputError."""
    report = _Report(source)
    if "gpu" not in report.table.columns:
        facts.require("gpu")
    method, cache = (getattr(facts, name) or usual for name, (usual, _) in _USUAL.items())
    for name, (usual, reason) in _USUAL.items():
        if getattr(facts, name) is None:
            yield Note(f"The option `{name}` is {usual}, {reason}.")
    if next(report.rows(), None) is None:
        raise InputError(source.name, "holds no results; check the profiler's --kernels filter")
    table = report.table
    place = table.columns.index("runtime")
    times = Decimals("Runtime", (row[place].strip() for _, row in report.rows()), table.delimiter)

    def read_row(line: int, row: list[str]) -> Found:
        cells = report.cells(row)
        timing = _timing(cells, times, has_rate="gflops" in table.columns)
        if not (gpu := cells.get("gpu") or facts.gpu):
            raise lacking("gpu")
        return Found(line, Conditions(gpu, backend_of(cells), method, cache), timing)

    yield from read_rows(source, table, report.rows(), read_row)


def read_problems(content: str, listing: Listing) -> ShapeList:
    listing.note("The profiler's report does not count calls, so each GEMM is listed once.")
    report = _Report(Source(io.BytesIO(content.encode()), listing.name))
    for line, row in report.rows():
        try:
            report.table.check_width(row)
            problem = problem_of(report.cells(row))
        except InputError as error:
            listing.skip(line, str(error), by_reason=True)
        else:
            listing.add(problem, repeat=None)
    return listing.finish(FORMAT, "holds no results")


class _Report:
    def __init__(self, source: Source) -> None:
        if not (found := _header(source.lines(), source.name)):
            raise InputError(
                source.name, "is cutlass_profiler's output without its table; run it with "
                "--output=NAME, and give NAME.gemm.csv",
            )  # fmt: skip
        self._source = source
        self._header_line, self._header, self.table = found
        if missing := [column for column in _GEMM_COLUMNS if column not in self.table.columns]:
            raise InputError(
                source.name, f"is a report of cutlass_profiler without {', '.join(missing)}; give "
                "the one for GEMMs, NAME.gemm.csv, with all its columns",
            )  # fmt: skip

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """The profiler prints text between its tables, and a table for each kind of operation."""
        other_header = None
        for line, row in streamed_rows(self._source, self._header_line, self._header, _table):
            words = [cell.strip().lower() for cell in row]
            if not any(words[1:]):
                continue
            if "disposition" in words:
                other_header = line
            elif _is_other_kind(words, self.table):
                other_header = None
                yield line, row[: len(self.table.columns)]
            elif other_header:
                raise InputError(
                    f"{self._source.name}, line {other_header}",
                    "is a second header, with other columns; keep each report in a file of its own",
                )
            else:
                yield line, row

    def cells(self, row: list[str]) -> Cells:
        pairs = zip(self.table.columns, map(str.strip, row), strict=False)
        cells = {column: cell.lower() for column, cell in pairs if column and cell}
        require_dense_gemm(cells)
        return cells


def _is_other_kind(words: list[str], table: Table) -> bool:
    """Under other tags, another cell takes the kind's place, so the provider must be in its own."""
    cells = dict(zip(table.columns, words, strict=False))
    return cells["provider"] == "cutlass" and cells.get("operationkind", "") not in ("", "gemm")


def _timing(cells: Cells, times: Decimals, has_rate: bool) -> Timing:
    if (provider := text_of(cells, "provider")) not in ("cutlass", "cublas"):
        raise InputError("Provider", f"is {shown(provider)}; only CUTLASS and cuBLAS are read")
    if (status := cells.get("status", "success")) != "success":
        raise InputError("Status", f"is {shown(status)}, so it has no time")
    disposition = plain_name(text_of(cells, "disposition"))
    if disposition not in ("passed", "not_verified"):
        raise InputError("Disposition", f"is {shown(disposition)}, so its time is not used")
    if read_flag("use_pdl", cells.get("use_pdl", "false")):
        raise InputError("use_pdl", "is true, so its launches overlapped")
    if not (isinstance(time := times.read(cells.get("runtime", "")), float) and time > 0):
        raise InputError("Runtime", f"got {shown(time)}; give milliseconds above 0")
    if has_rate and "gflops" not in cells:
        raise InputError("GFLOPs", "is empty, so the row was cut short or its time is not valid")
    problem = problem_of(cells)
    return Timing(problem, config_of(cells, problem) if provider == "cutlass" else None, time / 1e3)


def _header(lines: Iterable[str], name: str) -> tuple[int, str, Table] | None:
    """Its line's number and text, and the table that it heads."""
    tried = 0
    for number, line in enumerate(lines, start=1):
        text = line.removesuffix("\n")
        if len(text) > LONGEST_HEADER or not _MAY_BE_HEADER.search(text) or "Disposition: " in text:
            continue
        if table := _table(text, name):
            return number, text, table
        if (tried := tried + 1) >= _LINES_TRIED:
            break
    return None


def _table(content: str, name: str) -> Table | None:
    return find_table(content, name, _column, lambda columns, _: columns >= set(_HEADER_COLUMNS))


def _column(heading: str) -> str | None:
    return name if (name := plain_name(heading)) in _COLUMNS else None
