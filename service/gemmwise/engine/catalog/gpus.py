"""The listed GPUs and a store's custom ones."""

import dataclasses
from typing import Any

from gemmwise.engine.catalog.registry import DEFINITION_VERSION, Registry, check_room, readable
from gemmwise.hardware.custom import FIGURES, custom_gpu
from gemmwise.hardware.gpus import Gpu, find_among, list_gpus, listed_spellings, spelling_of
from gemmwise.store import Store
from gemmwise.store.definitions import Documents
from gemmwise.types.checks import shown
from gemmwise.types.errors import ConflictError
from gemmwise.types.serialization import from_json, to_json


class Gpus(Registry):
    def __init__(self, store: Store) -> None:
        super().__init__(store, "gpu")

    def __contains__(self, name: object) -> bool:
        """Whether `find` would need no read."""
        return spelling_of(name) in self._spellings

    def find(self, name: object) -> Gpu:
        name = name.name if isinstance(name, Gpu) else name
        if gpu := self._spellings.get(spelling_of(name)):
            return gpu
        self.refresh()
        return find_among(name, self._spellings)

    def all(self) -> tuple[Gpu, ...]:
        self.refresh()
        return (*list_gpus(), *self._gpus)

    def define(self, name: str, like: Any = None, **figures: Any) -> tuple[Gpu, bool]:
        """As `put`, from the arguments of `custom_gpu`. Here it may be like a custom GPU."""
        self.refresh()
        parent = self._spellings.get(spelling_of(like), like) if like is not None else None
        return self.put(custom_gpu(name, like=parent, **figures))

    def put(self, gpu: Gpu) -> tuple[Gpu, bool]:
        """The registered GPU, and whether it is new. Its figures can be corrected until timings
        depend on them."""
        held, is_new = self._add(gpu)
        for field in ("device_name", *FIGURES):
            before, now = getattr(held, field), getattr(gpu, field)
            if before != now and (before, now) != (held.name, gpu.name):
                corrected = dataclasses.replace(gpu, name=held.name)
                with self._definitions.editing("gpu") as draft:
                    if kept := draft.dependants(held.name) if held.custom else "built-in figures":
                        raise ConflictError(
                            field,
                            f"is {shown(now)}, but {held.name} is registered with {shown(before)} "
                            f"and has {kept}; give the new figures a new name",
                        )
                    draft.put(held.name, _document(corrected))
                self.refresh()
                return corrected, False
        return held, is_new

    def delete(self, name: object) -> Gpu:
        self.refresh()
        gpu = self.find(name)
        self._delete(gpu.name, gpu.custom)
        return gpu

    def match(self, detected: Gpu, named: object = None) -> Gpu:
        """The registered GPU that a device's timings belong to; with none, the device itself."""
        self.refresh()
        own_names = map(spelling_of, (detected.name, detected.device_name))
        if named is not None and spelling_of(named) not in own_names:
            return _same_device(self.find(named), detected)
        if held := self._spellings.get(spelling_of(detected.name)):
            return _same_device(held, detected)
        device = spelling_of(detected.device_name)
        alike = (gpu for gpu in self._gpus if spelling_of(gpu.device_name) == device)
        return next((gpu for gpu in alike if _chip(gpu) == _chip(detected)), detected)

    def adopt(self, gpu: Gpu) -> Gpu:
        """Register what `match` did not find."""
        if self._spellings.get(spelling_of(gpu.name)) == gpu:
            return gpu
        return _same_device(self._add(gpu)[0], gpu)

    def _load(self, documents: Documents) -> None:
        self._gpus = _gpus(documents)
        self._spellings = _spellings(self._gpus)

    def _add(self, gpu: Gpu) -> tuple[Gpu, bool]:
        with self._definitions.editing("gpu") as draft:
            gpus = _gpus(readable(draft.documents))
            held = _spellings(gpus).get(spelling_of(gpu.name))
            if held is None and gpu.name not in draft.documents:
                check_room(draft, "GPUs")
                draft.put(gpu.name, _document(gpu))
            elif held is None or spelling_of(held.name) != spelling_of(gpu.name):
                owner = held.name if held else "a GPU that a newer Gemmwise defined"
                raise ConflictError("name", f"{gpu.name} means {owner}; choose another name")
        self.refresh()
        return held or gpu, held is None


def _document(gpu: Gpu) -> dict[str, Any]:
    return {"version": DEFINITION_VERSION, **to_json(gpu)}


def _gpus(documents: Documents) -> tuple[Gpu, ...]:
    return tuple(from_json(Gpu, document) for document in documents.values())


def _spellings(custom: tuple[Gpu, ...]) -> dict[str, Gpu]:
    """A custom name outranks even one that a later release lists, so its timings keep their GPU."""
    return {
        **{spelling_of(gpu.device_name): gpu for gpu in reversed(custom)},
        **listed_spellings(),
        **{spelling_of(gpu.name): gpu for gpu in custom},
    }


def _chip(gpu: Gpu) -> str:
    """What no driver or power setting changes about a device."""
    return f"sm_{gpu.arch} with {gpu.sms} SMs"


def _same_device(held: Gpu, detected: Gpu) -> Gpu:
    if held.custom and _chip(held) == _chip(detected):
        return held
    raise ConflictError(
        "gpu",
        f"the timings are of {detected.name}, {_chip(detected)}, but {held.name} is "
        f"{_chip(held) if held.custom else 'a built-in GPU'}; register their figures under a new "
        "name, and give that as the gpu",
    )
