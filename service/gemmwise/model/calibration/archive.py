"""The bytes of a calibration: a JSON document whose arrays follow it as little-endian float32."""

import json
import math
import struct
import zlib
from typing import Any

import numpy as np

from gemmwise.types.errors import InputError

FORMAT_VERSION = 2
"""Only a refit's document needs 2: a reader of 1 would take its fit to reach everywhere."""
_MAGIC = b"GEMMWISE-CALIBRATION"
_HEADER = struct.Struct(f"<{len(_MAGIC)}sIII")  # magic, version, JSON length, CRC-32 of the rest
_ELEMENT = np.dtype("<f4")


def pack(document: dict[str, Any], version: int) -> bytes:
    """Equal documents give equal bytes."""
    arrays = bytearray()

    def set_aside(array: np.ndarray[Any, Any]) -> dict[str, Any]:
        reference = {"$offset": len(arrays), "shape": array.shape}
        arrays.extend(array.astype(_ELEMENT).tobytes())
        return reference

    text = json.dumps(
        document, default=set_aside, sort_keys=True, separators=(",", ":"), allow_nan=False
    ).encode()
    body = text + arrays
    return _HEADER.pack(_MAGIC, version, len(text), zlib.crc32(body)) + body


def unpack(data: bytes) -> dict[str, Any]:
    if len(data) < _HEADER.size or not data.startswith(_MAGIC):
        raise InputError("calibration", "is not a Gemmwise calibration")
    _, version, length, checksum = _HEADER.unpack_from(data)
    if version > FORMAT_VERSION:
        raise InputError(
            "calibration",
            f"has format {version}, but this release reads up to {FORMAT_VERSION}; "
            "upgrade Gemmwise",
        )
    body = data[_HEADER.size :]
    if zlib.crc32(body) != checksum:
        raise InputError("calibration", "is damaged; fit it again")
    arrays = body[length:]

    def restore(node: dict[str, Any]) -> Any:
        if "$offset" not in node:
            return node
        shape = node["shape"]
        return np.frombuffer(arrays, _ELEMENT, math.prod(shape), node["$offset"]).reshape(shape)

    document: dict[str, Any] = json.loads(body[:length], object_hook=restore)
    return document
