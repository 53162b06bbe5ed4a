"""Names that a package imports when they are first used, so that a process pays for no others."""

import importlib
import sys
from collections.abc import Callable, Mapping


def on_first_use(package: str, homes: Mapping[str, str]) -> Callable[[str], object]:
    """The package's `__getattr__`. `homes` has submodules, each with its names between spaces.

    Hide it from type checkers, which would take it to mean that every name exists.
    """
    home_of = {name: module for module, names in homes.items() for name in names.split()}

    def load(name: str) -> object:
        if name in homes:
            return importlib.import_module(f"{package}.{name}")
        if name not in home_of:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(load(home_of[name]), name)
        setattr(sys.modules[package], name, value)
        return value

    return load
