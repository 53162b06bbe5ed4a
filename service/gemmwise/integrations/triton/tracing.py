"""Pruning inside torch.compile, which traces a pruner's Python instead of calling it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch.fx.experimental.symbolic_shapes import has_static_value

from gemmwise.integrations.notices import warn_once
from gemmwise.integrations.triton.arguments import described
from gemmwise.integrations.triton.pruning import PRUNERS, Pruner

F = TypeVar("F")

_untraced: Callable[[F], F] = torch.compiler.assume_constant_result


def prune(pruner: Pruner, key: str, configs: Sequence[Any], arguments: dict[str, Any]) -> list[Any]:
    plain, given = described(arguments), pruner.given(arguments)
    if not _is_static((*plain.values(), *given.values())):
        _warn_of_dynamic_sizes(key)
        return list(configs)
    fields = [config.all_kwargs() for config in configs]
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
    implied: list[dict[str, Any]] = [{}] * len(fields)
    choice = PRUNERS[key].choose("a compiled kernel", fields, implied, plain, given, None)
    return tuple(choice.kept if choice else range(len(fields)))


@_untraced
def _warn_of_dynamic_sizes(key: str) -> None:
    warn_once((key, "dynamic"), "torch.compile made sizes dynamic, so it times every config.")
