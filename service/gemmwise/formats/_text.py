"""A file's bytes as text, gzipped or not."""

import codecs
import zlib
from typing import NamedTuple

from gemmwise.errors import InputError, TooLargeError

GZIP_MAGIC = b"\x1f\x8b"
MAX_TEXT_BYTES = 2**31
_GZIP_WBITS = 16 + zlib.MAX_WBITS
_CHUNK_BYTES = 16384


class Text(NamedTuple):
    content: str
    cut_short: bool
    """The data ended inside a gzip member; `content` is what came before."""


def decode(data: bytes, name: str, max_bytes: int = MAX_TEXT_BYTES) -> Text:
    cut_short = False
    if data.startswith(GZIP_MAGIC):
        data, cut_short = _inflate(data, name, max_bytes)
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    content = data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    return Text(content.replace("\r\n", "\n").replace("\r", "\n"), cut_short)


def _inflate(data: bytes, name: str, max_bytes: int) -> tuple[bytes, bool]:
    # The gzip module cannot tell a torn last member from damage, nor bound its output.
    inflated = bytearray()
    member = None
    for start in range(0, len(data), _CHUNK_BYTES):
        chunk = data[start : start + _CHUNK_BYTES]
        # A crash can leave zeros where the next member was about to be written.
        while chunk := chunk if member else chunk.lstrip(b"\0"):
            member = member or zlib.decompressobj(_GZIP_WBITS)
            try:
                inflated += member.decompress(chunk)
            except zlib.error as error:
                raise InputError(name, f"is a damaged gzip file ({error}); copy it again") from None
            if len(inflated) > max_bytes:
                raise TooLargeError(
                    name, f"unpacks to more than {max_bytes // 2**20} MiB; split it"
                )
            chunk = member.unused_data
            if member.eof:
                member = None
    return bytes(inflated), member is not None
