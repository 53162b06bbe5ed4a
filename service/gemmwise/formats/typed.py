"""Problems and configs as they are typed: in a spreadsheet's cells, a URL or a command line."""

import json
import re
from collections.abc import Mapping
from typing import Any

from gemmwise._fields import flag, shown, whole_number
from gemmwise.config import Config
from gemmwise.errors import InputError

SIZE_FIELDS = ("m", "n", "k", "batch", "lda", "ldb", "ldd")
_FLAGS = ("bias", "beta", "fast_accum")
# German and French spreadsheets save their own words.
_TRUTHS = dict.fromkeys(("true", "yes", "on", "y", "wahr", "vrai"), True) | dict.fromkeys(
    ("false", "no", "off", "n", "falsch", "faux"), False
)
_THOUSANDS = re.compile(r"\b[0-9]{1,3},[0-9]{3}\b")
_LEADING_ZERO = re.compile(r"0[0-9]{2}\b")
_GROUPED = re.compile(
    r"[1-9][0-9]{0,2}([,.'_\s\N{RIGHT SINGLE QUOTATION MARK}])[0-9]{3}(\1[0-9]{3})*"
)


def split_shape(text: str) -> list[str]:
    """The texts of m, n and k."""
    body = text.strip().strip("\"'()[]").strip().lower()
    if "=" in body:
        before, *pairs = re.split(r"\b([mnk])\s*=", body)
        named = {name: size.strip(" \t,;") for name, size in zip(*[iter(pairs)] * 2, strict=True)}
        is_whole = not before and len(pairs) == 6 and len(named) == 3
        parts = [named[name] for name in "mnk"] if is_whole else []
    else:
        parts = _unnamed_sizes(body)
    if len(parts) != 3:
        raise InputError("shape", f"got {shown(text)}; give m, n and k, such as 4096x4096x4096")
    return parts


def parse_counts(field: str, text: str) -> list[int]:
    """Read a list such as `1,512,4k`, in which a comma always separates."""
    words = re.findall(r"[^\s,;]+", text)
    if any(map(_LEADING_ZERO.match, words)):
        raise InputError(
            field, f"got {shown(text)}; commas separate its numbers, so write 4,096 as 4096"
        )
    return [whole_number(field, read_extent(field, word)) for word in words]


def problem_fields(texts: Mapping[str, str]) -> dict[str, Any]:
    """Texts as the values that `Problem` takes. It refuses whatever is left as text wrongly."""
    return {name: _value(name, text.strip()) for name, text in texts.items() if text.strip()}


def parse_config(text: str) -> Config:
    """Read JSON, or a config as it prints: `tma 128x256x64 stages=3 warps=8`."""
    if text.lstrip().startswith("{"):
        try:
            fields = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError("config", f"is not valid JSON: {error}") from None
        return Config.from_dict(fields)
    fields = {}
    for word in text.lower().replace(",", " ").split():
        name, equals, value = word.partition("=")
        if equals:
            fields[name] = _TRUTHS.get(value, _number(value))
        elif tile := re.fullmatch(r"(\d+)x(\d+)x(\d+)", word):
            fields |= zip(("tile_m", "tile_n", "tile_k"), map(_number, tile.groups()), strict=True)
        elif word in ("swap", "swap_operands"):
            fields["swap_operands"] = True
        elif "kernel" not in fields:
            fields["kernel"] = word
        else:
            raise InputError(
                "config",
                f"cannot read {shown(word)}; give words like tma 128x256x64 stages=3 warps=8",
            )
    return Config.from_dict(fields)


def read_size(name: str, text: str) -> int | float | str:
    """Read `4096`, `4,096`, `4096.0` or `4096,0`; anything else comes back unchanged."""
    text = text.strip()
    if re.fullmatch(r"[1-9][0-9]{0,2}\.[0-9]{3}", text):
        raise InputError(
            name, f"got {shown(text)}, whose point may mark decimals or thousands; give a whole "
            "number without it",
        )  # fmt: skip
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    elif re.fullmatch(r"[0-9]+,0{1,2}", text):
        text = text.partition(",")[0]
    return _number(text)


def read_extent(name: str, text: str) -> int | float | str:
    """As `read_size`, and also `4k` or `1.5K`, where k is 1,024."""
    if scaled := re.fullmatch(r"([0-9]{1,10}(?:\.[0-9]{1,10})?)\s?[kK]", text.strip()):
        size = float(scaled[1]) * 1024
        return int(size) if size.is_integer() else text.strip()
    return read_size(name, text)


def read_flag(name: str, text: str) -> bool:
    return flag(name, _TRUTHS.get(text.lower(), _number(text)))


def _unnamed_sizes(body: str) -> list[str]:
    """Split at the least ambiguous separator, so that a size can hold commas or spaces."""
    if len(parts := re.split(r"[x*\N{MULTIPLICATION SIGN}]", body)) > 1:
        return parts
    if len(parts := re.findall(r"[^;\t]+", body)) == 3:
        return [part.strip(" ,") for part in parts]
    words = [bare for word in re.findall(r"[^\s;]+", body) if (bare := word.strip(","))]
    parts = words if len(words) == 3 else re.findall(r"[^\s,;]+", body)
    is_mixed = len(words) != 3 and (len(words) > 1 or len(parts) > 3)
    if any(map(_LEADING_ZERO.fullmatch, parts)) or (is_mixed and _THOUSANDS.search(body)):
        raise InputError(
            "shape",
            f"got {shown(body)}, whose {'commas' if ',' in body else 'spaces'} may separate sizes "
            "or mark thousands; give m, n and k with an x between them",
        )
    return parts


def _value(name: str, text: str) -> Any:
    if name in SIZE_FIELDS:
        return read_extent(name, text)
    if name in _FLAGS:
        return _TRUTHS.get(text.lower(), _number(text))
    if name == "groups":
        return [_number(size) for size in re.findall(r"[^\s,;()\[\]]+", text)]
    return text


def _number(text: str) -> int | float | str:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text
