"""A custom kernel's further integers, as features.

Nothing says whether a knob is a size or a choice, so each enters as both: `knob:unroll` is the
logarithm of its value, and `knob:unroll=4` is 1 for that value alone.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from gemmwise.backends.table import NO_KNOB, ConfigTable, Floats

_PREFIX = "knob:"
_MOST_KNOBS = 32
_MOST_CHOICES = 8


def is_feature(name: str) -> bool:
    return name.startswith(_PREFIX)


def feature_names(tables: Iterable[ConfigTable]) -> tuple[str, ...]:
    """For the commonest knobs of these tables, and the commonest values of each."""
    seen: dict[str, Counter[int]] = {}
    for table in tables:
        for name, values in table.knob_columns.items():
            seen.setdefault(name, Counter()).update(values[values != NO_KNOB].tolist())
    names = []
    for name in sorted(seen, key=lambda name: (-seen[name].total(), name))[:_MOST_KNOBS]:
        choices = sorted(seen[name], key=lambda value: (-seen[name][value], value))
        names += [_PREFIX + name, *(f"{_PREFIX}{name}={v}" for v in choices[:_MOST_CHOICES])]
    return tuple(names)


def feature_values(names: Sequence[str], table: ConfigTable) -> Floats:
    """One row a name. A config without the knob has 0 in all its rows."""
    columns = table.knob_columns
    rows = np.zeros((len(names), len(table)))
    for row, name in zip(rows, names, strict=True):
        knob, _, choice = name.removeprefix(_PREFIX).partition("=")
        if (values := columns.get(knob)) is not None:
            size = np.sign(values) * np.log1p(np.abs(values)) * (values != NO_KNOB)
            row[:] = values == int(choice) if choice else size
    return rows
