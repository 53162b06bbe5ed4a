"""The timings file: JSON Lines that a measuring run appends to, and can resume after a kill.

The first line is a header. Each later line holds timings of one problem, and refers to configs
by their place among all the `new_configs` so far. `docs/files.md` specifies the format.
"""

import gzip
import io
import itertools
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Self

from gemmwise.formats.source import TORN, CutShortError, Facts, Finding, Found, Source, parse_json
from gemmwise.types.checks import defaults_of, shown
from gemmwise.types.config import Config
from gemmwise.types.errors import ConflictError, InputError, TooLargeError
from gemmwise.types.problem import Problem
from gemmwise.types.reports import Skipped
from gemmwise.types.timing import Conditions, Timing, TimingBatch

FORMAT = "gemmwise-timings"
VERSION = 1
# A nanosecond in ten milliseconds. Further digits are rounding noise that triples a file's size.
SIGNIFICANT_DIGITS = 7
_MAX_CONFIGS = 200_000

FilePath = str | os.PathLike[str]


def read_timings(path: FilePath) -> TimingBatch:
    """Read a timings file, leaving out a last line that a kill left unfinished."""
    return parse_timings(Path(path).read_bytes(), str(path))


def write_timings(path: FilePath, batch: TimingBatch) -> None:
    """Replace `path` atomically. Equal batches give equal bytes."""
    _replace(Path(path), _Encoder().whole(batch)).close()


def parse_timings(data: bytes, name: str) -> TimingBatch:
    """Read a file's bytes. Errors are located by `name` and the line."""
    source = Source(io.BytesIO(data), name)
    conditions = _conditions(next(_lines(source)), name)
    found = (each for each in read(source, Facts()) if isinstance(each, Found))
    return TimingBatch(conditions, tuple(each.timing for each in found))


def is_timings_file(source: Source) -> bool:
    return f'"{FORMAT}"' in next(source.chunks()).partition("\n")[0]


def read(source: Source, _: Facts) -> Iterator[Finding]:
    """The file lacks no fact. Only a torn last line is skipped; other damage is an error."""
    lines = _lines(source)
    conditions = _conditions(next(lines), source.name)
    configs: list[Config] = []
    for number, line in enumerate(lines, start=2):
        if not line.strip():
            continue
        record = parse_json(line)
        if record is None and not line.endswith("\n"):
            yield Skipped(number, TORN, 0)
            break
        try:
            found = _timings(record, configs)
        except InputError as error:
            raise InputError(f"{source.name}, line {number}", str(error)) from None
        if len(configs) > _MAX_CONFIGS:
            raise TooLargeError(source.name, f"has over {_MAX_CONFIGS:,} configs; split it")
        yield from (Found(number, conditions, timing) for timing in found)


def _lines(source: Source) -> Iterator[str]:
    """A kill may tear the last gzip member, which then ends in a line that is not whole."""
    try:
        yield from source.lines()
    except CutShortError:
        yield "{"


class TimingsWriter:
    """Appends to a timings file, which it creates or resumes. Use it as a context manager."""

    def __init__(self, path: FilePath, conditions: Conditions) -> None:
        self.path = Path(path)
        self.conditions = conditions
        self._encoder = _Encoder()

    def __enter__(self) -> Self:
        with self.path.open("a+b") as earlier:
            _lock(earlier, self.path)
            earlier.seek(0)
            held = self._resumed(earlier.read())
            # Writing it afresh drops a torn tail, whatever form that took.
            self._file = _replace(self.path, self._encoder.whole(held))
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def append(self, timings: Sequence[Timing]) -> None:
        """Add timings; they are on disk when this returns."""
        if timings:
            _write_durably(self._file, self.path, self._encoder.lines(timings))

    def _resumed(self, data: bytes) -> TimingBatch:
        if not data:
            return TimingBatch(self.conditions, ())
        held = parse_timings(data, str(self.path))
        before, now = _flattened(held.conditions), _flattened(self.conditions)
        if changes := [
            f"{name} was {before.get(name)!r} and is now {now.get(name)!r}"
            for name in before | now
            if before.get(name) != now.get(name)
        ]:
            raise ConflictError(
                str(self.path),
                f"was measured under other conditions ({'; '.join(changes)}); write to a new file",
            )
        return held


