"""From a launch and the user's configs to the few that are worth timing."""

import functools
import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gemmwise.config import Config
from gemmwise.errors import InputError
from gemmwise.gpus import Gpu, find_gpu
from gemmwise.integrations.notices import warn_once
from gemmwise.integrations.reporting import Reporter, toolchain
from gemmwise.integrations.source import Source
from gemmwise.integrations.triton.arguments import FIELDS, Arguments, UnpricedError, described
from gemmwise.integrations.triton.knobs import config_of
from gemmwise.problem import Problem
from gemmwise.timing import Conditions, Timing, TimingBatch

ProblemSource = Problem | Mapping[str, Any]


class Choice(NamedTuple):
    problem: Problem
    kept: dict[int, Config]
    """By their places in the user's list, fastest first."""


# Triton is imported only where it is calling, and NumPy only once there is something to rank.
@dataclass(frozen=True, eq=False)
class Pruner:
    """The checked settings of `gemmwise.triton.pruner`."""

    top_k: int | None
    names: Mapping[str, str]
    problem: ProblemSource | Callable[[dict[str, Any]], ProblemSource]
    kernel: str | None
    gpu: Gpu | str | int | None
    backend: str
    base: str
    source: Source
    reporter: Reporter | None
    scale: tuple[str, str] | None

    def given(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """What the user says of this launch's problem."""
        given = self.problem(arguments) if callable(self.problem) else self.problem
        if isinstance(given, Problem):
            return {"bias": False} | given.to_dict()
        if not isinstance(given, Mapping):
            raise InputError("problem", "must be or return a Problem, or a dict of its fields")
        return dict(given)

    def prune(
        self, configs: Sequence[Any], positional: Mapping[str, Any], options: Mapping[str, Any]
    ) -> list[Any]:
        from gemmwise.integrations.triton.autotuner import Tuning
        from gemmwise.integrations.triton.device import is_interpreted

        arguments = {**positional, **options}
        fields = [config.all_kwargs() for config in configs]
        implied: list[dict[str, Any]] = [{}] * len(configs)
        probe = None
        if tuning := Tuning.under_way(positional, options):
            tuning.stop_watching()
            implied = [described(tuning.implied(config)) for config in configs]
            if tuning.is_launch and not is_interpreted():
                probe = functools.partial(_probe, tuning.shared_bytes, configs)
        name = tuning.name if tuning else "a Triton kernel"
        plain, given = described(arguments), self.given(arguments)
        if not (choice := self.choose(name, fields, implied, plain, given, probe)):
            return list(configs)
        kept = [configs[index] for index in choice.kept]
        if self.reporter and not tuning:
            warn_once((self, "report"), "no autotuner called the pruner, so nothing is reported.")
        elif self.reporter and tuning:
            if not (scale := self.scale or tuning.scale()):
                raise InputError(
                    "timer",
                    f"{name} has a do_bench of its own; to report its timings, say how it "
                    "measures, as in timer=('events', 'cold')",
                )
            tuning.watch(kept, functools.partial(self._report, self.reporter, choice, scale))
        return kept

    def choose(
        self,
        name: str,
        fields: Sequence[Mapping[str, Any]],
        implied: Sequence[Mapping[str, Any]],
        plain: Mapping[str, Any],
        given: Mapping[str, Any],
        probe: Callable[[int], int | None] | None,
    ) -> Choice | None:
        """None, after a warning, if the model has nothing to say."""
        from gemmwise.integrations.triton.fitting import launchable, pipeline_bytes
        from gemmwise.integrations.triton.ordering import fastest_first

        arguments = Arguments({**implied[0], **plain}, self.names)
        kernel = self.kernel or arguments.kernel()
        knob_names = {field: knob for field, knob in self.names.items() if field not in FIELDS}
        configs = [
            config_of(tuned, {**plain, **more}, knob_names, kernel)
            for tuned, more in zip(fields, implied, strict=True)
        ]
        try:
            problem = arguments.problem(given)
        except UnpricedError as error:
            self._give_up(name, error)
            return None
        try:
            gpu = self._gpu()
            order = fastest_first(self.source, self.backend, self.base, problem, gpu, configs)
        except InputError as error:
            self._give_up(name, error)
            return None
        needs, limit = pipeline_bytes(problem, gpu, configs), gpu.smem_per_block_kib * 1024
        kept = launchable(order, needs, limit, self.top_k, probe)
        return Choice(problem, {index: configs[index] for index in kept})

    def _gpu(self) -> Gpu:
        from gemmwise.integrations.triton.device import current_gpu

        return current_gpu()[0] if self.gpu is None else find_gpu(self.gpu)

    def _give_up(self, name: str, error: InputError) -> None:
        warn_once((self, error.field), f"{error}. Triton times every config of {name}.")

    def _report(
        self, reporter: Reporter, choice: Choice, scale: tuple[str, str], times: Mapping[int, float]
    ) -> None:
        from gemmwise.integrations.triton.device import current_gpu

        try:
            # Timings belong to the device that took them, whichever `gpu` was asked about.
            gpu, device_name = current_gpu()
            configs = list(choice.kept.values())
            timings = tuple(
                Timing(choice.problem, configs[index], float(ms) / 1000)
                for index, ms in times.items()
                if 0 < ms < math.inf
            )
        except InputError as error:
            warn_once((self, "report"), f"{error}. Timings are not reported.")
            return
        conditions = Conditions(gpu.name, self.backend, *scale, environment=toolchain(device_name))
        reporter.send(TimingBatch(conditions, timings), gpu, base=self.base)


# Only constants can leave torch.compile's trace, so there a pruner travels as its key.
PRUNERS: weakref.WeakValueDictionary[str, Pruner] = weakref.WeakValueDictionary()


def _probe(measure: Callable[[Any], int | None], configs: Sequence[Any], index: int) -> int | None:
    return measure(configs[index])
