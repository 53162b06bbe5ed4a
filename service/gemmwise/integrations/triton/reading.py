"""A launch in the model's terms: its problem, and a `Config` for each of the user's."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from gemmwise.formats.triton_knobs import LAUNCH_OPTIONS
from gemmwise.integrations.triton.arguments import FIELDS, Arguments, kernel_of, tensors_of
from gemmwise.integrations.triton.body import Body, read_body
from gemmwise.integrations.triton.knobs import config_of, unnamed_knobs
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.problem import Problem


class UnreadError(InputError):
    """The pruner needs `names` for this kernel."""


class Launch(NamedTuple):
    function: Callable[..., Any] | None
    fields: Sequence[Mapping[str, Any]]
    """Of each `triton.Config`."""
    implied: Sequence[Mapping[str, Any]]
    """For each config, the arguments that are left to defaults and heuristics."""
    plain: Mapping[str, Any]
    given: Mapping[str, Any]
    """The user's `problem`."""

    @property
    def name(self) -> str:
        return self.function.__name__ if self.function else "a Triton kernel"

    def arguments(self, index: int) -> dict[str, Any]:
        return {**self.implied[index], **self.plain}

    def body(self, index: int) -> Body:
        values = self.arguments(index) | dict(self.fields[index])
        return read_body(self.function, values, tensors_of(self.plain))


class Reading(NamedTuple):
    """A fused gate and up is one GEMM that is twice as wide, and so are its tiles."""

    problem: Problem
    configs: list[Config]
    accumulators: int
    is_plain: bool
    """Whether it keeps no more in shared memory than our tiled kernel."""


def read(launch: Launch, names: Mapping[str, str], kernel: str | None) -> Reading:
    body = launch.body(0)
    arguments = Arguments(launch.arguments(0), names, body)
    knob_names = {field: knob for field, knob in names.items() if field not in FIELDS}
    unnamed = unnamed_knobs(launch.fields[0], launch.arguments(0), knob_names)
    if unnamed := unnamed | arguments.unnamed(launch.given):
        raise UnreadError("names", _request(launch, unnamed, {**names, **arguments.roles}))

    configs = [
        config_of(fields, launch.arguments(index), knob_names, "tiled")
        for index, fields in enumerate(launch.fields)
    ]
    # Beside a small tile, any other accumulator would look like a second one.
    widest = max(range(len(configs)), key=lambda index: configs[index].tile_n)
    accumulators = launch.body(widest).accumulators(configs[widest].tile_m * configs[widest].tile_n)
    # A knob of the user's own may switch between pointers and descriptors.
    examples = {config.knobs: index for index, config in enumerate(configs)}
    kernels = {
        knobs: kernel or kernel_of({**launch.arguments(i), **launch.fields[i]}, launch.body(i))
        for knobs, i in examples.items()
    }
    return Reading(
        arguments.problem(launch.given, accumulators),
        [
            dataclasses.replace(each, kernel=kernels[each.knobs], tile_n=each.tile_n * accumulators)
            for each in configs
        ],
        accumulators,
        body.is_plain(accumulators) and set(kernels.values()) == {"tiled"},
    )


def _request(launch: Launch, unnamed: Mapping[str, str], found: Mapping[str, str]) -> str:
    tensors = tensors_of(launch.plain)
    choices = {
        "knobs": [name for name in launch.fields[0] if name not in LAUNCH_OPTIONS],
        "integers": [name for name, value in launch.arguments(0).items() if type(value) is int],
        "tensors": list(tensors),
    }
    lacks = ", ".join(f"{field} ({cause})" for field, cause in unnamed.items())
    has = "; ".join(f"the {kind} {', '.join(each)}" for kind, each in choices.items() if each)
    wanted = {**found, **dict.fromkeys(unnamed, "...")}
    other_way = ", or give m, n, k, precision and layout in `problem`"
    return (
        f"cannot find {lacks}. The kernel has {has}. Say which is which, as in names={wanted}"
        + (other_way if unnamed.keys() & set(FIELDS) else "")
    )
