"""The CSV report of `cutlass_profiler`: its timings, or just its GEMMs."""

import itertools
import re
from collections.abc import Iterator
from typing import Final

from gemmwise.formats.cutlass import profiler_rows as rows
from gemmwise.formats.headings import plain_name
from gemmwise.formats.listing import HOLDS_TIMES, Listing
from gemmwise.formats.source import Facts, Finding, Found, Note, QuestionError, Source, lacking
from gemmwise.formats.tables.decimals import Decimals
from gemmwise.formats.tables.rows import Row, text_rows
from gemmwise.formats.typed import read_flag
from gemmwise.types.checks import shown
from gemmwise.types.errors import InputError
from gemmwise.types.reports import Skipped
from gemmwise.types.shapes import ShapeList
from gemmwise.types.timing import Conditions, Timing

FORMAT: Final = "cutlass_profiler"

_HEADER = {"provider", "operation", "disposition"}
_GEMM_COLUMNS = ("m", "n", "k", "a", "b", "c", "beta", "op_class", "accum", "runtime")
# What the profiler prints has a block for each result, and the table only at its end.
TELLTALE = re.compile(
    r"(?im)^ *Provider: (CUTLASS|cuBLAS) *\n *OperationKind: "
    r"|^(?=.*\bprovider\b)(?=.*\bdisposition\b)(?=.*\boperation\b).*\bruntime\b"
)
_USUAL = {
    "method": ("events", "the profiler's mean over launches between two events; with "
               "--use-cuda-graphs, give graph"),
    "cache": ("cold", "as the profiler rotates through three times the L2; with "
              "--workspace-count=1, give warm"),
}  # fmt: skip


def read(source: Source, facts: Facts) -> Iterator[Finding]:
    """A bad row is skipped. What could make every row wrong raises InputError."""
    sample = list(itertools.islice(_rows(source), 1000))
    if "gpu" not in map(plain_name, sample[0].headings) and not facts.gpu:
        raise lacking("gpu")  # It may be one of the user's own tags.
    method, cache = (getattr(facts, name) or usual for name, (usual, _) in _USUAL.items())
    for name, (usual, reason) in _USUAL.items():
        if getattr(facts, name) is None:
            yield Note(f"The option `{name}` is {usual}, {reason}.")
    decimals = Decimals(sample)
    for row in _rows(source):
        try:
            cells, columns = _cells(row, decimals), list(map(plain_name, row.headings))
            time = decimals.read(cells.get("runtime", ""), row, columns.index("runtime"))
            timing = _timing(cells, time, has_rate="gflops" in columns)
            if not (gpu := cells.get("gpu") or facts.gpu):
                raise lacking("gpu")
            yield Found(row.line, Conditions(gpu, rows.backend_of(cells), method, cache), timing)
        except QuestionError as error:
            raise InputError(f"{source.name}, line {row.line}", str(error)) from None
        except InputError as error:
            yield Skipped(row.line, str(error), 1)


def read_problems(source: Source, listing: Listing) -> ShapeList:
    listing.note(HOLDS_TIMES)
    decimals = Decimals(itertools.islice(_rows(source), 1000))
    for row in _rows(source):
        with listing.skipping(row.line):
            listing.add(rows.problem_of(_cells(row, decimals)), repeat=None)
    return listing.finish(FORMAT, "holds no results")


def _rows(source: Source) -> Iterator[Row]:
    """The profiler prints text between its tables, and a table for each kind of operation."""
    lines = ("" if re.match(r" +[\w /]+: ", line) else line for line in source.lines())
    is_empty = True
    for row in text_rows(lines, source.name, lambda h: {*map(plain_name, h.headings)} >= _HEADER):
        if any(row.cells[1:]):
            is_empty = False
            yield row
    if is_empty:
        raise InputError(
            source.name, "is cutlass_profiler's output, but holds no results; check its --kernels "
            "filter, run it with --output=NAME, and give NAME.gemm.csv",
        )  # fmt: skip


def _cells(row: Row, decimals: Decimals) -> rows.Cells:
    columns = list(map(plain_name, row.headings))
    pairs = zip(columns, decimals.without_points(row), strict=False)
    cells = {column: cell.lower() for column, cell in pairs if cell}
    rows.require_dense_gemm(cells)
    if missing := [column for column in _GEMM_COLUMNS if column not in columns]:
        raise QuestionError(
            "header", f"is cutlass_profiler's without {', '.join(missing)}; give the report for "
            "GEMMs, NAME.gemm.csv, with all its columns",
        )  # fmt: skip
    if any(row.cells[len(columns) :]):
        raise InputError("row", "has more cells than the header; quote or remove them")
    return cells


def _timing(cells: rows.Cells, time: float | str, has_rate: bool) -> Timing:
    if (provider := rows.text_of(cells, "provider")) not in ("cutlass", "cublas"):
        raise InputError("Provider", f"is {shown(provider)}; only CUTLASS and cuBLAS are read")
    if (status := cells.get("status", "success")) != "success":
        raise InputError("Status", f"is {shown(status)}, so it has no time")
    disposition = plain_name(rows.text_of(cells, "disposition"))
    if disposition not in ("passed", "not_verified"):
        raise InputError("Disposition", f"is {shown(disposition)}, so its time is not used")
    if read_flag("use_pdl", cells.get("use_pdl", "false")):
        raise InputError("use_pdl", "is true, so its launches overlapped")
    if not (isinstance(time, float) and time > 0):
        raise InputError("Runtime", f"got {shown(time)}; give milliseconds above 0")
    if has_rate and "gflops" not in cells:
        raise InputError("GFLOPs", "is empty, so the row was cut short or its time is not valid")
    problem = rows.problem_of(cells)
    config = rows.config_of(cells, problem) if provider == "cutlass" else None
    return Timing(problem, config, time / 1e3)
