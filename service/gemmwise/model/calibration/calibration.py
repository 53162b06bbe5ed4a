"""Everything that was learned about one backend on one GPU."""

import copy
import dataclasses
import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from gemmwise.backends.base import Backend
from gemmwise.backends.table import Floats
from gemmwise.hardware.gpus import Gpu
from gemmwise.model.calibration import archive
from gemmwise.model.calibration.correction import Correction
from gemmwise.model.calibration.libraries import LibraryFit
from gemmwise.model.calibration.reach import Reach
from gemmwise.model.calibration.scales import Offset
from gemmwise.model.calibration.vendor import ProblemCorrection
from gemmwise.model.physics.constants import Constants
from gemmwise.model.physics.runtime import PHYSICS_VERSION
from gemmwise.native import packed
from gemmwise.types.config import Config
from gemmwise.types.rankings import Basis

UNFITTED_SPREAD = 0.6
"""Half the 90% range of the log runtime, for physics that no timing of this GPU has checked."""
OTHER_CLASSES = "other"
_REVISION_DIGITS = 16
_STORED_AS = {"observed_keys": "repertoire"}
"""Fields that have another name in the file."""


@dataclass(frozen=True, eq=False)
class Adaptation:
    """What keeps a refit to the problems that its timings speak for."""

    fallback: "Calibration"
    """Answers where the refit does not reach, and shares the answer where it partly does."""
    configs: Reach = field(default_factory=Reach)
    vendor: Reach = field(default_factory=Reach)
    built_on: str = ""
    """The revision that shipped when the refit was made."""


@dataclass(frozen=True, eq=False)
class Calibration:
    """Immutable. Everything is stored by name, so that other releases can read what they know."""

    gpu: str
    backend: str
    kernel_version: str
    base: str | None = None
    """The backend whose rules a custom one follows."""
    physics_version: int = PHYSICS_VERSION
    classes: tuple[str, ...] = ()
    """The precision classes that were timed on this very GPU and backend."""
    constants: Mapping[str, float] = field(default_factory=lambda: Constants().in_use(False))
    spread: float = UNFITTED_SPREAD
    """Half the 90% range of the log runtime, without any correction."""
    corrections: tuple[Correction, ...] = ()
    """The first serves every precision. A refit's takes its place, for its own classes only."""
    kernel_factors: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """By precision class, or OTHER_CLASSES, and then by kernel."""
    offsets: Mapping[str, Offset] = field(default_factory=dict)
    """For each `method/cache` that has been timed."""
    contenders: Mapping[str, int] = field(default_factory=dict)
    """By variety of problem, how many proposals are worth correcting: the fastest by physics."""
    observed_keys: tuple[str, ...] = ()
    """The keys of the configs that a custom kernel is known to run."""
    vendor: tuple[ProblemCorrection, ...] = ()
    vendor_offsets: Mapping[str, Offset] = field(default_factory=dict)
    trends: tuple[ProblemCorrection, ...] = ()
    """A refit's factors on all of a problem's configs, each for its own precision class."""
    adaptation: Adaptation | None = None
    libraries: Mapping[str, LibraryFit] = field(default_factory=dict)
    """By family, where the calibration was carried from another GPU: what `vendor` corrects, and
    what the GPU can attain."""
    limits: Mapping[str, float] = field(default_factory=dict)
    """By precision class, or OTHER_CLASSES: a factor on that attainable time. 0 lifts the limit."""

    def __post_init__(self) -> None:
        for part in (self, *self.corrections, *self.vendor, *self.trends):
            vars(part).update({name: _frozen(value) for name, value in _fields(part).items()})

    @classmethod
    def unfitted(cls, gpu: Gpu, backend: Backend) -> "Calibration":
        base = backend.built_in.name if backend.is_custom else None
        return cls(gpu.name, backend.name, backend.kernel_version, base)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Calibration":
        data = bytes(data)
        calibration = _calibration(archive.unpack(data))
        # Keeping the bytes keeps the revision, even if this release would write them differently.
        vars(calibration)["_bytes"] = data
        return calibration

    def variant(self, **fields: Any) -> "Calibration":
        """It keeps the revision, unless that is among the fields, but is not equal to this one."""
        changed = copy.copy(self)
        vars(changed).pop("fewest_contenders", None)
        identity = f"{self._identity} {fields}"
        vars(changed).update({"revision": self.revision, "_identity": identity} | fields)
        if adaptation := self.adaptation:
            fallback = adaptation.fallback.variant(**fields)
            vars(changed)["adaptation"] = dataclasses.replace(adaptation, fallback=fallback)
        return changed

    def to_bytes(self) -> bytes:
        return self._bytes

    @cached_property
    def revision(self) -> str:
        return hashlib.sha256(self._bytes).hexdigest()[:_REVISION_DIGITS]

    @property
    def is_outdated(self) -> bool:
        """Whether it was fitted to other physics. It then answers without its corrections."""
        return self.physics_version != PHYSICS_VERSION

    @cached_property
    def physics(self) -> Constants:
        return Constants.named(self.constants)

    @cached_property
    def packed_physics(self) -> bytes:
        return packed(self.physics)

    @cached_property
    def observed_configs(self) -> tuple[Config, ...]:
        return tuple(Config.from_dict(json.loads(key)) for key in self.observed_keys)

    @cached_property
    def vendor_classes(self) -> frozenset[str]:
        return frozenset(name for correction in self.vendor for name in correction.classes)

    @cached_property
    def fewest_contenders(self) -> float:
        """Of any variety, here or in the fallback."""
        fallback = self.adaptation.fallback.fewest_contenders if self.adaptation else math.inf
        return min(fallback, *self.contenders.values(), math.inf)

    def correction_for(self, precision_class: str) -> Correction | None:
        if self.is_outdated or not self.corrections:
            return None
        first, last = self.corrections[0], self.corrections[-1]
        return last if precision_class in last.spreads else first

    def factors(self, precision_class: str, kernels: Sequence[str]) -> Floats:
        by_class = self.kernel_factors
        by_kernel = by_class.get(precision_class) or by_class.get(OTHER_CLASSES, {})
        return np.array([by_kernel.get(kernel, 1.0) for kernel in kernels])

    def limit(self, precision_class: str) -> float:
        return self.limits.get(precision_class, self.limits.get(OTHER_CLASSES, 0.0))

    def basis(self, gpu: Gpu, backend: Backend, precision_class: str) -> Basis:
        fitted_to = (self.gpu, self.backend, self.kernel_version)
        is_own = fitted_to == (gpu.name, backend.name, backend.kernel_version)
        if is_own and precision_class in self.classes and not self.is_outdated:
            return "calibrated"
        is_learned = self.classes or any(each.spreads for each in self.corrections)
        return "transferred" if is_learned else "analytic"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Calibration) and self._identity == other._identity

    @cached_property
    def _identity(self) -> str:
        return self.revision

    def __hash__(self) -> int:
        return hash(self.revision)

    def __repr__(self) -> str:
        return f"<Calibration {self.revision} of {self.backend} on {self.gpu}>"

    @cached_property
    def _bytes(self) -> bytes:
        document = _plain(self)
        if self.adaptation or self.trends or self.libraries:
            return archive.pack(document, archive.FORMAT_VERSION)
        # In the first format, so that what ships keeps its revision.
        del document["adaptation"], document["trends"], document["libraries"], document["limits"]
        return archive.pack(document, 1)


