"""A user's `triton.Config` in the model's terms."""

import dataclasses
import numbers
import zlib
from collections.abc import Mapping
from typing import Any

from gemmwise.config import Config
from gemmwise.formats.triton_knobs import find_names, to_config


def config_of(
    fields: Mapping[str, Any], arguments: Mapping[str, Any], names: Mapping[str, str], kernel: str
) -> Config:
    """A knob that is not tuned may be among the launch's `arguments`."""
    tuned = find_names(fields, {field: name for field, name in names.items() if name in fields})
    # As an argument, this counts the weights that share a scale.
    integers = {
        name: value
        for name, value in arguments.items()
        if isinstance(value, int) and (name.lower() != "group_size" or name in names.values())
    }
    merged = integers | dict(fields)
    found = find_names(merged, tuned | dict(names))
    config = to_config({name: merged[name] for name in (*fields, *found.values())}, found, kernel)
    # Timings of configs that differ only in a text or a dtype must stay apart.
    texts = {
        name: zlib.crc32(str(value).encode()) >> 1
        for name, value in fields.items()
        if not (value is None or isinstance(value, numbers.Integral) or callable(value))
    }
    return dataclasses.replace(config, knobs=(*config.knobs, *texts.items())) if texts else config
