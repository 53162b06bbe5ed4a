"""A table's rows of cells, from CSV or from text as programs print it."""

import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from gemmwise.formats.headings import field_of
from gemmwise.types.errors import InputError

MAX_COLUMNS = 256
IS_NUMBER = re.compile(r"(?i)[(\[]?([mnk] ?= ?)?[+-]?\.?\d")
_SIZE = r"(?:[mnk]=)?\d[\d.e+]*k?"
IS_SHAPE = re.compile(
    rf"(?i)[\s(\[]*(?:{_SIZE}[\s,;x\xd7*]+){{2}}{_SIZE}[\s)\],;]*(:\s*\d+\s*)?(#.*)?"
)
_THREE_NUMBERS = re.compile(r"(?>.*?(?<![a-wyzA-WYZ_\d])\d+){3}")
_LONGEST_HEADER = 8192
_BRACKETED = r"\([^()]*\)|\[[^\[\]]*\]"
# A remark such as (ms) or (±1%) stays with the word before it, but (16, 32, 64) does not.
_WORD = re.compile(rf'"[^"]*"|(?:{_BRACKETED}|\S)++(?: \([^(),]*\)| \[[^\[\],]*\]| ?\xb1 ?\S+)?')
_PHRASE = re.compile(r"\S+(?: \S+)*")
_RULE = re.compile(r"[-=+:|,;\"\[\]\s\u2500-\u257f]*|(```\w*|sep=.|\w+ = \[)\s*")
_BARS = str.maketrans("\u2502\u2503\u2506\u2551", "||||", "*`")
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\0\ufeff]|^\[(rank|default)\d+\]:")


class Row(NamedTuple):
    line: int
    headings: tuple[str, ...]
    """Empty where there is no header. The whole line is then the only cell."""
    cells: list[str]
    delimiter: str = ""
    """Empty for JSON."""
    entry: int = 0
    """Its place in a JSON list."""
    is_open: bool = False
    """Whether the file ends with it, and without a newline."""
    is_broken: bool = False
    """Whether it should be JSON, and is not."""


class Header(NamedTuple):
    headings: tuple[str, ...]
    delimiter: str
    is_comment: bool
    spans: Sequence[tuple[int, int]] = ()
    """Where the headings stand, if spaces align the cells under them."""


def text_rows(
    lines: Iterable[str], name: str, is_header: Callable[[Header], bool]
) -> Iterator[Row]:
    """A later header replaces the one before it."""
    header, numbered, index = None, enumerate(lines, start=1), 0
    for number, whole in numbered:
        line = whole.rstrip("\n")
        line = line if line.isprintable() and line[:1] != "[" else _INVISIBLE.sub("", line)
        if _RULE.fullmatch(line):
            continue
        # A comment above plain shapes may only look like a header.
        own = header
        if own and own.is_comment and (len(own.headings) == 3 or IS_SHAPE.fullmatch(line)):
            own = None
        try:
            cells = _cells(line, own, index, numbered) if own else [line]
        except csv.Error as error:
            raise InputError(f"{name}, line {number}", f"has bad quotes: {error}") from None
        is_data = any(map(IS_NUMBER.match, cells)) if own else _THREE_NUMBERS.match(line)
        may_head = not is_data and len(line) <= _LONGEST_HEADER
        found = next(filter(is_header, _headers(line)), None) if may_head else None
        if "\ufffd" in line and (found or header):
            raise InputError(f"{name}, line {number}", "is not UTF-8; save the file as CSV UTF-8")
        header, index = (found, 0) if found else (header, index + 1)
        if own and not found:
            yield Row(number, own.headings, cells, own.delimiter, 0, not whole.endswith("\n"))
        elif not found or found.is_comment:
            yield Row(number, (), [line], " ", 0, not whole.endswith("\n"))


def split(line: str, delimiter: str) -> list[str]:
    """Brackets keep a cell whole, as quotes do."""
    if delimiter == " ":
        return [word.strip('",') for word in _WORD.findall(line)]
    line = line.translate(_BARS) if delimiter == "|" else line
    if "(" not in line and "[" not in line and '"' not in line:
        return [cell.strip() for cell in line.split(delimiter)]
    cell = rf'((?:"[^"]*"|{_BRACKETED}|[^{delimiter}])*+)[{delimiter}]'
    return [each.strip().strip('"') for each in re.findall(cell, line + delimiter)]


def _headers(line: str) -> Iterator[Header]:
    """Each way to read it as one."""
    text = re.sub(r"^\s*#+(?![,;\t|])", lambda mark: " " * len(mark[0]), line)  # NumPy's way.
    for delimiter in "\t|;,":
        if 1 < len(headings := split(text, delimiter)) <= MAX_COLUMNS:
            yield Header(tuple(headings), delimiter, text != line)
    is_aligned, spans = "  " in text.strip(), list[tuple[int, int]]()
    for phrase in _PHRASE.finditer(text):
        # One space may be within a heading, or all that parts two.
        words = list(_WORD.finditer(text, *phrase.span()))[:MAX_COLUMNS]
        fields, whole = {field_of(word[0])[0] for word in words}, field_of(phrase[0])[0]
        if fields & {*"mnk"}:
            is_one = whole not in (None, "time", "shape") or " x " in phrase[0]
        else:
            is_one = (is_aligned and (bool(whole) or None in fields)) or fields == {"shape"}
        spans += [phrase.span()] if is_one else [word.span() for word in words]
    headings = [text[start:end].strip('"') for start, end in spans]
    yield Header(tuple(headings), " ", text != line, spans if is_aligned else ())


def _cells(line: str, header: Header, index: int, rest: Iterator[tuple[int, str]]) -> list[str]:
    if len(header.headings) == 1:
        return [line.strip()]
    if header.is_comment and re.fullmatch(r"[\d\s,.e+]+", line) and not re.search(",,|^,", line):
        return line.replace(",", " ").split()  # NumPy's header need not have its rows' delimiter.
    if header.delimiter == " ":
        return _aligned(line, header, index)
    if '"' not in line or header.delimiter == "|" or line.startswith("#"):
        return split(line, header.delimiter)
    # A quoted cell may go on in the next lines. If it never ends, it takes in the last quote.
    more = itertools.chain([line + "\n"], (text for _, text in rest), ['\0"'])
    cells = next(csv.reader(more, delimiter=header.delimiter, skipinitialspace=True))
    if cells[-1].endswith("\0"):
        raise csv.Error("one is never closed")
    return [cell.strip() for cell in cells]


def _aligned(line: str, header: Header, index: int) -> list[str]:
    """By the headings that they stand under, since a cell may be empty; or else word by word."""
    first, *others = _WORD.finditer(line)
    is_index = first[0] == str(index) or (header.spans and first.end() < header.spans[0][0])
    if is_index and first[0].isdigit() and len(others) >= len(header.headings):
        line = " " * first.end() + line[first.end() :]  # pandas prints it without a heading.
    cells = [""] * len(header.spans)
    for phrase in _PHRASE.finditer(line):
        left, right = phrase.span()
        under = [at for at, (start, end) in enumerate(header.spans) if start < right and left < end]
        if len(under) != 1 or cells[under[0]]:
            return split(line, " ")
        cells[under[0]] = phrase[0]
    return cells
