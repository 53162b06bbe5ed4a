"""Which of a table's columns holds its times, and in what unit."""

import re
from collections.abc import Sequence

from gemmwise._fields import shown
from gemmwise.errors import InputError
from gemmwise.formats._table import plain_name

UNIT = r"(?:[mun\N{GREEK SMALL LETTER MU}]|milli|micro|nano)?s(?:ec|ecs|econds)?"
_QUALIFIER = "run_?|(?:kernel|gpu|median|mean|avg|average|exec|execution|elapsed)_"
_NOUN = "time|latency|duration|elapsed|laufzeit|zeit|dauer|temps|dur[e\xe9]e"
# Without a unit, these might be of a throughput.
_VAGUE = "(?:mean|avg|average|p50|triton)(?=.)"
_TIME = re.compile(
    rf"(?:(?P<name>(?:{_QUALIFIER})?(?:{_NOUN})|median|)|(?P<vague>{_VAGUE}))"
    rf"(?:(?:^|_in_|_en_|,?_|_?/_?)(?P<unit>{UNIT}))?"
)
_ANY_TIME = re.compile(rf"[_/](?!s$){UNIT}$")


def is_time(name: str) -> bool:
    """Of a plain name."""
    return name not in ("", "s") and bool(_TIME.fullmatch(name))


def may_be_time(heading: str) -> bool:
    return is_time(name := plain_name(heading)) or bool(_ANY_TIME.search(name))


def time_column(
    name: str, headings: Sequence[str], columns: Sequence[str | None]
) -> tuple[int, str | None]:
    """Its place and its unit. `runtime` outranks other names, and a unit outranks none."""
    ranked = sorted(
        (not column.startswith("run"), not found["unit"], bool(found["vague"]), at, found["unit"])
        for at, column in enumerate(columns)
        if column and is_time(column) and (found := _TIME.fullmatch(column))
    )
    if not ranked or (len(ranked) > 1 and ranked[0][:3] == ranked[1][:3]):
        likely = " or ".join(map(shown, list(filter(may_be_time, headings))[:5]))
        raise InputError(
            name,
            "needs exactly one of the columns runtime_s, runtime_ms, runtime_us"
            + f"; if {likely} is the kernel's time, name it so" * bool(likely),
        )
    return ranked[0][3:]
