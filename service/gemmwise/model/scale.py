"""What a timing method and a cache state do to one problem's times and ranges."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gemmwise.backends.table import Floats
from gemmwise.hardware.gpus import Gpu
from gemmwise.model.calibration.calibration import Calibration
from gemmwise.model.calibration.libraries import family_of, libraries_of, plainest_of
from gemmwise.model.calibration.methods import method_fit_of
from gemmwise.model.calibration.scales import LOADED, REFERENCE, Offset, offset_of
from gemmwise.model.calibration.vendor import ProblemCorrection
from gemmwise.model.physics import power
from gemmwise.model.physics.library import Library, Outline, attainable_s, library_s, outline_of
from gemmwise.model.physics.problem_terms import ProblemTerms
from gemmwise.native import exp, log, plain
from gemmwise.types.checks import cached_property
from gemmwise.types.problem import Problem

OVERWRITING_SCALES = ("events/cold", "inductor/cold")
"""Triton's and Inductor's timers empty L2 by writing to it, which leaves its lines dirty."""


class Doubt(NamedTuple):
    """What a scale adds to a range."""

    spread: float = 0.0
    overhead_s: float = 0.0

    def at(self, runtime_s: Any) -> Any:
        return (
            self.spread + log(1 + self.overhead_s / runtime_s) if self.overhead_s else self.spread
        )


_UNTIMED = Doubt(0.1, 2e-6)
"""For a method or cache state without timings of its own."""


class Scale:
    def __init__(self, problem: Problem, gpu: Gpu, name: str, terms: ProblemTerms) -> None:
        self._problem, self._gpu, self._name, self.terms = problem, gpu, name, terms
        self._method = name.partition("/")[0]
        self.is_sustained = self._method == "sustained"
        self._shipped = method_fit_of(gpu)

    @cached_property
    def power(self) -> power.Power:
        return self._shipped.power_for(family_of(self._problem))

    @cached_property
    def _outline(self) -> Outline:
        return outline_of(self._problem, self._gpu, self.terms)

    def vendor_under_load(self, lone_s: float) -> float:
        if not self.is_sustained:
            return lone_s
        p = self.power
        load = power.load(p, power.library_activity(self.terms), lone_s, is_library=True)
        return plain(lone_s * power.slowdown(p, load, lone_s))

    def library_s(self, library: Library) -> float:
        lone_s = library_s(library, self.terms, self._outline)
        if not self.is_sustained:
            return lone_s
        endless_s = library_s(self._as_run(library), self.terms, self._outline)
        return plain(np.maximum(endless_s, self.vendor_under_load(lone_s)))

    def attainable_s(self, fit: Calibration) -> float:
        """What the GPU leaves to any kernel."""
        family, libraries = family_of(self._problem), fit.libraries or libraries_of(self._gpu)
        library = self._as_run(libraries[plainest_of(family)].library)
        if self.is_sustained:
            # Narrower types draw more power for each share of their peak rate.
            share = min(library.sustained_share, libraries[family].library.sustained_share)
            library = library._replace(sustained_share=share)
        return attainable_s(library, self.terms, self._outline) + fit.physics.launch_s

    def held_back(self, fit: Calibration, lone_s: Floats, loaded_s: Floats) -> Floats:
        """By a power limit tighter than the H100's, of which a fit to lone launches knows little.

        A kernel that beats the attainable time is slowed in the same proportion.
        """
        rested_s = Scale(self._problem, self._gpu, REFERENCE, self.terms).attainable_s(fit)
        slowdown = self.attainable_s(fit) / rested_s
        excess = (sixteenth_power(slowdown) - 1) * sixteenth_power(
            np.minimum(lone_s, rested_s) / loaded_s
        )
        held: Floats = loaded_s * sixteenth_root(1 + excess)
        return held

    def timed_s(self, fit: Calibration, modelled_s: Floats) -> Floats:
        """As this method would time it."""
        shipped = self._shipped.offsets.get(self._method)
        timed: Floats = self._timed_s(modelled_s, self._learned(fit.offsets), shipped)
        return timed

    def vendor_timed_s(self, fit: Calibration, modelled_s: float) -> float:
        modelled_s *= self.vendor_level(fit)
        shipped = self._shipped.vendor_offsets.get(self._method)
        return plain(self._timed_s(modelled_s, self._learned(fit.vendor_offsets), shipped))

    def vendor_level(self, fit: Calibration) -> float:
        """A refit's correction for lone launches has the level in it."""
        if fit.libraries or not fit.vendor or not all(map(is_of_load, fit.vendor[1:])):
            return 1.0
        return self._shipped.vendor_level

    def published_timed_s(self, modelled_s: float) -> float:
        shipped = self._shipped.vendor_offsets.get(self._method)
        return plain(self._timed_s(modelled_s, None, shipped))

    def doubt(self, learned: Mapping[str, Offset]) -> Doubt:
        """Given the offsets that a calibration has learned."""
        if self._name in learned:
            return Doubt()
        spread = None if self.terms.warm else self._shipped.spreads.get(self._method)
        return _UNTIMED if spread is None else Doubt(spread)

    @property
    def published_doubt(self) -> Doubt:
        """Most published timings are from graphs, so that method adds no doubt about the level."""
        return _UNTIMED._replace(spread=0) if self._method == "graph" else _UNTIMED

    def _learned(self, offsets: Mapping[str, Offset]) -> Offset | None:
        """Sustained load is timed in graphs too."""
        return offsets.get(self._name) or offsets.get(self._name.replace("sustained", "graph"))

    def _timed_s(self, modelled_s: Any, learned: Offset | None, shipped: Offset | None) -> Any:
        # An offset that was learned from such timings has the write-backs in it.
        if self._name in OVERWRITING_SCALES and not learned:
            s = self.terms
            extra_s = self._shipped.dirty_share * evictable_s(s)
            modelled_s = with_write_backs(modelled_s, s.memory_s, extra_s)
        offset = learned or shipped or offset_of(self._name, {})
        return modelled_s * offset.factor + offset.overhead_s

    def _as_run(self, library: Library) -> Library:
        """Under sustained load, even the shortest kernel is throttled as an endless one is."""
        return library._replace(throttling_s=0) if self.is_sustained else library


def sixteenth_power(value: Any) -> Any:
    """The 16-norm joins a config's time and the GPU's limit. Squares and roots can be fused."""
    return np.square(np.square(np.square(np.square(value))))


def sixteenth_root(value: Any) -> Any:
    return np.sqrt(np.sqrt(np.sqrt(np.sqrt(value))))


def is_of_load(correction: ProblemCorrection) -> bool:
    return any(name.endswith(LOADED) for name in correction.classes)


def evictable_s(s: ProblemTerms) -> float:
    """For DRAM to take back as many lines of L2 as the inputs displace."""
    return plain(np.minimum(s.a_bytes + s.b_bytes, s.l2_bytes) / s.dram_bytes_per_s)


def with_write_backs(runtime_s: Any, memory_s: Any, extra_s: Any) -> Any:
    """They cost a kernel more, the nearer it is to DRAM's limit."""
    own, both, memory = (each * each * each for each in (runtime_s, memory_s + extra_s, memory_s))
    return exp(log(own + both - memory) / 3)
