"""What a caller says about its kernel, and about the search. See docs/options.md."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from gemmwise.types.checks import shown
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.options.constraints import Constraint, json_form, read_constraints
from gemmwise.types.options.flags import MAFI_SEEDS, REDUCE_OUTPUT_SPACE, read_flags
from gemmwise.types.options.properties import Value, read_properties
from gemmwise.types.problem import Problem

PropertiesLike = Mapping[Any, Any] | None
FlagsLike = Iterable[str | int] | int | None
ConstraintsLike = Mapping[str, Any] | None


@dataclass(frozen=True, kw_only=True)
class Callbacks:
    """Your own rules, for calls in this process. Each is called as `f(config, problem)`."""

    is_valid: Callable[[Config, Problem], object] | None = None
    """False leaves the config out."""
    shared_memory: Callable[[Config, Problem], int] | None = None
    """The bytes of one CTA."""
    concurrent_ctas: Callable[[Config, Problem], int] | None = None
    """How many CTAs an SM holds at once. 0 leaves the config out."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not callable(value):
                raise InputError(
                    f"callbacks.{name}", f"got {shown(value)}; give a function f(config, problem)"
                )


@dataclass(frozen=True)
class Options:
    """Checked and canonical, so that equal options are equal keys of caches."""

    properties: tuple[tuple[str, Value], ...] = ()
    flags: tuple[str, ...] | None = None
    """None if there were none given, which leaves a custom backend's in force."""
    constraints: tuple[tuple[str, Constraint], ...] = ()
    callbacks: Callbacks | None = None

    def get(self, name: str) -> Any:
        """A property, or None."""
        return next((value for each, value in self.properties if each == name), None)

    def has(self, flag: str) -> bool:
        return flag in (self.flags or ())

    def over(self, saved: "Options") -> "Options":
        """Properties and flags take the place of saved ones; constraints add to them."""
        return Options(
            read_properties(dict(saved.properties + self.properties)),
            saved.flags if self.flags is None else self.flags,
            saved.constraints + self.constraints,
            self.callbacks,
        )

    def settle(self, problem: Problem) -> Problem:
        """The problem as a kernel with these properties runs it."""
        is_disabled = self.properties and self.get("disable_fast_acc_for_fp8")
        if (
            is_disabled
            and problem.fast_accum
            and problem.types.is_fp8
            and not problem.has_block_scales
        ):
            return dataclasses.replace(problem, fast_accum=False)
        return problem

    def check_for_candidates(self) -> None:
        for flag in filter(self.has, (REDUCE_OUTPUT_SPACE, MAFI_SEEDS)):
            raise InputError(
                "flags", f"{flag} changes what the backend proposes; omit it, or the candidates"
            )

    def to_dict(self) -> dict[str, Any]:
        """The JSON form of those that were given, as the arguments of `as_options`."""
        parts = {
            "properties": dict(self.properties) or None,
            "flags": None if self.flags is None else list(self.flags),
            "constraints": {name: json_form(each) for name, each in self.constraints} or None,
        }
        return {name: part for name, part in parts.items() if part is not None}


NO_OPTIONS = Options()


def as_options(
    properties: object = None,
    flags: object = None,
    constraints: object = None,
    callbacks: object = None,
) -> Options:
    if properties is None and flags is None and constraints is None and callbacks is None:
        return NO_OPTIONS
    if not isinstance(callbacks, Callbacks | None):
        raise InputError("callbacks", f"got {shown(callbacks)}; give a gemmwise.Callbacks")
    options = Options(
        () if properties is None else read_properties(properties),
        None if flags is None else read_flags(flags),
        () if constraints is None else read_constraints(constraints),
        callbacks if callbacks and any(vars(callbacks).values()) else None,
    )
    return NO_OPTIONS if options == NO_OPTIONS else options
