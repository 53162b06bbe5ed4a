"""One compile, with stopwatches around Inductor's own steps. It changes torch for the process."""

import contextlib
import functools
import importlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch
import triton
from torch._inductor.runtime.benchmarking import benchmarker
from torch._inductor.select_algorithm import (
    AlgorithmSelectorCache,
    ExternKernelCaller,
    add_preprocessing_fn,
    get_algorithm_selector_cache,
)
from torch._inductor.virtualized import V

from gemmwise.hardware.detection import toolchain_of
from gemmwise.types.problem import Problem
from gemmwise_kernels.triton.device_info import cuda_device
from tests.benchmarks.inductor import programs
from tests.benchmarks.inductor.results import Choice, Compile


class Contestant:
    """Making one starts CUDA and cuBLAS."""

    def __init__(self, gemm: tuple[Problem, str] | None, arm: str) -> None:
        self._arm, device = arm, cuda_device()
        torch.manual_seed(0)
        self._program = programs.gemm(*gemm, device) if gemm else programs.block(device)
        # Every compile imports this, but with the plug-in that would happen on the clock.
        importlib.import_module("torch._inductor.compile_fx")
        importlib.import_module("torch._inductor.fx_passes.pad_mm")
        torch.cuda.synchronize()
        self._seconds: dict[str, float] = defaultdict(float)
        self._running: set[str] = set()
        self._offered: list[Any] = []
        self._timed: dict[str, tuple[Choice, Callable[[], float]]] = {}

    def environment(self) -> dict[str, str]:
        return toolchain_of(torch.cuda.get_device_name(), torch, triton)

    def compile(self, top_k: int) -> Compile:
        self._watch(AlgorithmSelectorCache, "__call__", "tuning")
        self._watch(AlgorithmSelectorCache, "do_autotuning", "tuning")
        self._watch(AlgorithmSelectorCache, "autotune", "timing")
        self._watch(importlib.import_module("triton.runtime.driver"), "_create_driver", "starting")
        self._record_benchmarks()
        with self._clock("whole"):
            # This hashes Triton's library, as any compile does once. It is no arm's autotuning.
            get_algorithm_selector_cache()
            if self._arm != "stock":
                with self._clock("tuning"):
                    plug_in = importlib.import_module("gemmwise.inductor")
                    plug_in.enable(top_k, mode=self._arm, url="")
                # The model is first loaded for the cache's key.
                factory: Any = torch._inductor.config.inductor_choices_class
                self._watch(factory.gemmwise_policy, "key", "tuning")
            self._watch(V.choices, "get_template_configs", "tuning")
            add_preprocessing_fn(self._note_offered)
            self._compiled = torch.compile(
                self._program.function, mode="max-autotune-no-cudagraphs", dynamic=False
            )
            self._output = self._compiled(*self._program.inputs)
            torch.cuda.synchronize()
        return Compile(
            whole_s=self._seconds["whole"],
            compiling_s=self._seconds["tuning"] - self._seconds["timing"],
            timing_s=self._seconds["timing"],
            offered=[_label(choice) for choice in self._offered],
            timed=[choice for choice, _ in self._timed.values()],
            error=relative_error(self._output, self._program.expected),
            starting_s=self._seconds["starting"],
        )

    def time_choice(self, label: str) -> float:
        return self._timed[label][1]()

    def time_whole(self) -> float:
        run = functools.partial(self._compiled, *self._program.inputs)
        return float(benchmarker.benchmark_gpu(run)) / 1000

    def output(self) -> Any:
        return self._output.float().cpu().numpy()

    def _note_offered(self, choices: list[Any]) -> list[Any]:
        self._offered = self._offered or choices
        return choices

    def _record_benchmarks(self) -> None:
        benchmark = AlgorithmSelectorCache.benchmark_choice

        def record(choice: Any, arguments: Any) -> float:
            graph, milliseconds = V.graph, benchmark(choice, arguments)

            def again() -> float:
                with V.set_graph_handler(graph):
                    return benchmark(choice, arguments) / 1000

            noted = Choice(_label(choice), _is_vendor(choice), milliseconds / 1000)
            self._timed[noted.label] = noted, again
            return milliseconds

        AlgorithmSelectorCache.benchmark_choice = staticmethod(record)  # type: ignore[assignment]

    def _watch(self, owner: Any, name: str, clock: str) -> None:
        step = getattr(owner, name)

        @functools.wraps(step)
        def watched(*arguments: Any, **options: Any) -> Any:
            with self._clock(clock):
                return step(*arguments, **options)

        setattr(owner, name, watched)

    @contextlib.contextmanager
    def _clock(self, name: str) -> Iterator[None]:
        is_untuned_start = name == "starting" and "tuning" not in self._running
        if name in self._running or is_untuned_start:
            yield
            return
        self._running.add(name)
        start = time.perf_counter()
        try:
            yield
        finally:
            self._seconds[name] += time.perf_counter() - start
            self._running.remove(name)


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    return float((actual.float() - expected.float()).norm() / expected.float().norm())


def _is_vendor(choice: Any) -> bool:
    return isinstance(choice, ExternKernelCaller)


def _label(choice: Any) -> str:
    """The same in every process, unlike a choice's name."""
    if _is_vendor(choice):
        return str(choice.name)
    options = choice.annotations["ktc"].params.to_kwargs()
    if "k_split" in options:
        return f"decompose_k {options['k_split']}"
    tile = "x".join(str(options[f"BLOCK_{axis}"]) for axis in "MNK")
    kernel = "persistent" if "tma" in choice.name else "tiled"
    return f"{kernel} {tile} s{options['num_stages']} w{options['num_warps']}"
