"""The `*.autotune.json` files that `triton.autotune` leaves in Triton's cache."""

import contextlib
import json
import math
import re
from collections.abc import Iterator
from typing import Any

from gemmwise._fields import shown
from gemmwise.errors import InputError
from gemmwise.formats.source import Facts, Finding, Found, Note, Source, lacking
from gemmwise.formats.triton_knobs import LAUNCH_OPTIONS, to_config
from gemmwise.formats.typed import SIZE_FIELDS, read_extent
from gemmwise.precision import Precision, parse_precision
from gemmwise.problem import Problem
from gemmwise.records import Skipped
from gemmwise.timing import Conditions, Timing

SUFFIX = ".autotune.json"
FAILURE = "Triton's autotuner could not compile or launch it"
_PASSED_OVER = "_"
# With tensors of one such type, nothing else about the precision is open.
_PLAIN_PRECISIONS = ("TST", "HSH", "DDD")


def is_cache(head: str) -> bool:
    return head.lstrip().startswith("{") and bool(re.search(r'[^\\]"configs_timings"\s*:', head))


def read(source: Source, facts: Facts) -> Iterator[Finding]:
    key, entries = _document(source)
    # The autotuner appends each tensor's dtype to the values that the kernel names.
    dtypes = [value for value in key if isinstance(value, str) and value.startswith("torch.")]
    values = [value for value in key if value not in dtypes]
    precision = _precision(dtypes, facts)
    missing = [fact for fact in ("gpu", "backend", "layout", "key") if not getattr(facts, fact)]
    if missing := missing + ["precision"] * (precision is None):
        error = lacking(*missing)
        raise InputError(error.field, f"{error.reason}; its key is {json.dumps(key)[:200]}")
    sizes = _sizes(str(facts.key), values)
    problem = Problem.from_dict({**sizes, "precision": precision, "layout": facts.layout})
    # The autotuner's own do_bench times with events, and clears L2 before each run.
    method, cache = facts.method or "events", facts.cache or "cold"
    conditions = Conditions(str(facts.gpu), str(facts.backend), method, cache)
    if facts.kernel is None:
        yield Note("The option `kernel` has its default, tiled, as the file has none.")
    for number, entry in enumerate(entries, start=1):
        try:
            yield Found(1, conditions, _timing(problem, entry, facts))
        except InputError as error:
            if error.field.startswith("names"):
                hint = ". The option `names` takes these as tile_m=MY_KNOB"
                raise InputError(error.field, error.reason + hint) from None
            yield Skipped(1, f"config {number}: {error}", 1)


def _document(source: Source) -> tuple[list[Any], list[Any]]:
    text = source.document()
    with contextlib.suppress(ValueError, RecursionError, KeyError, TypeError):
        document = json.loads(text)
        key, entries = document["key"], document["configs_timings"]
        is_flat = isinstance(key, list) and len(key) <= 256 and json.dumps(key)
        if is_flat and isinstance(entries, list):
            return key, entries
    raise InputError(source.name, "is not a whole autotune file of Triton's; copy it again")


def _precision(dtypes: list[str], facts: Facts) -> str | None:
    stated: list[Precision] = []
    for dtype in dict.fromkeys(dtypes):
        with contextlib.suppress(InputError):  # Such as a tensor of indices.
            stated.append(parse_precision(dtype))
    if len(stated) == 1 and str(stated[0]) in _PLAIN_PRECISIONS:
        return str(stated[0])
    if facts.precision and stated:
        given = parse_precision(facts.precision)
        if not {given.a, given.b} <= {each.a for each in stated}:
            raise InputError(
                "precision", f"is {given}, but the kernel was given {shown(sorted(set(dtypes)))}"
            )
    return facts.precision


def _sizes(meaning: str, values: list[Any]) -> dict[str, Any]:
    """`meaning` names each value in turn, and then may fix other sizes: `m,_,n=4096,k=1024`."""
    parts = [part.strip().lower().partition("=") for part in meaning.split(",")]
    names = [name for name, equals, _ in parts if not equals]
    fixed = [(name.strip(), read_extent("key", size)) for name, equals, size in parts if equals]
    every = [name for name in names if name != _PASSED_OVER] + [name for name, _ in fixed]
    if len(set(every)) < len(every) or not set("mnk") <= set(every) <= set(SIZE_FIELDS):
        raise InputError(
            "key",
            f"got {shown(meaning)}; name m, n and k once each, and any of "
            f"{', '.join(SIZE_FIELDS[3:])}. Write _ for another value, and k=4096 for a size that "
            "the key lacks",
        )
    if len(names) != len(values):
        raise InputError(
            "key", f"names {len(names)} values, but the file has {len(values)}: {shown(values)}"
        )
    pairs = [*zip(names, values, strict=True), *fixed]
    return {name: value for name, value in pairs if name != _PASSED_OVER}


def _timing(problem: Problem, entry: Any, facts: Facts) -> Timing:
    match entry:
        case [{"kwargs": dict(kwargs)} as fields, [ms, *_] | ms] if type(ms) in (int, float):
            options = {name: fields.get(name) for name in LAUNCH_OPTIONS}
            config = to_config(kwargs | options, facts.names, facts.kernel or "tiled")
        case _:
            raise InputError("entry", "is not a config with its times")
    if ms == math.inf:
        return Timing(problem, config, failure=FAILURE)
    return Timing(problem, config, ms / 1000 if abs(ms) < 2**63 else ms)