def _calibration(document: dict[str, Any]) -> Calibration:
    document["corrections"] = [_built(Correction, part) for part in document["corrections"]]
    for name in ("vendor", "trends"):
        document[name] = [_built(ProblemCorrection, part) for part in document.get(name, ())]
    for name in ("offsets", "vendor_offsets"):
        document[name] = {scale: Offset(*pair) for scale, pair in document[name].items()}
    libraries = document.get("libraries", {})
    document["libraries"] = {family: _built(LibraryFit, fit) for family, fit in libraries.items()}
    if adaptation := document.get("adaptation"):
        adaptation["fallback"] = _calibration(adaptation["fallback"])
        adaptation |= {name: _built(Reach, adaptation[name]) for name in ("configs", "vendor")}
        document["adaptation"] = _built(Adaptation, adaptation)
    calibration: Calibration = _built(Calibration, document)
    return calibration


def _fields(part: Any) -> dict[str, Any]:
    return {each.name: getattr(part, each.name) for each in dataclasses.fields(part)}


def _built(cls: Any, document: Mapping[str, Any]) -> Any:
    known = {_STORED_AS.get(each.name, each.name): each.name for each in dataclasses.fields(cls)}
    return cls(**{known[key]: value for key, value in document.items() if key in known})


def _frozen(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        array = np.array(value, dtype=np.float32, order="C")
        array.flags.writeable = False
        return array
    if isinstance(value, Mapping):
        return MappingProxyType({name: _frozen(item) for name, item in value.items()})
    return tuple(map(_frozen, value)) if type(value) in (list, tuple) else value


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {_STORED_AS.get(name, name): _plain(item) for name, item in _fields(value).items()}
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, tuple) else value
