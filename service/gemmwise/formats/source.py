"""What a reader of timings is given, and what it yields."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from gemmwise._fields import one_of
from gemmwise.errors import InputError, TooLargeError
from gemmwise.formats import _text
from gemmwise.formats.triton_knobs import checked_names
from gemmwise.layout import parse_layout
from gemmwise.precision import parse_precision
from gemmwise.records import Skipped
from gemmwise.timing import CACHE_STATES, METHODS, Conditions, Timing

MAX_LINE_CHARACTERS = 2**24
MAX_DOCUMENT_CHARACTERS = 2**25
"""Of JSON that is one value, and so cannot be read in parts."""
PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
TORN = "the file ends in the middle of this line"

_EXAMPLES = {
    "gpu": "the GPU, such as h100",
    "backend": "whose kernels were timed: triton for Gemmwise's, inductor, or a custom backend",
    "precision": "the dtype, such as bf16",
    "layout": "TN for x @ w.T, TT for a @ b",
    "unit": f"of the times: {', '.join(PER_SECOND)}",
    "kernel": "the kernel's family, such as tiled",
    "key": "what the key's values are, such as m,n,k",
    "bias": "true if addmm added a row vector, false if a whole matrix",
}


class Found(NamedTuple):
    line: int
    conditions: Conditions
    timing: Timing


class Note(NamedTuple):
    """What the file's owner should know of how it was read."""

    text: str


Finding = Found | Skipped | Note


@dataclass(frozen=True, kw_only=True)
class Facts:
    """What the user says of a file. Each applies only where the file itself is silent."""

    gpu: str | None = None
    backend: str | None = None
    precision: str | None = None
    layout: str | None = None
    bias: bool | None = None
    unit: str | None = None
    method: str | None = None
    cache: str | None = None
    kernel: str | None = None
    key: str | None = None
    names: Mapping[str, str] | None = None
    default_backend: str | None = None
    """For a table in Gemmwise's own terms, if the caller has such a default."""

    def __post_init__(self) -> None:
        for name, parse in (("precision", parse_precision), ("layout", parse_layout)):
            if (text := getattr(self, name)) is not None:
                vars(self)[name] = str(parse(text))
        for name, choices in (("unit", PER_SECOND), ("method", METHODS), ("cache", CACHE_STATES)):
            if (text := getattr(self, name)) is not None:
                vars(self)[name] = one_of(name, text, choices)
        checked_names(self.names)

    def require(self, *names: str) -> None:
        """Ask for all that are not given at once, rather than one at each attempt."""
        if missing := [name for name in names if getattr(self, name) is None]:
            raise lacking(*missing)


def lacking(*names: str) -> InputError:
    wanted = " and ".join(f"`{name}` ({_EXAMPLES[name]})" for name in names)
    plural = "s" * (len(names) > 1)
    return InputError(names[0], f"is not in the file; give the option{plural} {wanted}")


@dataclass
class Source:
    """A seekable file that may be read several times, but by one reader at a time."""

    stream: BinaryIO
    name: str
    max_bytes: int = _text.MAX_TEXT_BYTES
    cut_short: bool = False
    """Whether a reading has reached a torn gzip member or row."""

    def chunks(self, *, keep_returns: bool = False) -> Iterator[str]:
        self.stream.seek(0)
        try:
            yield from _text.text_chunks(
                self.stream, self.name, self.max_bytes, keep_returns=keep_returns
            )
        except _text.CutShortError:
            self.cut_short = True

    def head(self, length: int) -> str:
        text = ""
        for chunk in self.chunks():
            if len(text := text + chunk) >= length:
                break
        return text[:length]

    def document(self) -> str:
        text = self.head(MAX_DOCUMENT_CHARACTERS + 1)
        if len(text) > MAX_DOCUMENT_CHARACTERS:
            size = MAX_DOCUMENT_CHARACTERS // 2**20
            raise TooLargeError(self.name, f"is one JSON value of over {size} MiB; split it")
        return text

    def lines(self) -> Iterator[str]:
        """Each with its newline. The last has none, and is empty if the file ends with one."""
        rest = ""
        for chunk in self.chunks():
            first, *others = chunk.split("\n")
            if len(rest := rest + first) > MAX_LINE_CHARACTERS:
                size = MAX_LINE_CHARACTERS // 2**20
                raise TooLargeError(self.name, f"has a line of over {size} MiB; split it")
            for other in others:
                yield rest + "\n"
                rest = other
        yield rest
