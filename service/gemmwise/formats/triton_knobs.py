"""A `triton.Config`'s fields as a `Config`, and back, whatever the kernel calls its knobs."""

import numbers
import re
from collections.abc import Iterable, Mapping
from typing import Any

from gemmwise.types import checks
from gemmwise.types.config import LAST_RESORT_SPELLINGS, TRITON_SPELLINGS, Config
from gemmwise.types.errors import InputError

# What a user's kernel can be like.
KERNELS = ("tiled", "tma", "persistent")
# What `triton.Config` takes beside its kwargs.
LAUNCH_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")

FIELDS = ("tile_m", "tile_n", "tile_k", "swizzle", "split_k", "swap_operands")
TILES = FIELDS[:3]
_DEFAULT_NAMES = {field: TRITON_SPELLINGS[field][0] for field in FIELDS}
_SPELLINGS = {field: TRITON_SPELLINGS[field][1] for field in FIELDS}


def to_config(
    fields: Mapping[str, object], names: Mapping[str, str] | None = None, kernel: str = "tiled"
) -> Config:
    """`fields` are a `triton.Config`'s kwargs and its `LAUNCH_OPTIONS`.

    Further integers and booleans become `knobs`. Values of other types are left out.
    """
    found = find_names(fields, names)
    for tile in TILES:
        if tile not in found:
            knobs = ", ".join(name for name in fields if name not in LAUNCH_OPTIONS) or "none"
            raise InputError(
                "names",
                f"no knob is known to be {tile} (the config has {knobs[:200]}); "
                f"say which it is, as in names={{{tile!r}: 'MY_KNOB'}}",
            )
    for option in ("num_warps", "num_stages"):
        if fields.get(option) is None:
            raise InputError(option, "is missing; every Triton config has it")
    spellings = found | {"warps": "num_warps", "stages": "num_stages"}
    values: dict[str, Any] = {field: fields[name] for field, name in spellings.items()}
    # Kernels write 0 as well as 1 for no pipeline, no grouping and no split.
    values |= {field: 1 for field in ("stages", "swizzle", "split_k") if values.get(field) == 0}
    values["knobs"] = {
        name: int(value)
        for name, value in fields.items()
        if isinstance(value, numbers.Integral)
        and name not in spellings.values()
        and (name, int(value)) != ("num_ctas", 1)
    }
    try:
        return Config(kernel, **values)
    except InputError as error:
        raise InputError(spellings.get(error.field, error.field), error.reason) from None


def from_config(config: Config, names: Mapping[str, str] | None = None) -> dict[str, int]:
    """A `triton.Config`'s kwargs, followed by its `LAUNCH_OPTIONS`.

    Few kernels take SPLIT_K or SWAP_AB, so these appear only if the config or `names` uses them.
    """
    given = checked_names(names)
    unused = {"split_k": config.split_k == 1, "swap_operands": not config.swap_operands}
    kwargs = [
        (name, int(getattr(config, field)))
        for field, name in (_DEFAULT_NAMES | given).items()
        if field in given or not unused.get(field)
    ]
    pairs = [*kwargs, *config.knobs, ("num_warps", config.warps), ("num_stages", config.stages)]
    spellings = [name for name, _ in pairs]
    if repeated := next((name for name in spellings if spellings.count(name) > 1), None):
        raise InputError("names", f"{repeated} would stand for two things; rename one of them")
    return dict(sorted(pairs, key=lambda pair: pair[0] in LAUNCH_OPTIONS))


def find_names(knobs: Iterable[str], names: Mapping[str, str] | None = None) -> dict[str, str]:
    """Which of these knobs holds each field of a `Config`, for the fields that one does."""
    knobs, found = list(knobs), checked_names(names)
    for field, name in found.items():
        if name not in knobs:
            hint = "".join(f"; did you mean {near}?" for near in checks.nearest(name, knobs, 1))
            raise InputError(f"names.{field}", f"the config has no knob {name}{hint}")
    for spellings in (_SPELLINGS, LAST_RESORT_SPELLINGS):
        for field in [field for field in spellings if field not in found]:
            free = [name for name in knobs if name not in found.values()]
            if name := only_match(field, spellings[field], free):
                found[field] = name
    return found


def only_match(field: str, pattern: str, spellings: Iterable[str]) -> str:
    """The one spelling that matches in lower case and without underscores, or else ""."""
    matches = [name for name in spellings if re.fullmatch(pattern, name.replace("_", "").lower())]
    if len(matches) > 1:
        raise InputError(
            "names",
            f"{' and '.join(matches)} could each be {field}; "
            f"say which, as in names={{{field!r}: {matches[0]!r}}}",
        )
    return matches[0] if matches else ""


def parse_names(field: str, text: str) -> dict[str, str]:
    """Read `tile_m=BM,tile_n=BN`, or `B=batch`. A heading may have commas of its own."""
    *parts, rest = re.split(r"=([^,=]*)(?:,|$)", text)
    pairs = list(zip(map(str.strip, parts[::2]), map(str.strip, parts[1::2]), strict=True))
    if rest.strip() or len({*pairs}) > len(dict(pairs)):
        example = "B=batch,type=ignore" if "column" in field else "tile_m=BM,tile_n=BN"
        raise InputError(field, f"got {checks.shown(text)}; give each once, as in {example}")
    return dict(pairs)


def checked_names(
    names: Mapping[str, str] | None, fields: Iterable[str] = FIELDS
) -> dict[str, str]:
    """A user's map from our fields to their spellings."""
    if names is None:
        return {}
    if not isinstance(names, Mapping):
        raise InputError("names", f"got {checks.shown(names)}; give {{'tile_m': 'MY_KNOB', ...}}")
    known = tuple(fields)
    for field, name in names.items():
        if field not in known:
            raise InputError(
                "names", f"has the key {checks.shown(field)}; its keys are {', '.join(known)}"
            )
        if not (isinstance(name, str) and name.isidentifier()):
            raise InputError(f"names.{field}", f"got {checks.shown(name)}; give an identifier")
    return dict(names)
