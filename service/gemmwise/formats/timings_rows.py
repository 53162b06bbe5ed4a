"""A timing from named cells, which a CSV row and a JSON object both become."""

import difflib
import functools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from gemmwise._fields import defaults_of, shown
from gemmwise.config import Config
from gemmwise.errors import InputError
from gemmwise.formats._table import plain_name
from gemmwise.formats._time_columns import UNIT, is_time, may_be_time, time_column
from gemmwise.formats.shape_lists import problem_column, problem_from_cells
from gemmwise.formats.source import PER_SECOND, Facts, Found, Note, lacking
from gemmwise.formats.triton_knobs import TILES, find_names
from gemmwise.formats.typed import read_flag, read_size
from gemmwise.problem import Problem
from gemmwise.timing import Conditions, Timing

_T = TypeVar("_T")

VERSION = 1
VERSION_COLUMN = "gemmwise_csv"
KNOB = "knobs."
CONFIG_COLUMNS = tuple(defaults_of(Config))
CONDITION_COLUMNS = tuple(defaults_of(Conditions))
PROVENANCE_COLUMNS = ("source", "worker", "committed_at")
"""Written for people. An import has its own."""

_OTHERS = (VERSION_COLUMN, "failure", "unit", "retracted")
_ALIASES = {
    "num_stages": "stages", "num_warps": "warps", "swap": "swap_operands",
    "gpu_name": "gpu", "device_name": "gpu", "units": "unit", "time_unit": "unit",
}  # fmt: skip
_LAUNCH_KNOBS = ("num_ctas", "maxnreg")
_VENDOR = ("vendor", "cublas")
_WITH_UNIT = re.compile(rf"(.*[0-9])\s?({UNIT})\s*", re.IGNORECASE)
_LONGEST_REMEMBERED = 2048
_NO_TIME = ("inf", "infinity", "\N{INFINITY}")


def column_of(heading: str) -> str | None:
    """A time's column is named as it is headed, since a table may have several."""
    name = plain_name(heading)
    if name.startswith(KNOB):
        return KNOB + heading.strip()[len(KNOB) :]  # A knob's name keeps its case.
    if name in _LAUNCH_KNOBS:
        return KNOB + name
    name = _ALIASES.get(name, name)
    is_own = name in (*CONFIG_COLUMNS, *CONDITION_COLUMNS, *_OTHERS) or is_time(name)
    return name if is_own else problem_column(heading)


def holds_timings(headings: Sequence[str], facts: Facts) -> bool:
    """Sizes and times without configs are a list of shapes, as are configs without times."""
    columns = set(map(column_of, headings))
    has_configs = facts.names or "tile_m" in columns or "kernel" in columns
    has_configs = has_configs or any("tile_m" in find_names([name]) for name in _words(headings))
    return bool(has_configs) and any(map(may_be_time, headings))


