"""A user's `triton.Config` in the model's terms."""

import dataclasses
import numbers
import zlib
from collections.abc import Mapping
from typing import Any

from gemmwise.formats.triton_knobs import FIELDS, LAUNCH_OPTIONS, TILES, find_names, to_config
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError


def fields_of(config: Any) -> dict[str, Any]:
    """Without the unused options that some releases of Triton add. torch.compile traces this."""
    return {
        name: value
        for name, value in config.all_kwargs().items()
        if name in config.kwargs or name in LAUNCH_OPTIONS or value
    }


def config_of(
    fields: Mapping[str, Any], arguments: Mapping[str, Any], names: Mapping[str, str], kernel: str
) -> Config:
    """A knob that is not tuned may be among the launch's `arguments`."""
    tuned = find_names(fields, {field: name for field, name in names.items() if name in fields})
    merged = _integers(arguments, names) | dict(fields)
    found = find_names(merged, tuned | dict(names))
    config = to_config({name: merged[name] for name in (*fields, *found.values())}, found, kernel)
    # Timings of configs that differ only in a text or a dtype must stay apart.
    texts = {
        name: zlib.crc32(str(value).encode()) >> 1
        for name, value in fields.items()
        if not (value is None or isinstance(value, numbers.Integral) or callable(value))
    }
    return dataclasses.replace(config, knobs=(*config.knobs, *texts.items())) if texts else config


def unnamed_knobs(
    fields: Mapping[str, Any], arguments: Mapping[str, Any], names: Mapping[str, str]
) -> dict[str, str]:
    """Each field that is needed and not found, with the cause."""
    faults = {}
    passed = _integers(arguments, names)
    for field in FIELDS:
        if field in names:
            if names[field] not in {*fields, *passed}:
                faults[field] = f"there is no knob {names[field]}"
            continue
        for among in (fields, passed):
            free = [name for name in among if name not in names.values()]
            if spelt := [name for name in free if field in find_names([name])]:
                try:
                    find_names(spelt)
                except InputError:
                    faults[field] = f"{' and '.join(spelt)} could each be {field}"
                break
        else:
            if field in TILES:
                faults[field] = "no knob is known to be it"
    return faults


def _integers(arguments: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, int]:
    # As an argument, this counts the weights that share a scale.
    return {
        name: value
        for name, value in arguments.items()
        if isinstance(value, int) and (name.lower() != "group_size" or name in names.values())
    }
