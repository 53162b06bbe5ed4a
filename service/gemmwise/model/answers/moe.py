"""Configs for a layer of experts, whose two GEMMs are priced apart and then added up."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, get_args

import numpy as np

from gemmwise.backends.base import candidates_of
from gemmwise.backends.moe.backend import KERNELS, MoeBackend, is_unusual
from gemmwise.backends.moe.launches import Launches, launches, other_launches, touched_spread
from gemmwise.backends.table import Bools, ConfigTable, Floats, Ints
from gemmwise.backends.triton.blocks import SCALE_BLOCK
from gemmwise.hardware.gpus import Gpu
from gemmwise.model.answers.evidence import evidence
from gemmwise.model.answers.measurements import Measurements
from gemmwise.model.calibration.calibration import Calibration
from gemmwise.model.calibration.scales import REFERENCE
from gemmwise.model.prediction import Predictor
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.moe import (
    MoeConfig,
    MoeLayer,
    MoeRanking,
    Routing,
    engine_config,
    read_engine_config,
)
from gemmwise.types.problem import Problem
from gemmwise.types.rankings import Basis, Rejection
from gemmwise.types.timing import Timing

_BASES: tuple[Basis, ...] = get_args(Basis)
"""From the strongest to the weakest."""
_DEVIATIONS_IN_A_SPREAD = 1.645
_UNUSUAL_SPREAD = 0.3
"""What a config of a kind that no sweep timed adds to a range."""
_WITNESSES = 3
"""So many timings of a launch show how far off its estimates are as a whole."""


class Prices(NamedTuple):
    """Of one GEMM, with an entry for each config."""

    table: ConfigTable
    """As the engine launches them."""
    runtime_s: Floats
    low_s: Floats
    high_s: Floats
    expected_s: Floats
    """The model's own, even where there is a timing."""
    spread: Floats
    """Half its 90% range of the log runtime."""
    is_measured: Bools
    basis: Basis
    """Of the others."""


class Pair(NamedTuple):
    """The rows of the two GEMMs' configs."""

    up: int
    down: int


@dataclass(frozen=True)
class Batch:
    """Legal configs, priced at one batch size."""

    launches: Launches
    table: ConfigTable
    """As they would stand in a file."""
    up: Prices
    down: Prices

    @property
    def runtime_s(self) -> Floats:
        return self.up.runtime_s + self.down.runtime_s

    def order(self) -> Ints:
        """Ties go by the configs' fields, so the candidates' order does not matter."""
        rows: Ints = np.lexsort([*self.table.values[::-1], self.runtime_s])
        return rows

    def entry(self, pair: Pair, index: int | None = None) -> MoeConfig:
        parts = (self.up, pair.up), (self.down, pair.down)
        runtime = sum(each.runtime_s.item(row) for each, row in parts)
        low = sum(each.low_s.item(row) for each, row in parts)
        high = sum(each.high_s.item(row) for each, row in parts)
        bases = ("measured" if each.is_measured[row] else each.basis for each, row in parts)
        up, down = (engine_config(each.table[row]) for each, row in parts)
        basis: Any = max(bases, key=_BASES.index)
        return MoeConfig(up, runtime, (low, high), basis, None if down == up else down, index)


