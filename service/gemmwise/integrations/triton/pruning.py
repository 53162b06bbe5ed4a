"""From a launch and the user's configs to the few that are worth timing."""

import dataclasses
import functools
import logging
import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from gemmwise.hardware.gpus import Gpu, find_gpu
from gemmwise.integrations.notices import log, warn_once
from gemmwise.integrations.ranker import Ranker
from gemmwise.integrations.reporting import Reporter, toolchain
from gemmwise.integrations.triton.arguments import described
from gemmwise.integrations.triton.launch import Launch, MissingNamesError, fields_of, read
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.problem import Problem
from gemmwise.types.timing import Conditions, Timing, TimingBatch

if TYPE_CHECKING:
    from gemmwise.integrations.triton.autotuner import Tuning

ProblemSource = Problem | Mapping[str, Any]


class Choice(NamedTuple):
    problem: Problem
    kept: dict[int, Config]
    """By their places in the user's list, best first."""


# Triton is imported only where it is calling, and NumPy only once there is something to rank.
@dataclasses.dataclass(frozen=True, eq=False)
class Pruner:
    """The checked settings of `gemmwise.triton.pruner`."""

    top_k: int | None
    names: Mapping[str, str]
    problem: ProblemSource | Callable[[dict[str, Any]], ProblemSource]
    kernel: str | None
    gpu: Gpu | str | int | None
    backend: str
    base: str
    source: Ranker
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
        """No failure of ours may fail the launch."""
        name = "a Triton kernel"
        try:
            from gemmwise.integrations.triton.autotuner import Tuning

            if tuning := Tuning.under_way(positional, options):
                tuning.stop_watching()
                name = tuning.name
            return self._prune(configs, {**positional, **options}, tuning)
        except Exception as error:  # No telling what a kernel, or another Triton, may bring.
            self.give_up(name, error)
            return list(configs)

    def _prune(
        self, configs: Sequence[Any], arguments: dict[str, Any], tuning: "Tuning | None"
    ) -> list[Any]:
        from gemmwise.integrations.triton.autotuner import is_interpreted

        launch = Launch(
            tuning.function if tuning else None,
            [fields_of(config) for config in configs],
            [described(tuning.implied(config)) if tuning else {} for config in configs],
            described(arguments),
            self.given(arguments),
        )
        probe = None
        if tuning and tuning.is_launch and not is_interpreted():
            probe = functools.partial(_probe, tuning.shared_bytes, configs)
        choice = self.choose(launch, probe)
        kept = [configs[index] for index in choice.kept]
        if not self.reporter:
            return kept
        if not tuning:
            warn_once((self, "report"), "no autotuner called the pruner, so nothing is reported.")
        elif scale := self.scale or tuning.scale():
            tuning.watch(kept, functools.partial(self._report, self.reporter, choice, scale))
        else:
            warn_once(
                (self, "timer"),
                f"{tuning.name} has a do_bench of its own, so nothing is reported; say how it "
                "measures, as in timer=('events', 'cold').",
            )
        return kept

    def choose(
        self, launch: Launch, probe: Callable[[int], int | None] | None, *, is_final: bool = False
    ) -> Choice:
        """`is_final` says that without a `probe`, nothing will check what is kept."""
        from gemmwise.integrations.triton.selection import (
            fastest_first,
            launchable,
            pipeline_bytes,
            with_spare,
        )

        problem, configs, accumulators, is_plain = read(launch, self.names, self.kernel)
        gpu = self._gpu()
        groups = fastest_first(self.source, self.backend, self.base, problem, gpu, configs)
        needs, limit = pipeline_bytes(problem, gpu, configs), gpu.smem_per_block_kib * 1024
        kept = launchable(groups, needs, limit, self.top_k, probe)
        if is_final and not is_plain:
            kept = with_spare(kept, groups, needs, limit)
        log.info(
            "Gemmwise takes %s for a %s kernel%s, computing %s on %s, and keeps %d of %d: %s",
            launch.name,
            " or ".join(dict.fromkeys(config.kernel for config in configs)),
            f" with {accumulators} accumulators side by side" if accumulators > 1 else "",
            *(problem, gpu.name, len(kept), len(configs)),
            "; ".join(str(configs[index]) for index in kept),
        )
        return Choice(problem, {index: configs[index] for index in kept})

    def _gpu(self) -> Gpu:
        from gemmwise.integrations.triton.autotuner import current_gpu

        return current_gpu()[0] if self.gpu is None else find_gpu(self.gpu)

    def give_up(self, name: str, error: Exception) -> None:
        log.debug("The pruner failed", exc_info=error)
        field = error.field if isinstance(error, InputError) else None
        warn_once(
            (self, name, field),
            f"{error if field else f'cannot prune ({error!r})'}. "
            f"Triton times every config of {name}.",
            logging.ERROR if isinstance(error, MissingNamesError) else logging.WARNING,
        )

    def _report(
        self, reporter: Reporter, choice: Choice, scale: tuple[str, str], times: Mapping[int, float]
    ) -> None:
        from gemmwise.integrations.triton.autotuner import current_gpu

        try:
            # Timings belong to the device that took them, whichever `gpu` was asked about.
            gpu, device_name = current_gpu()
            configs = list(choice.kept.values())
            timings = tuple(
                Timing(choice.problem, configs[index], float(ms) / 1000)
                for index, ms in times.items()
                if 0 < ms < math.inf
            )
            environment = toolchain(device_name)
            conditions = Conditions(gpu.name, self.backend, *scale, environment=environment)
            reporter.send(TimingBatch(conditions, timings), gpu, base=self.base)
        except Exception as error:  # This runs within the launch.
            warn_once((self, "report"), f"{error}. Timings are not reported.")


# Only constants can leave torch.compile's trace, so there a pruner travels as its key.
PRUNERS: weakref.WeakValueDictionary[str, Pruner] = weakref.WeakValueDictionary()


def _probe(measure: Callable[[Any], int | None], configs: Sequence[Any], index: int) -> int | None:
    return measure(configs[index])
