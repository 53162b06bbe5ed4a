"""A function of a few numbers, with all the loops that it calls, run as one native call.

The function is run once on stand-ins for its numbers, which write down what is done to them. Its
`if`s on those numbers are taken to be false. A run in which one is true gives no result.
"""

import dataclasses
import functools
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from gemmwise.native.machine import Loop, over_columns
from gemmwise.native.recording import Recording, Stored, Unpacked
from gemmwise.native.tracing import LANES, Traced

T = TypeVar("T")

_CALLS_BEFORE_COMPILING = 100
_MOST_LOOPS = 256
"""Their code is never freed."""

_VARIES = object()

_loops: dict[str, Loop] = {}
"""By their text. Programs that differ only in their constants share one."""


class Program(Generic[T]):
    """Raises TypeError if `function` does what cannot be recorded.

    It may return numbers and arrays of one length, within tuples and dataclasses.
    """

    def __init__(self, function: Callable[..., T], arguments: int) -> None:
        tape = Recording()
        self._reader = _Reader(function(*map(tape.shared, range(arguments))), tape)
        self._size, self._arrays = tape.size, tape.arrays
        self._pack = struct.Struct(f"{arguments}d").pack
        self._constants = np.frombuffer(tape.constants, np.int64)
        text = over_columns(LANES, tape.before_loop, tape.in_loop, tape.count)
        if text not in _loops and len(_loops) >= _MOST_LOOPS:
            raise TypeError("there are enough programs")
        self.loop = _loops.setdefault(text, Loop(lambda: text, _CALLS_BEFORE_COMPILING))

    def __call__(self, *numbers: float) -> T | None:
        """None where the function itself has to answer."""
        if not self.loop.is_ready():
            return None
        memory, constants = np.empty(self._size), self._constants
        if not (count := self.loop.run(self._pack(*numbers), constants, memory, constants, 0)):
            return None
        result: T = self._reader.read(memory, count)
        return result


class _Reader:
    """Builds a run's counterpart of the recorded result, in a list with a place for each part.

    It holds no stand-in, since their tape is large.
    """

    def __init__(self, result: Any, tape: Recording) -> None:
        self._parts: list[Any] = []
        self._arrays: list[tuple[int, int, int | None]] = []
        """A place, a start in the memory, and the rows of a matrix."""
        self._wholes: list[tuple[int, Callable[[Iterable[Any]], Any], list[int]]] = []
        """A place, a maker, and the places of its parts, which come earlier."""
        numbers: list[Traced] = []
        self._result = self._place(result, tape, numbers)
        first = tape.keep(numbers[::-1])
        self._numbers = slice(first, first + len(numbers))

    def read(self, memory: NDArray[np.float64], columns: int) -> Any:
        parts = self._parts + memory[self._numbers].tolist()
        for place, start, rows in self._arrays:
            array = memory[start : start + (rows or 1) * columns]
            parts[place] = array.reshape(rows, columns) if rows else array
        for place, make, places in self._wholes:
            parts[place] = make(map(parts.__getitem__, places))
        return parts[self._result]

    def _place(self, value: Any, tape: Recording, numbers: list[Traced]) -> int:
        """The numbers follow the other parts, and are counted from the end."""
        if isinstance(value, Unpacked):
            raise TypeError("a program cannot return a deferred call")
        if isinstance(value, Traced) and not value.varies:
            numbers.append(value)
            return -len(numbers)
        make, inner = _taken_apart(value)
        places = [self._place(part, tape, numbers) for part in inner]
        place = len(self._parts)
        if isinstance(value, Stored):
            self._arrays.append((place, tape.offset_of(value), value.shape[0]))
        elif isinstance(value, Traced):
            self._arrays.append((place, tape.keep_row(value), None))
        elif any(at < 0 or self._parts[at] is _VARIES for at in places):
            self._wholes.append((place, make, places))
        else:
            self._parts.append(value)
            return place
        self._parts.append(_VARIES)
        return place


def _taken_apart(value: Any) -> tuple[Callable[[Iterable[Any]], Any], Sequence[Any]]:
    """What makes it from its parts, and those. Most values have none."""
    kind: Any = type(value)
    if isinstance(value, tuple):
        return functools.partial(tuple.__new__, kind), value
    fields = (
        dataclasses.fields(value) if dataclasses.is_dataclass(value) and kind is not Stored else ()
    )
    return lambda parts: kind(*parts), [getattr(value, field.name) for field in fields]