@dataclass(frozen=True)
class LayerModel:
    """One layer, in one engine, on one GPU."""

    layer: MoeLayer
    routing: Routing
    gpu: Gpu
    backend: MoeBackend
    calibration: Calibration
    timings_of: Callable[[Problem, Sequence[Config]], Sequence[Timing]]

    def rank(
        self, tokens: int, count: int, candidates: Iterable[Mapping[str, Any]] | None
    ) -> MoeRanking:
        rejected: dict[int, str] = {}
        if candidates is None:
            batch = self.search(tokens)
            entries = [batch.entry(Pair(row, row)) for row in batch.order()[:count].tolist()]
        else:
            configs, rejected = self.accept(tokens, candidates)
            batch, places = self.price(tokens, list(configs.values())), list(configs)
            entries = [batch.entry(Pair(row, row), places[row]) for row in batch.order().tolist()]
        default = self.price(tokens, [self.default(tokens)]).entry(Pair(0, 0))
        return MoeRanking(
            **self.heading({tokens: entries[0] if entries else default}),
            tokens=tokens,
            configs=tuple(entries),
            default=default,
            rejected=tuple(Rejection(*each) for each in sorted(rejected.items())),
        )

    def default(self, tokens: int) -> Config:
        return self.backend.default_config(self.layer, tokens, self.gpu)

    def accept(
        self, tokens: int, candidates: Iterable[Any]
    ) -> tuple[dict[int, Config], dict[int, str]]:
        """By their places: those that can run, and why the others cannot."""
        configs, reasons = {}, {}
        for place, candidate in enumerate(candidates):
            try:
                configs[place] = read_engine_config(candidate)
            except InputError as error:
                reasons[place] = str(error)
        for problem in self._launches(tokens):
            places, listed = list(configs), self.as_launched(problem, list(configs.values()))
            faults = self.backend.rejections(problem, self.gpu, listed)
            failures = self._evidence(problem, listed)[1].failures
            for row, config in enumerate(listed):
                if row in faults or config in failures:
                    reasons[places[row]] = faults.get(row) or f"has failed: {failures[config]}"
                    del configs[places[row]]
        return configs, reasons

    def as_launched(self, problem: Problem, configs: Sequence[Config]) -> list[Config]:
        """Fields that the kernels lack are kept, so that they can be refused."""
        launched = self.backend.as_launched(problem, ConfigTable.of(KERNELS, configs))
        return [
            replace(each, tile_k=depth, kernel=KERNELS[kernel] if kernel >= 0 else each.kernel)
            for each, kernel, depth in zip(
                configs, launched.values[0].tolist(), launched.tile_k.tolist(), strict=True
            )
        ]

    def search(self, tokens: int) -> Batch:
        """The backend's proposals, the default, and whatever has been timed."""
        backend, gpu, pair = self.backend, self.gpu, self._launches(tokens)
        default = self.default(tokens)
        known = [self._evidence(problem, self.as_launched(problem, [default])) for problem in pair]
        others = [default, *(config for _, measured in known for config in measured.configs)]
        tables = [backend.propose(pair.down, gpu), ConfigTable.of(KERNELS, others)]
        if backend.scale_block(pair.up) != backend.scale_block(pair.down):
            tables.append(backend.propose(pair.up, gpu))
        table = ConfigTable(KERNELS, _distinct(np.hstack([each.values for each in tables])))
        table = self.launchable(table, pair)
        for problem, (_, measured) in zip(pair, known, strict=True):
            if measured.failures:
                launched = backend.as_launched(problem, table)
                table = table.take(np.array([c not in measured.failures for c in launched], bool))
        if not len(table):
            raise InputError("layer", f"has no config left that runs at {tokens:,} tokens")
        return self._batch(tokens, table, known)

    def launchable(self, table: ConfigTable, pair: Launches) -> ConfigTable:
        # With a top-k of 1, the first GEMM looks like a second one, but uses TMA in another way.
        # Without a gate, the activation would run over TMA's padded rows, and lose its gain.
        if self.layer.top_k == 1 or not self.layer.gated:
            table = table.take(table.is_kernel("tiled"))
        for problem in pair:
            launched = self.backend.as_launched(problem, table)
            table = table.take(self.backend.is_legal(problem, self.gpu, launched))
        return table

    def price(self, tokens: int, configs: Sequence[Config]) -> Batch:
        pair = self._launches(tokens)
        known = [self._evidence(each, self.as_launched(each, configs)) for each in pair]
        return self._batch(tokens, ConfigTable.of(KERNELS, configs), known)

    def heading(
        self, leaders: Mapping[int, MoeConfig], notes: Iterable[str] = ()
    ) -> dict[str, Any]:
        """What every answer starts with, given its leading config at each batch size."""
        layer, gpu, backend = self.layer, self.gpu, self.backend
        return {
            "layer": layer,
            "gpu": gpu.name,
            "engine": backend.name,
            "revision": self.calibration.revision,
            "notes": (*self._grounds(leaders), *backend.notes(layer, gpu), *notes),
            "warning": backend.other_kernel(layer, gpu),
        }

    def _grounds(self, leaders: Mapping[int, MoeConfig]) -> Iterator[str]:
        kernel = f"{self.backend.title}'s kernel on {self.gpu.name}"
        untimed = f"Nothing like this was timed with {kernel}"
        sentences = {
            "measured": f"The times are stored or fresh timings of {kernel}",
            "calibrated": f"The times come from a fit to other timings of {kernel}",
            "transferred": f"{untimed}, so the times are carried over from the nearest that was",
            "analytic": f"{untimed}, or on its architecture, so the times are rough",
        }
        for basis, sentence in sentences.items():
            sizes = [str(tokens) for tokens, each in leaders.items() if each.basis == basis]
            if len(sizes) == len(leaders) > 0:
                yield f"{sentence}."
            elif sizes:
                yield f"At {', '.join(sizes)} tokens: {sentence[0].lower()}{sentence[1:]}."
        split = f"The width of {self.layer.intermediate} splits the scale blocks"
        if block := self.layer.cut_block:
            yield f"{split}, so {self.backend.title} cuts them into smaller ones of {block}."
        elif self.layer.scaling == "block" and self.layer.intermediate % SCALE_BLOCK:
            yield f"{split} so finely that {self.backend.title} will refuse the model."

    def _launches(self, tokens: int) -> Launches:
        pair = launches(self.layer, tokens, self.routing)
        try:
            for problem in pair:
                self.backend.check_problem(problem, self.gpu)
        except InputError as error:
            if error.field in ("problem", "batch"):
                reason = f"is too large for {self.gpu.name} at {tokens:,} tokens; use more GPUs"
                raise InputError("layer", reason) from None
            raise error.within("layer") from None
        return pair

    def _evidence(
        self, problem: Problem, configs: Sequence[Config]
    ) -> tuple[Predictor, Measurements]:
        timings = self.timings_of(problem, configs)
        return evidence(problem, self.gpu, self.backend, self.calibration, REFERENCE, timings)

    def _predictor(self, problem: Problem) -> Predictor:
        return evidence(problem, self.gpu, self.backend, self.calibration, REFERENCE, ())[0]

    def _batch(
        self, tokens: int, table: ConfigTable, known: Sequence[tuple[Predictor, Measurements]]
    ) -> Batch:
        others = other_launches(self.layer, tokens, self.routing)
        up, down = (
            self._prices(tokens, table, *each, [pair[gemm] for pair in others])
            for gemm, each in enumerate(known)
        )
        return Batch(Launches(*(each.problem for each, _ in known)), table, up, down)

    def _prices(
        self,
        tokens: int,
        table: ConfigTable,
        predictor: Predictor,
        measured: Measurements,
        others: Sequence[Problem],
    ) -> Prices:
        """`others` are the same GEMM under other routings."""

        def predict(some: ConfigTable, by: Predictor = predictor) -> Any:
            return by.predict(self.backend, candidates_of(self.backend, by.problem, self.gpu, some))

        table = self.backend.as_launched(predictor.problem, table)
        p, timed = predict(table), measured.configs
        # A config whose last wave is just full for the typical batch is slower for a busier one.
        elsewhere_s = (predict(table, self._predictor(each)).runtime_s for each in others)
        expected_s = np.mean([p.runtime_s, *elsewhere_s], axis=0)
        runtime = expected_s.copy()
        # Or else every estimate would beat every timing, on a GPU that is slower than expected.
        if len(timed) >= _WITNESSES:
            expected = predict(ConfigTable.of(KERNELS, list(timed))).runtime_s
            runtime *= np.median([each.runtime_s for each in timed.values()] / expected)
        by_routing = _DEVIATIONS_IN_A_SPREAD * touched_spread(self.layer, tokens, self.routing)
        spread = np.hypot(p.spread, _UNUSUAL_SPREAD * is_unusual(table))
        width = np.exp(np.hypot(spread, by_routing))
        low, high = runtime / width, runtime * width
        low = np.maximum(low, np.minimum(p.floor_s * math.exp(-by_routing), runtime))
        is_measured = np.zeros(len(table), dtype=np.bool_)
        for row, config in enumerate(table if timed else ()):
            if own := timed.get(config):
                runtime[row], (low[row], high[row]) = own.runtime_s, own.range_s
                is_measured[row] = True
        return Prices(table, runtime, low, high, expected_s, spread, is_measured, p.basis)


def _distinct(values: Ints) -> Ints:
    """As `np.unique` along the columns, which is ten times slower."""
    ordered = values[:, np.lexsort(values[::-1])]
    is_new = np.append(True, (ordered[:, 1:] != ordered[:, :-1]).any(axis=0))
    return np.ascontiguousarray(ordered[:, is_new])
