"""A config as it is typed or pasted on a command line."""

import json
import re
from collections.abc import Iterator

from gemmwise.types.checks import shown
from gemmwise.types.config import RASTERS, SPLIT_K_KINDS, Config
from gemmwise.types.errors import InputError

_CALL = re.compile(r"\A\s*(triton\.)?Config\((\s*kwargs\s*=)?")
# Triton ends the line on which it prints its choice with a semicolon.
_PUNCTUATION = re.compile(r"""[{}()'",;]""")
_EQUALS = re.compile(r"\s*[=:]\s*")
_AXES = {"warp": "mnk", "instr": "mnk", "cluster": "mn"}
_TRUTHS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)


def parse_config(text: str) -> Config:
    """Read JSON, `tma 128x256x64 stages=3 warps=8`, or a `triton.Config`, written or printed."""
    if text.lstrip().startswith("{") and "'" not in text:
        try:
            fields = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError("config", f"is not valid JSON: {error}") from None
        return Config.from_dict(fields)
    fields = {}
    words: dict[str, str] = {}
    for word in _EQUALS.sub("=", _PUNCTUATION.sub(" ", _CALL.sub("", text))).split():
        for name, value in _meaning(word):
            first = words.setdefault(name, word)
            if fields.setdefault(name, value) != value:
                raise InputError(
                    "config",
                    f"has {shown(first)} and {shown(word)}, which both stand for {name}; give "
                    "words like tma 128x256x64 stages=3 warps=8",
                )
    if words.get("raster") in RASTERS:  # A ranking's row names no kind where K is not split.
        fields.setdefault("split_k_kind", "none")
    return Config.from_dict(fields)


def _meaning(word: str) -> Iterator[tuple[str, object]]:
    name, equals, value = word.partition("=")
    if name in _AXES and len(sides := value.split("x")) == len(_AXES[name]):
        yield from zip((f"{name}_{axis}" for axis in _AXES[name]), map(_value, sides), strict=True)
    elif equals:
        is_unset = value == "None" and name.lower() != "split_k_kind"
        yield name, None if is_unset else _value(value)
    elif tile := re.fullmatch(r"(\d+)x(\d+)x(\d+)", word.lower()):
        yield from zip(("tile_m", "tile_n", "tile_k"), map(_value, tile.groups()), strict=True)
    elif word.lower() in ("swap", "swap_operands"):
        yield "swap_operands", True
    elif word in RASTERS:
        yield "raster", word
    elif word in SPLIT_K_KINDS:
        yield "split_k_kind", word
    else:
        yield "kernel", word


def _value(text: str) -> object:
    """Anything else stays text, for `Config` to take or refuse."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return _TRUTHS.get(text.lower(), text)
