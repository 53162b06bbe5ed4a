"""Integers in the raw buffers through which upstream passes a property's value."""

import ctypes
import sys
from numbers import Integral
from typing import Any

from gemmwise.types.checks import shown, whole_number
from gemmwise.types.errors import InputError

_REFERENCE: Any = type(ctypes.byref(ctypes.c_int()))
_WIDEST = 8


def read_integer(value: Any, size: int) -> int:
    size = whole_number("value_size", size, high=_WIDEST)
    if isinstance(value, Integral):
        return int(value)
    return int.from_bytes(_bytes_of("value", value, size), sys.byteorder, signed=True)


def write_integer(buffer: Any, size: int, number: int) -> None:
    size = min(whole_number("buffer_size", size), _WIDEST)
    room = _bytes_of("buffer", buffer, size)
    if room.readonly:
        raise InputError("buffer", "is immutable; give ctypes.create_string_buffer(4)")
    try:
        room[:] = number.to_bytes(size, sys.byteorder, signed=True)
    except OverflowError:
        raise InputError("buffer_size", f"is too small for {number}; give {_WIDEST}") from None


def _bytes_of(field: str, value: Any, size: int) -> memoryview:
    if isinstance(value, _REFERENCE):
        value = value._obj
    elif isinstance(value, ctypes._Pointer | ctypes.c_void_p | ctypes.c_char_p):
        if not (address := ctypes.cast(value, ctypes.c_void_p).value):
            raise InputError(field, "is a null pointer; give ctypes.byref(ctypes.c_int32())")
        if isinstance(value, ctypes._Pointer) and ctypes.sizeof(value.contents) > 1:
            value = value.contents
        else:
            value = (ctypes.c_char * size).from_address(address)
    try:
        view = memoryview(value).cast("B")
    except TypeError:
        raise InputError(
            field, f"got {shown(value)}; give a buffer, such as ctypes.byref(ctypes.c_int32())"
        ) from None
    if len(view) < size:
        raise InputError(f"{field}_size", f"is {size}, but the {field} has {len(view)} bytes")
    return view[:size]