class RowReader:
    """Reads the rows under one set of headings. Raises what would make all of them wrong."""

    def __init__(self, name: str, headings: Sequence[str], facts: Facts) -> None:
        columns = list(map(column_of, headings))
        is_in_our_terms = "tile_m" in columns
        spare = _words([h for h, column in zip(headings, columns, strict=True) if not column])
        for field, word in find_names(spare, facts.names).items():
            if field in columns:
                raise InputError(name, f"has two columns for {field}; remove one")
            columns[_words(headings).index(word)] = field
        self.time_at, self._unit = time_column(name, headings, columns)
        self._ignored = [
            heading.strip()
            for place, (heading, column) in enumerate(zip(headings, columns, strict=True))
            if (not column or (is_time(column) and place != self.time_at))
            and plain_name(heading) not in ("", "id", *PROVENANCE_COLUMNS)
        ]
        self._places = {column: place for place, column in enumerate(columns) if column}
        self._facts, self._is_in_our_terms = facts, is_in_our_terms
        self._check_columns(name)
        self._problem = self._remembering(problem_column, self._new_problem)
        self._config = self._remembering(
            lambda column: column in CONFIG_COLUMNS or column.startswith(KNOB), self._new_config
        )
        self._conditions = self._remembering(
            lambda column: column in (*CONDITION_COLUMNS, VERSION_COLUMN), self._new_conditions
        )

    def missing_facts(self) -> list[str]:
        """Those that neither a column nor an option gives."""
        wanted = ["gpu", "precision", "layout"]
        wanted += ["backend"] * (not self._usual_backend) + ["kernel"] * self._is_in_our_terms
        return [fact for fact in wanted if not self._has(fact)]

    def lacks_unit(self, row: Sequence[str]) -> bool:
        return not (self._unit or self._has("unit") or _WITH_UNIT.fullmatch(row[self.time_at]))

    def notes(self) -> Iterator[Note]:
        if self._ignored:
            yield Note(f"These columns were not read: {', '.join(map(shown, self._ignored[:20]))}.")
        defaults = {"backend": self._usual_backend, "kernel": "tiled"}
        for fact, default in (defaults | {"method": "profiler", "cache": "cold"}).items():
            if not self._has(fact):
                yield Note(f"The option `{fact}` has its default, {default}, as the file has none.")

    def read(self, line: int, row: Sequence[str], number: Callable[[str], float | str]) -> Found:
        problem, config = self._problem(row), self._config(row)
        if read_flag("retracted", self._cell(row, "retracted") or "no"):
            raise InputError("retracted", "is true, so its owner withdrew it")
        text, unit = row[self.time_at].strip(), self._unit or self._cell(row, "unit")
        if suffixed := _WITH_UNIT.fullmatch(text):
            text, unit = suffixed.groups()
        failure = self._free_text(self._cell(row, "failure"), self._cell(row, VERSION_COLUMN))
        if isinstance(time := number(text), float) and time > 0:
            timing = Timing(problem, config, time / self._per_second(unit), failure or None)
        elif failure or text.lower() in _NO_TIME:
            timing = Timing(problem, config, failure=failure or "its time was infinite")
        else:
            raise InputError(
                "time", f"got {shown(time)}; give a time above 0, or a reason in a failure column"
            )
        return Found(line, self._conditions(row), timing)

    @property
    def _usual_backend(self) -> str | None:
        return self._facts.default_backend if self._is_in_our_terms else None

    def _has(self, fact: str) -> bool:
        return fact in self._places or getattr(self._facts, fact) is not None

    def _cell(self, row: Sequence[str], column: str) -> str:
        return "" if (place := self._places.get(column)) is None else row[place].strip()

    def _per_second(self, unit: str) -> float:
        if not (unit := unit.casefold() or self._facts.unit or ""):
            raise lacking("unit")
        if not re.fullmatch(UNIT, unit):
            raise InputError("unit", f"got {shown(unit)}; give one of {', '.join(PER_SECOND)}")
        is_micro = unit.startswith(("mic", "\N{GREEK SMALL LETTER MU}"))
        return PER_SECOND["us" if is_micro else unit[0].strip("s") + "s"]

    def _check_columns(self, name: str) -> None:
        if missing := [c for c in (*TILES, "stages", "warps") if c not in self._places]:
            hint = ", or give the option `names`, such as tile_m=ROWS" * (missing[0] in TILES)
            raise InputError(name, f"has no column for {', '.join(missing)}; add it{hint}")
        absent = [c for c in (*CONFIG_COLUMNS, *defaults_of(Problem)) if c not in self._places]
        for heading in self._ignored:
            if near := difflib.get_close_matches(plain_name(heading)[:64], absent, 1, cutoff=0.85):
                raise InputError(
                    name, f"has a column {shown(heading)}; name it {near[0]}, or remove it"
                )

    def _remembering(
        self, is_wanted: Callable[[str], object], build: Callable[[dict[str, str]], _T]
    ) -> Callable[[Sequence[str]], _T]:
        """Builds from some of a row's filled cells, once for all the rows that share them."""
        places = {column: place for column, place in self._places.items() if is_wanted(column)}

        @functools.lru_cache(maxsize=8192)
        def built(*cells: str) -> _T:
            return build({c: s.strip() for c, s in zip(places, cells, strict=True) if s.strip()})

        def build_from(row: Sequence[str]) -> _T:
            cells = [row[place] for place in places.values()]
            is_short = sum(map(len, cells)) <= _LONGEST_REMEMBERED
            return (built if is_short else built.__wrapped__)(*cells)

        return build_from

    def _given(self, cells: Mapping[str, str], *facts: str) -> dict[str, Any]:
        return {fact: cells.get(fact) or getattr(self._facts, fact) for fact in facts}

    def _new_problem(self, cells: dict[str, str]) -> Problem:
        facts = self._given(cells, "precision", "layout")
        if missing := [fact for fact, value in facts.items() if not value]:
            raise lacking(*missing)
        return problem_from_cells(cells, facts)

    def _new_conditions(self, cells: dict[str, str]) -> Conditions:
        version = cells.pop(VERSION_COLUMN, "")
        if version and read_size(VERSION_COLUMN, version) != VERSION:
            raise InputError(
                VERSION_COLUMN,
                f"is {shown(version)}, but this Gemmwise reads version {VERSION}; upgrade Gemmwise",
            )
        fields: dict[str, Any] = {name: self._free_text(s, version) for name, s in cells.items()}
        if fields.get("backend", "").lower() in _VENDOR:
            del fields["backend"]
        fields |= self._given(fields, "gpu", "backend", "method", "cache")
        fields["backend"] = fields["backend"] or self._usual_backend
        if missing := [fact for fact in ("gpu", "backend") if not fields[fact]]:
            raise lacking(*missing)
        if "environment" in fields:
            fields["environment"] = _json("environment", fields["environment"])
        return Conditions(**{name: value for name, value in fields.items() if value is not None})

    def _new_config(self, cells: dict[str, str]) -> Config | None:
        kernel, has_tile = cells.pop("kernel", ""), cells.get("tile_m", "").strip("0.,-")
        if kernel.lower() in _VENDOR or not (kernel or has_tile):
            return None
        if not kernel and "kernel" in self._places and not self._facts.kernel:
            # Perhaps a merged cell, or a blank that means "as above".
            raise InputError("kernel", "is empty beside a tile; name the kernel, or write vendor")
        listed = (pair.partition("=") for pair in cells.pop("knobs", "").split())
        texts = {name: text for name, _, text in listed}
        texts |= {c.removeprefix(KNOB): cells.pop(c) for c in list(cells) if c.startswith(KNOB)}
        knobs = {name: read_size(KNOB + name, text) for name, text in texts.items()}
        if knobs.get("num_ctas") == 1:
            del knobs["num_ctas"]
        fields = {column: read_size(column, text) for column, text in cells.items()}
        if swap := cells.get("swap_operands"):
            # pandas writes 1.0 in a column that the vendor's rows leave empty.
            fields["swap_operands"] = read_flag("swap_operands", swap.removesuffix(".0"))
        kernel = kernel or self._facts.kernel or "tiled"
        return Config.from_dict({**fields, "kernel": kernel, "knobs": knobs})

    @staticmethod
    def _free_text(text: str, version: str) -> str:
        """An export writes as a JSON string whatever a spreadsheet would run or change."""
        return str(_json("text", text)) if version and text.startswith('"') else text


def _json(field: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise InputError(field, f"got {shown(text)}, which is not valid JSON") from None


def _words(headings: Sequence[str]) -> list[str]:
    return ["_".join(heading.split()) for heading in headings]
