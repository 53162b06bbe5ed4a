"""Pruning inside torch.compile, which traces a pruner's Python instead of calling it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch.fx.experimental.symbolic_shapes import has_static_value

from gemmwise.integrations.notices import warn_once
from gemmwise.integrations.triton.arguments import described
from gemmwise.integrations.triton.launch import Launch, fields_of
from gemmwise.integrations.triton.pruning import PRUNERS, Pruner

F = TypeVar("F")

_untraced: Callable[[F], F] = torch.compiler.assume_constant_result


def prune(pruner: Pruner, key: str, configs: Sequence[Any], arguments: dict[str, Any]) -> list[Any]:
    try:
        plain, given = described(arguments), pruner.given(arguments)
    except Exception:  # Only constants can leave the trace, so the error itself cannot.
        _warn(key, "the `problem` function failed, so torch.compile times every config.")
        return list(configs)
    if not _is_static((*plain.values(), *given.values())):
        _warn(key, "torch.compile made sizes dynamic, so it times every config.")
        return list(configs)
    fields = [fields_of(config) for config in configs]
    return [configs[index] for index in _choose(key, fields, plain, given)]


def _is_static(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(_is_static(item) for item in value)
    return not isinstance(value, (int, torch.SymInt)) or has_static_value(value)


# These two run for real while the rest is traced, and so take only constants.
@_untraced
def _choose(
    key: str,
    fields: Sequence[Mapping[str, Any]],
    plain: Mapping[str, Any],
    given: Mapping[str, Any],
) -> tuple[int, ...]:
    pruner, name = PRUNERS[key], "a compiled kernel"
    try:
        from gemmwise.integrations.triton.autotuner import defaults_of, traced_function

        function = traced_function()
        implied = described(defaults_of(function)) if function else {}
        launch = Launch(function, fields, [implied] * len(fields), plain, given)
        name = launch.name
        return tuple(pruner.choose(launch, None, is_final=True).kept)
    except Exception as error:  # No telling what a kernel, or another Triton, may bring.
        pruner.give_up(name, error)
        return tuple(range(len(fields)))


@_untraced
def _warn(key: str, message: str) -> None:
    warn_once((key, message), message)
