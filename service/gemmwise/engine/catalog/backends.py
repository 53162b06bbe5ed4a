"""The built-in backends and a store's custom ones."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gemmwise.backends import find_backend
from gemmwise.backends.base import Backend
from gemmwise.backends.constrained.backend import checked
from gemmwise.backends.custom import CustomBackend
from gemmwise.engine.catalog.option_history import OptionHistory, option_fields
from gemmwise.engine.catalog.registry import DEFINITION_VERSION, Registry, check_room
from gemmwise.requests.catalog import MAX_DESCRIPTION
from gemmwise.store import Store
from gemmwise.store.definitions import Documents
from gemmwise.types.backends import BUILT_IN_BACKENDS, RESERVED_NAMES, default_properties
from gemmwise.types.checks import nearest, one_of, printable, short_name, shown
from gemmwise.types.errors import ConflictError, InputError
from gemmwise.types.options import NO_OPTIONS, Options
from gemmwise.types.reports import BackendInfo


class Definition(NamedTuple):
    backend: Backend
    info: BackendInfo
    history: OptionHistory | None = None
    """Only once its options have been changed."""


class Backends(Registry):
    def __init__(self, store: Store) -> None:
        super().__init__(store, "backend")

    def __contains__(self, name: object) -> bool:
        """Whether `find` would need no read."""
        return _lowered(name) in self._backends

    def find(self, name: object) -> Backend:
        return self.definition(name).backend

    def describe(self, name: object) -> BackendInfo:
        self.refresh()
        return self.definition(name).info

    def all(self) -> tuple[BackendInfo, ...]:
        self.refresh()
        return tuple(each.info for each in self._backends.values())

    def put(
        self,
        name: object,
        base: object,
        kernel_version: object,
        description: object,
        options: Options = NO_OPTIONS,
    ) -> tuple[BackendInfo, bool]:
        """The backend as it is now defined, and whether it is new."""
        name = _new_backend_name(name)
        base = one_of("base", base, BUILT_IN_BACKENDS)
        options = checked(find_backend(base), options)
        document: dict[str, Any] = {
            "version": DEFINITION_VERSION,
            "base": base,
            "kernel_version": printable("kernel_version", kernel_version, 64),
        }
        if description not in (None, ""):
            document["description"] = printable("description", description, MAX_DESCRIPTION)
        with self._definitions.editing("backend") as draft:
            held = draft.documents.get(name)
            if held is None:
                check_room(draft, "backends")
                if name in BUILT_IN_BACKENDS and (
                    kept := draft.dependants(name, revisions_too=True)
                ):
                    raise ConflictError(
                        "name", f"the built-in {name} has {kept} here; choose another name"
                    )
            elif held["version"] != DEFINITION_VERSION:
                raise ConflictError("name", f"a newer Gemmwise defined {name}; upgrade this one")
            elif held["base"] != document["base"] and (
                kept := draft.dependants(name, revisions_too=True)
            ):
                raise ConflictError(
                    "base",
                    f"{name} has {kept} that follow the rules of {held['base']}; keep that base, "
                    "or choose another name",
                )
            document |= option_fields(options, held, draft)
            if held != document:
                draft.put(name, document)
        self.refresh()
        return _custom_backend(name, document).info, held is None

    def delete(self, name: object) -> BackendInfo:
        info = self.describe(name)
        self._delete(info.name, info.custom)
        return info

    def definition(self, name: object) -> Definition:
        if _lowered(name) not in self._backends:
            self.refresh()
        if entry := self._backends.get(_lowered(name)):
            return entry
        names = ", ".join(nearest(_lowered(name), self._backends))
        raise InputError(
            "backend",
            f"{shown(name)} is unknown; the nearest names are {names}, or define it with "
            "PUT /v1/backends/{name}",
        )

    def _load(self, documents: Documents) -> None:
        self._backends = _backends(documents)


def _backends(documents: Documents) -> dict[str, Definition]:
    built_in = map(find_backend, BUILT_IN_BACKENDS)
    entries = {backend.name: Definition(backend, _info(backend)) for backend in built_in}
    return entries | {
        name: _custom_backend(name, document)
        for name, document in documents.items()
        if document["base"] in BUILT_IN_BACKENDS
    }


def _custom_backend(name: str, document: Mapping[str, Any]) -> Definition:
    history = OptionHistory.of(document)
    base = find_backend(document["base"])
    backend = CustomBackend(name, base, document["kernel_version"], history.options[-1])
    info = _info(backend, base.name, document.get("description"), backend.options)
    return Definition(backend, info, history if history.ends else None)


def _info(
    backend: Backend,
    base: str | None = None,
    description: str | None = None,
    options: Options = NO_OPTIONS,
) -> BackendInfo:
    return BackendInfo(
        name=backend.name,
        base=base,
        kernel_version=backend.kernel_version,
        kernels=backend.kernels,
        description=description,
        custom=base is not None,
        properties=default_properties(base or backend.name) | dict(options.properties),
        flags=options.flags or (),
        constraints=options.to_dict().get("constraints", {}),
    )


def _lowered(name: object) -> str:
    return name.strip().lower() if isinstance(name, str) else ""


def _new_backend_name(name: object) -> str:
    if (lowered := short_name("name", name)) in RESERVED_NAMES:
        raise ConflictError("name", f"{name} is kept for a built-in backend; choose another name")
    return lowered
