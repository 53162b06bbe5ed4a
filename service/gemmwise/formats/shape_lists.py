"""Lists of GEMMs that people write: a table, JSON, or a shape on each line."""

from dataclasses import replace

from gemmwise.formats.listing import HOLDS_TIMES, UNNAMED, Listing
from gemmwise.formats.operands import precision_from
from gemmwise.formats.source import MissingFactError, Source
from gemmwise.formats.tables.cells import is_setting, to_config
from gemmwise.formats.tables.rows import Row
from gemmwise.formats.tables.table import Entry, Table
from gemmwise.formats.typed import read_count, read_extent, split_shape
from gemmwise.types.checks import whole_number
from gemmwise.types.errors import InputError, TooLargeError
from gemmwise.types.shapes import ShapeFormat, ShapeList

_AS_TF32 = (
    "f32 inputs are read as tf32, since CUTLASS generates tensor core kernels for them. "
    "For full precision, give the precision fp32."
)


def parse_shape(text: str) -> tuple[int, int, int]:
    """Read m, n and k from `4096x4096x4096`, `4,096 4096 4k`, `k=64 m=8 n=16` and the like."""
    parts = zip("mnk", split_shape(text), strict=True)
    m, n, k = (whole_number(name, read_extent(name, part)) for name, part in parts)
    return m, n, k


def read(source: Source, listing: Listing) -> ShapeList:
    table = Table(source, listing.facts)
    form: ShapeFormat = "json" if table.is_json else "csv" if table.has_header else "text"
    is_cutlass = table.is_json and any("dtype_a" in row.headings for row in table.sample)

    def take(entry: Entry) -> None:
        row, columns, cells, problem = entry
        if columns.times:
            listing.note(HOLDS_TIMES)
        if is_cutlass and problem.precision.startswith("SS") and listing.facts.precision != "SSS":
            listing.note(_AS_TF32)
            problem = replace(problem, precision=precision_from("tf32", d=problem.types.d.name))
        settings = {field: text for field, text in cells.items() if is_setting(field)}
        # A sweep has its problem once for each config, which says nothing of its use.
        is_swept = columns.has_configs and "repeat" not in cells
        repeat = None if is_swept else read_count("repeat", cells.get("repeat", "").strip("x\xd7 "))
        listing.add(problem, cells.get("name"), repeat, to_config(settings) if settings else None)
        order = ", ".join(each for each in row.headings if each in ("batch", *"mnk"))
        if form == "text" and order and (order != "m, n, k" or "name" in cells):
            listing.note(f"The sizes of rows without a header were read as {order}.")

    def skip(row: Row, error: InputError) -> None:
        is_typed = source.name == UNNAMED and form == "text" and row.is_open and row.line == 1
        if is_typed or isinstance(error, MissingFactError | TooLargeError):
            raise error
        if not (listing.is_import and table.has_header):
            raise InputError(table.place(row), str(error))
        listing.skip(row.line, str(error))

    for count, _ in enumerate(table.read(listing.fact, take, skip)):
        if count >= listing.max_rows:
            raise TooLargeError(source.name, f"has over {listing.max_rows:,} rows; split it")
    listing.notes |= table.notes
    if_empty = "holds no problems; give a shape such as 4096x4096x4096 on each line"
    return listing.finish("cutlass_problems" if is_cutlass else form, if_empty)
