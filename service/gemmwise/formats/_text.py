"""A file's bytes as text, in pieces of bounded size: gzipped or not, in any usual encoding."""

import codecs
import functools
import io
import itertools
import re
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from gemmwise.errors import InputError, TooLargeError

GZIP_MAGIC = b"\x1f\x8b"
MAX_TEXT_BYTES = 2**31
_GZIP_WBITS = 16 + zlib.MAX_WBITS
_CHUNK_BYTES = 2**18
_SAMPLE_BYTES = 512
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
}
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_WINDOWS_1252 = {
    0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(0x80, 0x100)
}


class CutShortError(InputError):
    """The data ends inside a gzip member."""


def text_chunks(
    stream: BinaryIO, name: str, max_bytes: int, *, keep_returns: bool = False
) -> Iterator[str]:
    """The text in pieces of about 256 KiB, none empty, with every line ending as a newline.

    Raises TooLargeError past `max_bytes`, packed or unpacked. For a torn gzip file, it raises
    CutShortError after giving all that the file holds.
    """
    stored = iter(functools.partial(stream.read, _CHUNK_BYTES), b"")
    head, chunks = _peek(_bounded(stored, name, max_bytes, "is"), len(GZIP_MAGIC))
    if head.startswith(GZIP_MAGIC):
        chunks = _bounded(_inflated(chunks, name), name, max_bytes, "unpacks to")
    head, chunks = _peek(chunks, _SAMPLE_BYTES)
    encoding = _encoding(head[:_SAMPLE_BYTES])
    errors = "surrogateescape" if encoding == "utf-8-sig" else "replace"
    decoder = io.IncrementalNewlineDecoder(
        codecs.getincrementaldecoder(encoding)(errors), translate=not keep_returns
    )
    for chunk in itertools.chain(filter(None, chunks), [b""]):
        if text := decoder.decode(chunk, final=not chunk):
            # What is not UTF-8 is nearly always a Western spreadsheet's own code page.
            is_clean = text.isascii() or not _STRAY_BYTE.search(text)
            yield text if is_clean else text.translate(_WINDOWS_1252)


def _peek(chunks: Iterator[bytes], size: int) -> tuple[bytes, Iterator[bytes]]:
    """At least the first `size` bytes, if there are so many, and all the chunks again."""
    head = b""
    torn = None
    try:
        while len(head) < size and (chunk := next(chunks, None)) is not None:
            head += chunk
    except CutShortError as error:
        torn = error

    def again() -> Iterator[bytes]:
        yield head
        if torn:
            raise torn
        yield from chunks

    return head, again()


def _bounded(chunks: Iterator[bytes], name: str, max_bytes: int, verb: str) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        if (size := size + len(chunk)) > max_bytes:
            raise TooLargeError(name, f"{verb} more than {max_bytes // 2**20} MiB; split it")
        yield chunk


def _inflated(chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
    # The gzip module cannot tell a torn last member from damage.
    member = None
    for packed in chunks:
        # A crash can leave zeros where the next member was about to be written.
        while packed := packed if member else packed.lstrip(b"\0"):
            member = member or zlib.decompressobj(_GZIP_WBITS)
            try:
                yield member.decompress(packed, _CHUNK_BYTES)
            except zlib.error as error:
                raise InputError(name, f"is a damaged gzip file ({error}); copy it again") from None
            if member.eof:
                packed, member = member.unused_data, None
            else:
                packed = member.unconsumed_tail
    if member:
        yield member.flush()
        raise CutShortError(name, "is a gzip file that ends early; copy it again")


def _encoding(sample: bytes) -> str:
    for marks, encoding in _MARKS.items():
        if sample.startswith(marks):
            return encoding
    # Without a mark, UTF-16 shows in the zero that accompanies each ASCII character.
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if abs(odd - even) > len(sample) / 4:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8-sig"