class _Encoder:
    def __init__(self) -> None:
        self._places: dict[Config, int] = {}

    def whole(self, batch: TimingBatch) -> Iterator[dict[str, Any]]:
        conditions = batch.conditions
        fields = vars(conditions) | {"environment": dict(sorted(conditions.environment.items()))}
        given = {name: value for name, value in fields.items() if value is not None}
        yield {"format": FORMAT, "version": VERSION, "conditions": given}
        yield from self.lines(batch.timings)

    def lines(self, timings: Iterable[Timing]) -> Iterator[dict[str, Any]]:
        for problem, run in itertools.groupby(timings, key=lambda timing: timing.problem):
            new_configs: list[dict[str, Any]] = []
            places: list[int | None] = []
            results: list[float | str] = []
            for timing in run:
                config = timing.config
                if config is not None and config not in self._places:
                    self._places[config] = len(self._places)
                    new_configs.append(config.to_dict())
                places.append(None if config is None else self._places[config])
                results.append(timing.failure or float(f"{timing.runtime_s:.{SIGNIFICANT_DIGITS}}"))
            record = {"problem": problem.to_dict(), "new_configs": new_configs}
            yield record | {"configs": places, "results": results}


def _conditions(line: str, name: str) -> Conditions:
    header = parse_json(line)
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise InputError(name, "is not a timings file; give one that `gemmwise measure` wrote")
    if header.get("version") != VERSION:
        raise InputError(
            name,
            f"has format version {shown(header.get('version'))}, but this Gemmwise reads "
            f"version {VERSION}; upgrade Gemmwise",
        )
    fields = header.get("conditions")
    if not isinstance(fields, dict) or not isinstance(fields.get("gpu"), str):
        raise InputError(f"{name}, line 1", "conditions: give an object that names the gpu")
    try:
        return Conditions(**{key: fields[key] for key in defaults_of(Conditions) if key in fields})
    except InputError as error:
        raise InputError(f"{name}, line 1", str(error)) from None


def _timings(record: object, configs: list[Config]) -> list[Timing]:
    if not isinstance(record, dict):
        raise InputError("record", "is not a JSON object; restore the file from a copy")
    if "format" in record:
        raise InputError("record", "is a second header; keep each run in a file of its own")
    problem = Problem.from_dict(record.get("problem", {}))
    configs += map(Config.from_dict, _list(record, "new_configs"))
    places, results = _list(record, "configs"), _list(record, "results")
    if len(places) != len(results):
        raise InputError("results", f"has {len(results)} entries for {len(places)} configs")
    timings = []
    for place, result in zip(places, results, strict=True):
        if place is not None and not (type(place) is int and 0 <= place < len(configs)):
            raise InputError("configs", f"{shown(place)} is not among the new_configs so far")
        config = None if place is None else configs[place]
        outcome = (None, result) if isinstance(result, str) else (result, None)
        timings.append(Timing(problem, config, *outcome))
    return timings


def _list(record: dict[str, Any], name: str) -> list[Any]:
    if isinstance(value := record.get(name), list):
        return value
    raise InputError(name, f"got {shown(value)}; give a list")


def _flattened(conditions: Conditions) -> dict[str, object]:
    fields = dict(vars(conditions))
    del fields["environment"]
    return fields | {f"environment.{name}": text for name, text in conditions.environment.items()}


def _replace(path: Path, records: Iterable[dict[str, Any]]) -> BinaryIO:
    """Put a whole new file in place, and return it locked and open for more."""
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}.tmp")
    file = draft.open("wb")
    try:
        _lock(file, path)
        _write_durably(file, path, records)
        draft.replace(target)
    except BaseException:
        file.close()
        draft.unlink(missing_ok=True)
        raise
    return file


def _write_durably(file: BinaryIO, path: Path, records: Iterable[dict[str, Any]]) -> None:
    data = "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records).encode()
    if path.suffix.lower() == ".gz":
        # Unlike gzip.compress, GzipFile writes the same header in every Python.
        packed = io.BytesIO()
        with gzip.GzipFile(filename="", mode="wb", fileobj=packed, mtime=0) as member:
            member.write(data)
        data = packed.getvalue()
    file.write(data)
    file.flush()
    os.fsync(file.fileno())


def _lock(file: BinaryIO, path: Path) -> None:
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConflictError(
                str(path), "is being written by another process; give each run its own file"
            ) from None
        except OSError:
            pass  # Some cluster file systems have no locks.
