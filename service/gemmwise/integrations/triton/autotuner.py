"""The calling `Autotuner` and its device. All that relies on Triton's internals is here."""

import functools
import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
import triton
from triton.errors import TritonError
from triton.runtime.autotuner import Autotuner, Heuristics

from gemmwise.hardware.detection import INTERPRETER_DEVICE, detected_gpu, interpreter_gpu
from gemmwise.hardware.gpus import Gpu
from gemmwise.integrations.notices import log, warn_once
from gemmwise.types.errors import InputError

_MAX_CALLERS = 8
# Dynamo takes several frames for each one that it traces.
_MAX_TRACING_CALLERS = 200


class Tuning:
    """One launch that is about to be tuned."""

    def __init__(self, tuner: Any, options: Mapping[str, Any]) -> None:
        self._tuner, self._positional, self._options = tuner, tuner.nargs, options
        self.function: Callable[..., Any] = tuner.base_fn
        self.name = self.function.__name__
        # `kernel.warmup` prunes too, perhaps without real tensors, and passes no such keyword.
        self.is_launch = "warmup" in options

    @classmethod
    def under_way(cls, positional: object, options: Mapping[str, Any]) -> "Tuning | None":
        """Triton does not tell a pruner whose kernel it prunes, but its caller is on the stack."""
        for tuner in _among_callers("self", _MAX_CALLERS):
            if isinstance(tuner, Autotuner) and getattr(tuner, "nargs", None) is positional:
                return cls(tuner, options)
        return None

    def implied(self, config: Any) -> dict[str, Any]:
        """The arguments that the launch leaves to defaults and to `triton.heuristics`."""
        given = {**self._positional, **self._options, **config.all_kwargs()}
        implied = {k: v for k, v in defaults_of(self.function).items() if k not in given}
        inner = self._tuner.fn
        while isinstance(inner, Heuristics):
            for name, heuristic in inner.values.items():
                implied[name] = heuristic(given | implied)
            inner = inner.fn
        return implied

    def shared_bytes(self, config: Any) -> int | None:
        """Compile and load the kernel without launching it. None if it cannot launch."""
        options = {**self._options, **config.all_kwargs()}
        if config.pre_hook:
            # It is here that kernels set their descriptors' block shapes.
            config.pre_hook({**self._positional, **options})
        try:
            compiled = self._tuner.fn.run(*self._positional.values(), **options | {"warmup": True})
            compiled = compiled.result() if hasattr(compiled, "result") else compiled
            compiled[1, 1, 1]  # Making a launcher checks the device's limits.
        # Triton asserts some of its rules, and a failed pass of its compiler is a RuntimeError.
        except (TritonError, AssertionError, RuntimeError) as error:
            log.debug("%s cannot launch with %s: %s", self.name, config, error)
            if not isinstance(error, triton.OutOfResources):
                cause = str(error).strip().rpartition("\n")[2]
                warn_once(
                    (self._tuner, "compile"),
                    f"{self.name} does not compile with {config} ({cause}). "
                    "Such configs are left out.",
                )
            return None
        return int(compiled.metadata.shared)

    def scale(self) -> tuple[str, str] | None:
        """The method and cache state of the tuner's timer, unless that is the user's own."""
        # Before Triton 3.4, only the timer in force is kept.
        timer = vars(self._tuner).get("_do_bench", vars(self._tuner).get("do_bench"))
        while isinstance(timer, functools.partial):
            timer = timer.func
        if timer is triton.testing.do_bench_cudagraph or self._tuner.use_cuda_graph:
            return "graph", "warm"
        # For the deprecated `warmup` and `rep`, the tuner wraps `do_bench` itself.
        is_wrapped = getattr(timer, "__module__", None) == Autotuner.__module__
        if timer in (None, triton.testing.do_bench) or is_wrapped:
            return "events", "cold"
        return None

    def watch(self, configs: Sequence[Any], tell: Callable[[dict[int, float]], None]) -> None:
        """Pass on the median milliseconds by index, if this launch times these configs.

        `configs_timings` would not do: it holds one key, and is filled from the disk cache too.
        """
        tuner, times = self._tuner, {}
        indices = {id(config): index for index, config in enumerate(configs)}
        # A `perf_model` prunes further, so it is unknown which config is the last.
        expected = 1 if tuner.perf_model else len(set(map(id, configs)))

        def bench(*args: Any, config: Any, **meta: Any) -> Any:
            result = type(tuner)._bench(tuner, *args, config=config, **meta)
            if id(config) in indices:
                times[indices[id(config)]] = result[0] if isinstance(result, Sequence) else result
                if len(times) == expected:
                    tell(dict(times))
                    times.clear()
            return result

        tuner._bench = bench

    def stop_watching(self) -> None:
        vars(self._tuner).pop("_bench", None)


def traced_function() -> Callable[..., Any] | None:
    """The kernel whose configs torch.compile is pruning."""
    for variable in _among_callers("variable", _MAX_TRACING_CALLERS):
        if isinstance(tuner := getattr(variable, "__dict__", {}).get("kernel"), Autotuner):
            function: Callable[..., Any] = tuner.base_fn
            return function
    return None


def defaults_of(function: Callable[..., Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}


def _among_callers(local: str, depth: int) -> Iterator[Any]:
    frame = inspect.currentframe()
    for _ in range(depth):
        if not (frame := frame and frame.f_back):
            break
        if local in frame.f_code.co_varnames + frame.f_code.co_cellvars:
            yield frame.f_locals.get(local)


def is_interpreted() -> bool:
    if knobs := getattr(triton, "knobs", None):
        return bool(knobs.runtime.interpret)
    return os.environ.get("TRITON_INTERPRET") == "1"  # Before Triton 3.4.


def current_gpu() -> tuple[Gpu, str]:
    """With the name that its driver gives it."""
    if is_interpreted():
        return interpreter_gpu(), INTERPRETER_DEVICE
    # ROCm answers to `torch.cuda` too, with architectures that look like NVIDIA's.
    if torch.version.hip or not torch.cuda.is_available():
        raise InputError("gpu", "torch sees no NVIDIA GPU")
    device = torch.cuda.get_device_properties(torch.cuda.current_device())
    return detected_gpu(device), device.name
