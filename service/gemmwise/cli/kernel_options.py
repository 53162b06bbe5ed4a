"""`--property`, `--flag` and `--constraint`."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

from gemmwise.types.checks import shown
from gemmwise.types.errors import InputError
from gemmwise.types.options.spelling import as_number, normalised

_TRUTHS = {"true": True, "false": False}


def _repeatable(name: str, metavar: str, help_text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help_text, rich_help_panel="About the kernel")


Properties = Annotated[
    list[str] | None,
    _repeatable("--property", "NAME=VALUE", "Such as split_k_kind=none. Repeat it for more."),
]
Flags = Annotated[
    list[str] | None, _repeatable("--flag", "NAME", "Such as reduce_output_space, or a bit mask.")
]
Constraints = Annotated[
    list[str] | None,
    _repeatable("--constraint", "NAME=VALUES", "Such as tile_m=64,128, stages=2..4 or warps=..4."),
]


def arguments(context: typer.Context) -> dict[str, Any]:
    """Those that a command was given, as `gemmwise.rank` takes them."""
    given = context.params
    read = {
        "properties": _pairs("--property", given.get("properties") or (), _word),
        "flags": ",".join(given.get("flags") or ()),
        "constraints": _pairs("--constraint", given.get("constraints") or (), _constraint),
    }
    return {name: value for name, value in read.items() if value}


def _pairs(option: str, words: Sequence[str], read: Callable[[str], object]) -> dict[str, object]:
    pairs: dict[str, object] = {}
    for word in words:
        name, _, text = word.partition("=")
        if not text.strip() or name.endswith(("<", ">")):
            fix = "; bounds are written 2..4, ..4 or 2.." if option == "--constraint" else ""
            raise InputError(option, f"got {shown(word)}; give NAME=VALUE{fix}")
        name = normalised(name)
        value = text if name == "shared_memory" else read(text)
        if pairs.setdefault(name, value) != value:
            raise InputError(option, f"has two values for {shown(name)}; give one")
    return pairs


def _word(text: str) -> object:
    """Anything else comes back unchanged, to be refused in the option's own words."""
    number = as_number(text)
    return _TRUTHS.get(text.strip().lower(), text) if number is None else number


def _constraint(text: str) -> object:
    low, is_range, high = text.partition("..")
    if is_range:
        return {end: _word(word) for end, word in (("min", low), ("max", high)) if word.strip()}
    return [_word(word) for word in text.split(",")] if "," in text else _word(text)
