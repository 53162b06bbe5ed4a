"""Finds the lines of AUTOTUNE blocks in a log, whatever has prefixed, escaped or wrapped them."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

# Only the end of a longer line is kept. Inductor's own have a few hundred characters.
MAX_LINE_CHARACTERS = 4096
_MOST_PIECES = 16

_TELLTALES = ("AUTOTUNE", "strides:", "dtypes:", " ms", "triton_", "\0")

Kind = Literal["header", "strides", "dtypes", "choice", "footer"]

# A log service's minified list of events has a line in each item.
_BREAKS = ("\r", "\\n", "\\r", "},{", "}, {", '"],["', '"], ["')
_BREAK = re.compile("|".join(map(re.escape, _BREAKS)))
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|t)")
_BACKSLASHES = re.compile(r"\\{2,}")
# `^[` and the symbol for ESC are what remains of a colour that was copied from a viewer.
_INVISIBLE = re.compile(r"(?:\x1b|\^\[|\u241b)\[[0-9;?]{0,32}[A-Za-z]|[\0\ufeff]")
_STARTS: dict[Kind, re.Pattern[str]] = {
    "header": re.compile(r"AUTOTUNE\s+(?=\w+\()"),
    "footer": re.compile(r"(?:SingleProcess |SubProcess )?AUTOTUNE (?=benchmarking|takes)"),
    "strides": re.compile(r"strides:\s*(?=\[)"),
    "dtypes": re.compile(r"dtypes:\s*(?=torch\.)"),
}
# Until early 2023, Inductor wrote `s` for milliseconds.
_TIME = re.compile(r"\s(?:[0-9]{1,12}\.[0-9]{1,12}|inf|nan) ?m?s\s+(?:[0-9.]+%|nan%|<DIVIDED)")
_NAME_BACKWARDS = re.compile(r"\s*\w{1,400}")
_WHOLE_NAME = re.compile(r"triton_|decompose_|(bias_add|add|b|baddb|_int_|_scaled_)?mm\s")
_LAST_PARAMETER = re.compile(r"num_warps=[0-9]")
_EARLIER_PARAMETER = re.compile(r"(BLOCK_[KMN]|GROUP_M)=[0-9]")
_CONTINUATION = re.compile(r"[\w\s,='.()\[\]*/+-]*")
DIGITS = re.compile(r"[0-9]+")
_MOMENT = re.compile(
    r"[0-9]{2,4}[-/][0-9]{2}[-/][0-9]{2,4}T?|[0-9]{1,2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]+)?"
    r"|(?<![0-9.])[0-9]+\.[0-9]+(?![0-9.])|[0-9]{10,}"
)


class Record(NamedTuple):
    line: int
    kind: Kind
    prefix: str
    body: str


class _Line(NamedTuple):
    number: int
    text: str
    record: Record | None
    width: int
    """Of its last piece, if it was joined from several."""


def records(chunks: Iterable[str]) -> Iterator[Record]:
    width, held = 0, list[_Line]()
    for batch in _batches(chunks):
        lines = held + batch
        width = _wrapping_width(lines) or width
        if width:
            lines = list(_with_whole_starts(lines, width))
        # The last few may go on in the next batch.
        place, stop = 0, len(lines) - (_MOST_PIECES if batch else 0)
        while place < stop:
            if record := lines[place].record:
                record, place = _rejoined(record, lines, place, width)
                yield record
            else:
                place += 1
        held = lines[place:]


@functools.lru_cache(maxsize=4096)
def writer_of(prefix: str) -> str:
    """What in a prefix tells one process from another: its words, without dates and times."""
    return "".join(f"{word} " for word in re.findall(r"\w+", _MOMENT.sub(" ", prefix[:256])))


def _batches(chunks: Iterable[str]) -> Iterator[list[_Line]]:
    """Only the last batch is empty."""
    number, rest = 1, ""
    for chunk in chunks:
        *whole, rest = (rest + chunk).split("\n")
        numbered: Iterable[tuple[int, str]] = enumerate(whole, start=number)
        if len(whole) > 2 * _MOST_PIECES and not any(word in chunk for word in _TELLTALES):
            # Most of a long log. Only at its ends may it hold pieces of a record.
            ends = (*range(_MOST_PIECES), *range(len(whole) - _MOST_PIECES, len(whole)))
            numbered = ((number + place, whole[place]) for place in ends)
        batch = [line for each in numbered for line in _pieces(*each)]
        number += len(whole)
        # A whole log may be one JSON string, or one line of a progress bar.
        if len(rest) > MAX_LINE_CHARACTERS:
            cut = max((rest.rfind(each) + len(each) for each in _BREAKS if each in rest), default=0)
            batch += _pieces(number, rest[:cut])
            rest = rest[cut:][-MAX_LINE_CHARACTERS:]
        if batch:
            yield batch
    # A file that ends so may have been cut inside num_warps=16.
    if last := _pieces(number, rest.removesuffix("num_warps=1")):
        yield last
    yield []


def _pieces(number: int, text: str) -> list[_Line]:
    """The lines that one line of the file shows or encodes."""
    if "\\" in text:
        # JSON inside JSON doubles them.
        text = _BACKSLASHES.sub(r"\\", text)
        pieces = [_ESCAPE.sub(_unescaped, piece) for piece in _BREAK.split(text)]
        if len(pieces) > 1 and pieces[-1].startswith('"') and not _record(number, pieces[-1]):
            del pieces[-1]  # The rest of a JSON value would part the pieces of a wrapped line.
    else:
        pieces = _BREAK.split(text) if '"' in text else text.split("\r")
    lines = []
    for piece in pieces:
        if not (piece.isascii() and piece.isprintable()) or "^[" in piece:
            piece = _INVISIBLE.sub("", piece).replace("\N{NO-BREAK SPACE}", " ")
        if piece := piece[-MAX_LINE_CHARACTERS:]:
            lines.append(_Line(number, piece, _record(number, piece), len(piece)))
    return lines


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1] or escape[2]
    return chr(int(code, 16)) if code else " "


def _record(number: int, text: str) -> Record | None:
    if ("%" in text or "<DIVIDED" in text) and (time := _TIME.search(text)):
        if name := _NAME_BACKWARDS.match(text[: time.start()][::-1]):
            start = time.start() - name.end()
            return Record(number, "choice", text[:start], text[start:])
    elif "AUTOTUNE" in text or "strides:" in text or "dtypes:" in text:
        for kind, pattern in _STARTS.items():
            if found := pattern.search(text):
                return Record(number, kind, text[: found.start()], text[found.end() :])
    return None


def _is_unfinished(record: Record) -> bool:
    if record.kind == "choice":
        return record.body.startswith("triton_") and not _LAST_PARAMETER.search(record.body)
    if record.kind == "header":
        return ")" not in record.body
    return record.kind != "footer" and (
        record.body.rstrip().endswith(",") or record.body.count("[") > record.body.count("]")
    )


def _wrapping_width(lines: list[_Line]) -> int:
    """The width of the terminal that broke these lines, or 0."""
    broken = [line for line, after in itertools.pairwise(lines) if _is_broken_choice(line, after)]
    # Colours that a prefix has lost make first pieces narrower than the others.
    firsts = [line for line in broken if line.record]
    return max((line.width for line in firsts or broken), default=0)


def _is_broken_choice(line: _Line, after: _Line) -> bool:
    """Behind a long prefix, no one piece may be recognised as a choice."""
    if after.record or "=" not in after.text or _LAST_PARAMETER.search(line.text):
        return False
    if line.record:
        is_unfinished = line.record.kind == "choice" and _is_unfinished(line.record)
        return is_unfinished and "," in (_continuation(after.text, line.record.prefix) or "")
    return bool(_EARLIER_PARAMETER.search(line.text) and _CONTINUATION.fullmatch(after.text))


def _padding(line: _Line, width: int) -> str | None:
    """What joins a line to the next, if it fills the terminal. Copying drops a last space."""
    return " " * (width - line.width) if width - 1 <= line.width <= width else None


def _with_whole_starts(lines: list[_Line], width: int) -> Iterator[_Line]:
    """Joins two lines where the break is inside the words that mark a record."""
    place = 0
    while place < len(lines):
        line, place = lines[place], place + 1
        if not line.record and place < len(lines) and (whole := _joined(line, lines[place], width)):
            line, place = whole, place + 1
        yield line


def _joined(line: _Line, after: _Line, width: int) -> _Line | None:
    if after.record and _starts_whole(after.record):
        return None
    padding = _padding(line, width)
    # A line that is not full may have been wrapped between words.
    for gap in (" ",) if padding is None else (padding, " "):
        text = line.text + gap + after.text
        if (record := _record(line.number, text)) and len(record.prefix) < len(line.text):
            return _Line(line.number, text, record, after.width)
    return None


def _starts_whole(record: Record) -> bool:
    return record.kind != "choice" or bool(_WHOLE_NAME.match(record.body))


def _rejoined(record: Record, lines: list[_Line], place: int, width: int) -> tuple[Record, int]:
    """The record that starts at `place` with all its pieces, and the place after the last."""
    end = place + 1
    while end < min(len(lines), place + _MOST_PIECES) and not lines[end].record:
        gap = _padding(lines[end - 1], width)
        if (more := _continuation(lines[end].text, record.prefix)) is None:
            break
        # Only this break leaves a line that looks whole, but says something else.
        splits_warps = record.body.endswith("num_warps=1") and more.split(",")[0].strip() == "6"
        if not (gap is not None or splits_warps or _is_unfinished(record)):
            break
        record, end = record._replace(body=record.body + (gap or "") + more), end + 1
    return record, end


def _continuation(text: str, prefix: str) -> str | None:
    """What a line adds to a record, if it can be a piece of it."""
    more = _without_prefix(text, prefix)
    return more if more is not None and _CONTINUATION.fullmatch(more) else None


def _without_prefix(text: str, prefix: str) -> str | None:
    """A launcher that sees lines already wrapped puts its prefix on every piece."""
    if not prefix.strip():
        return text
    prefix = prefix.removesuffix("  ")
    if not (start := _like(DIGITS.sub("0", prefix[:256])).match(text)):
        return text
    # Digits of another line's prefix must never be read as part of a number.
    return text[start.end() :] if writer_of(start[0]) == writer_of(prefix) else None


@functools.lru_cache(maxsize=256)
def _like(prefix: str) -> re.Pattern[str]:
    """Matches it with any numbers in place of its zeros."""
    return re.compile(re.escape(prefix).replace("0", "[0-9]+"))
