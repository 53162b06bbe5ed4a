"""What is kept of an answer, and when two answers differ."""

import dataclasses
import hashlib
import json
import math
import re
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

TOLERANCE = 1e-3
LONG = 24
WORDING = {"wording", "reason", "detail", "advice", "notes", "note"}
MASKS = {
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?": "<time>",
    r"127\.0\.0\.1:\d+": "<server>",
    r"\b[0-9a-f]{32}\b": "<id>",
    r"x[0-9a-f]{8,}>": ">",
}
"""Cases add what only they can know, such as secrets and the revisions of refits."""


def reduced(value):
    """As JSON, with masks for what differs between runs and summaries for long lists."""
    if isinstance(value, float):
        return float(f"{value:.6}") if math.isfinite(value) else str(value)
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, str):
        if len(value) > 12:
            value = value.replace(str(Path.cwd()), "<folder>")
            for pattern, mask in MASKS.items():
                value = re.sub(pattern, mask, value)
        return value if len(value) < 4000 else f"{value[:200]}... ({len(value)} characters)"
    if isinstance(value, Mapping):
        return {
            str(name): "<id>" if name == "import_id" and item else reduced(item)
            for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        items = [reduced(item) for item in value]
        return items if len(items) <= LONG else _summary(items)
    if isinstance(value, datetime):
        return f"<datetime in {value.tzname()}>"
    if type(value).__name__ in ("Problem", "Config"):
        return reduced({"class": type(value).__name__} | value.to_dict())
    if dataclasses.is_dataclass(value):
        fields = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
        lists = {f"{name} is": "a list" for name, item in fields.items() if type(item) is list}
        return reduced({"class": type(value).__name__} | fields | lists)
    return f"<{type(value).__name__}>"


def _summary(items):
    """The digest ignores order, since rounding may swap configs that all but tie."""
    floats = []

    def exact(value):
        if isinstance(value, dict):
            return {name: exact(item) for name, item in value.items() if name not in WORDING}
        if isinstance(value, list):
            return [exact(item) for item in value]
        if isinstance(value, float):
            floats.append(abs(value))
            return None
        return value

    lines = sorted(json.dumps(exact(item), sort_keys=True) for item in items)
    return {
        "length": len(items),
        "first": items[:2],
        "digest": hashlib.sha256("".join(lines).encode()).hexdigest()[:12],
        "geometric mean": reduced(
            math.exp(sum(math.log(each) for each in floats if each > 1e-12) / (len(floats) or 1))
        ),
    }


def differences(old, new, wording=False, path="", is_wording=False):
    """Each path, old value and new value."""
    if isinstance(old, dict) and isinstance(new, dict):
        if ("error" in old) != ("error" in new):
            yield path, old, new
            return
        for name in old | new:
            is_new_option = path == ".signature" and name not in old and " = " in new[name]
            if not is_new_option and (wording or name != "wording"):
                pair = old.get(name, "<absent>"), new.get(name, "<absent>")
                is_text = name in WORDING and name in old and name in new
                yield from differences(*pair, wording, f"{path}.{name}", is_text)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, wording, f"{path}[{index}]", is_wording)
    elif isinstance(old, float) and isinstance(new, float):
        if not math.isclose(old, new, rel_tol=TOLERANCE, abs_tol=1e-15):
            yield path, old, new
    elif is_wording and not wording and isinstance(old, str) and isinstance(new, str):
        if bool(old) != bool(new):
            yield path, old, new
    elif type(old) is not type(new) or old != new:
        yield path, old, new
