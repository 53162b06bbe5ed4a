"""A built kernel's functions, as `cuda/entry.cuh` declares them."""

import ctypes
from pathlib import Path

from gemmwise_kernels.processes.compile_pool import CannotCompileError

_COUNTS = (
    "m", "n", "k", "batch", "lda", "ldb", "ldd",
    "batch_stride_a", "batch_stride_b", "batch_stride_d", "splits", "swizzle", "along_m", "sms",
)  # fmt: skip


class Call(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in _COUNTS),
        *((name, ctypes.c_double) for name in ("alpha", "beta")),
        *((name, ctypes.c_void_p) for name in ("a", "b", "c", "d", "workspace", "stream")),
    )


class Entry(ctypes.Structure):
    """`refusal` and `launch` give an error's text, or None."""

    _fields_ = (
        ("shared_bytes", ctypes.c_int64),
        ("refusal", ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.POINTER(Call))),
        ("workspace_bytes", ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.POINTER(Call))),
        ("launch", ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.POINTER(Call))),
    )


def load_entry(library: Path, symbol: str) -> Entry:
    try:
        describe = ctypes.CDLL(str(library))[symbol]
    except OSError as error:
        raise CannotCompileError(
            f"cannot load {library}: {error}; put the lib folder of the CUDA toolkit that built it "
            "on LD_LIBRARY_PATH, or delete it to have it built again"
        ) from None
    entry = Entry()
    describe.restype = None
    describe(ctypes.byref(entry))
    return entry
