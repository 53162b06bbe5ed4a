"""An element-wise NumPy function, run as one loop."""

import functools
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from gemmwise.native.machine import Loop, over_columns, widened
from gemmwise.native.recording import Matrix, Recording, Stored, Unpacked
from gemmwise.native.tracing import LANES, Tape, Traced

Columns = NDArray[Any]
Shared = Sequence[float] | bytes
"""Numbers, or those that several calls need once they are `packed`."""


def packed(numbers: Sequence[float]) -> bytes:
    try:
        return _doubles(len(numbers)).pack(*numbers)
    except struct.error:
        tape = next(each.tape for each in numbers if isinstance(each, Traced))
        return cast(bytes, Unpacked(tuple(numbers), cast(Recording, tape)))


@functools.cache
def _doubles(count: int) -> struct.Struct:
    return struct.Struct(f"{count}d")


class Records:
    """A matrix that a fused function reads by index, with each column's fields side by side."""

    def __init__(self, columns: Matrix) -> None:
        fields, count = columns.shape
        self.width = fields + -fields % LANES
        self.rows = np.zeros((count, self.width))
        self.rows[:, :fields] = columns.T


_NO_RECORDS = Records(np.empty((0, 0)))


class Fused:
    """`function` takes one named tuple of each type in `shared`, then of each in `columns`.

    Every field reaches it as float64: one number if shared, else an array. So a flag is 0 or 1,
    and `1 - flag` negates it. It returns a sequence of arrays or numbers. It may use arithmetic,
    comparisons, `&`, `|`, NumPy's where, minimum, maximum, square, sqrt, ceil, floor and rint, and
    this package's `log`, `exp` and `where_needed`. The columns are stored as `dtype`.

    With `records`, its last argument turns an array of indices into a named tuple of each of
    those types. Nothing checks the indices.
    """

    def __init__(
        self,
        function: Callable[..., Sequence[Any]],
        shared: Sequence[Any],
        columns: Sequence[Any],
        records: Sequence[Any] = (),
        dtype: Any = np.float64,
    ) -> None:
        self._function, self._shared, self._columns = function, shared, columns
        self._records, self._record_width = records, -(-_count_fields(records) // LANES) * LANES
        self._shared_bytes, self._column_count = 8 * _count_fields(shared), _count_fields(columns)
        self._dtype, self._output_count = np.dtype(dtype), 0
        self.loop = Loop(self._source)

    def __call__(
        self,
        shared: Shared | Unpacked,
        columns: "Columns | Deferred | Stored",
        records: Records = _NO_RECORDS,
    ) -> Matrix:
        """One row for each output. `columns` has one for each field, and may have more after."""
        if not isinstance(shared, (bytes, Unpacked)):
            shared = packed(shared)
        if isinstance(columns, Deferred):
            first, its_shared, columns, records = columns
            return _chained(first, self)(shared + its_shared, columns, records)
        fields, count = columns.shape
        if fields < self._column_count:
            raise ValueError(f"got {fields} columns, not {self._column_count}")
        if len(shared) != self._shared_bytes or records.width != self._record_width:
            raise ValueError("the shared numbers or the records have other fields")
        if isinstance(columns, Stored):
            return columns.tape.call(self.loop, shared, columns, records.rows, self._outputs())
        columns = np.ascontiguousarray(columns, self._dtype)
        if isinstance(shared, Unpacked):
            return shared.tape.call(self.loop, shared, columns, records.rows, self._outputs())
        if 0 < count < LANES:
            return self(shared, widened(columns, LANES), records)[:, :count]
        if not (count and self.loop.is_ready()):
            return self.in_numpy(shared, columns, records)
        outputs = np.empty((self._output_count, count))
        self.loop.run(shared, columns, outputs, records.rows, count)
        return outputs

    def in_numpy(self, shared: Shared, columns: Columns, records: Records = _NO_RECORDS) -> Matrix:
        numbers = np.frombuffer(shared if isinstance(shared, bytes) else packed(shared))
        results = self._call(
            list(numbers),
            list(columns.astype(np.float64, copy=False)),
            lambda index: list(records.rows.take(index.astype(np.intp), axis=0).T),
        )
        outputs = np.empty((len(results), columns.shape[1]))
        for row, result in zip(outputs, results, strict=True):
            row[:] = result
        return outputs

    def _call(
        self, shared: list[Any], columns: list[Any], fields_at: Callable[[Any], list[Any]]
    ) -> Sequence[Any]:
        arguments = [*_grouped(self._shared, shared), *_grouped(self._columns, columns)]
        if self._records:
            arguments.append(lambda index: _grouped(self._records, fields_at(index)))
        return self._function(*arguments)

    def _outputs(self) -> int:
        """Only compiling finds out how many there are."""
        self.loop.compile()
        return self._output_count

    def _source(self) -> str:
        tape = Tape()
        results = self._call(
            [tape.shared(index) for index in range(_count_fields(self._shared))],
            [tape.column(row, self._dtype) for row in range(self._column_count)],
            lambda index: tape.record(index, self._record_width),
        )
        for row, result in enumerate(results):
            tape.output(row, result)
        self._output_count = len(results)
        return over_columns(LANES, tape.before_loop, tape.in_loop)

    def after(self, first: "Fused") -> "Fused":
        """On the outputs of `first`, whose shared numbers follow this one's."""

        def both(*groups: Any) -> Sequence[Any]:
            own = len(self._shared)
            # Flags become numbers, as they would in a matrix.
            outputs = [each * 1.0 for each in first._function(*groups[own:])]
            return self._function(*groups[:own], *_grouped(self._columns, outputs))

        shared = [*self._shared, *first._shared]
        return Fused(both, shared, first._columns, first._records, first._dtype)


class Deferred(NamedTuple):
    """A call that has not been made. Another function can read its outputs in the same loop."""

    function: Fused
    shared: bytes
    columns: Columns
    records: Records

    def outputs(self, places: NDArray[np.int64] | None = None) -> Matrix:
        """Of all columns, or of these."""
        columns = self.columns if places is None else self.columns.take(places, 1)
        return self.function(self.shared, columns, self.records)


@functools.cache
def _chained(first: Fused, second: Fused) -> Fused:
    return second.after(first)


def _count_fields(groups: Sequence[Any]) -> int:
    return sum(len(group._fields) for group in groups)


def _grouped(groups: Sequence[Any], values: list[Any]) -> Iterator[Any]:
    remaining = iter(values)
    return (group._make(itertools.islice(remaining, len(group._fields))) for group in groups)
