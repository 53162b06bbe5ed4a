"""The public functions: checking the arguments, and the hook that Triton calls."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gemmwise.formats import triton_knobs
from gemmwise.hardware.gpus import Gpu
from gemmwise.integrations.ranker import DEFAULT_TIMEOUT_S, Ranker
from gemmwise.integrations.reporting import Reporter
from gemmwise.integrations.triton import arguments
from gemmwise.integrations.triton.pruning import PRUNERS, ProblemSource, Pruner
from gemmwise.types import checks
from gemmwise.types.backends import RESERVED_NAMES
from gemmwise.types.errors import InputError
from gemmwise.types.problem import Problem
from gemmwise.types.timing import CACHE_STATES, METHODS

_WRITTEN_IN_TRITON = ("triton", "inductor")


def pruner(
    top_k: int | None = 3,
    *,
    names: Mapping[str, str] | None = None,
    problem: ProblemSource | Callable[[dict[str, Any]], ProblemSource] | None = None,
    kernel: str | None = None,
    early_config_prune: Callable[..., Sequence[Any]] | None = None,
    gpu: Gpu | str | int | None = None,
    backend: str = "triton",
    url: str | None = None,
    token: str | None = None,
    timeout_s: float = DEFAULT_TIMEOUT_S,
    revision: str | None = None,
    report: bool = False,
    timer: tuple[str, str] | None = None,
) -> dict[str, Any]:
    """A value for `prune_configs_by`. It does no I/O until the kernel is launched.

    Bad arguments raise `InputError`. Whatever goes wrong later is logged, and the launch goes on.

    Args:
        top_k: How many configs Triton times. None keeps all that can launch.
        names: The kernel's own spellings of tile_m, tile_n, tile_k, swizzle, split_k and
            swap_operands; of the sizes m, n, k and batch; and of the tensors a, b and d.
        problem: Fields of a `Problem` that replace what the arguments say, or a function from
            the launch's arguments to those.
        kernel: `tiled`, `tma` or `persistent`, in place of what its source shows.
        early_config_prune: A pruner of your own, which runs first.
        gpu: The GPU to rank for, instead of the current device.
        backend: A built-in backend, or a server's custom one for this kernel.
        url: A server, by default `GEMMWISE_URL`. Without one, the shipped model answers.
        token: The server's token, by default `GEMMWISE_TOKEN`.
        timeout_s: How long to wait for the server before the shipped model takes over.
        revision: The calibration to ask, instead of the one that is served at first.
        report: Whether to send Triton's timings to the custom `backend`.
        timer: The method and cache state of a `do_bench` of your own.
    """
    if not (isinstance(backend, str) and (backend := backend.strip().lower())):
        raise InputError("backend", "give a backend's name")
    if checks.flag("report", report) and backend in RESERVED_NAMES:
        raise InputError(
            "backend",
            f"{backend} learns only from its own kernels; to report yours, name a custom "
            "backend, as in backend='my_kernel'",
        )
    if early_config_prune is not None and not callable(early_config_prune):
        raise InputError("early_config_prune", "give a function of configs and named_args")
    if not (problem is None or callable(problem) or isinstance(problem, Problem | Mapping)):
        raise InputError("problem", "give a Problem, a dict of its fields, or a function")
    base, scale = backend if backend in _WRITTEN_IN_TRITON else "triton", _scale(timer)
    ours = Pruner(
        top_k=None if top_k is None else checks.whole_number("top_k", top_k),
        names=triton_knobs.checked_names(names, (*triton_knobs.FIELDS, *arguments.FIELDS)),
        problem={} if problem is None else problem,
        kernel=None if kernel is None else checks.one_of("kernel", kernel, triton_knobs.KERNELS),
        gpu=gpu,
        backend=backend,
        base=base,
        source=Ranker(
            backend,
            url=url,
            token=token,
            timeout_s=timeout_s,
            method=scale[0] if scale else "events",
            cache=scale[1] if scale else "cold",
            revision=revision,
            fallback_backend=base,
        ),
        reporter=Reporter(url, token, timeout_s) if report else None,
        scale=scale,
    )
    PRUNERS[key := hex(id(ours))] = ours

    def prune(configs: Sequence[Any], named_args: Mapping[str, Any], /, **kwargs: Any) -> list[Any]:
        if early_config_prune:
            configs = list(early_config_prune(configs, named_args, **kwargs))
        if not configs:
            return []  # The user's own verdict, which Triton reports.
        if _is_traced():
            from gemmwise.integrations.triton import tracing

            return tracing.prune(ours, key, configs, {**named_args, **kwargs})
        return ours.prune(configs, named_args, kwargs)

    return {"early_config_prune": prune}


def flush() -> bool:
    """Wait up to each pruner's `timeout_s` for its reports, and say whether all have arrived."""
    arrived = [each.reporter.flush() for each in list(PRUNERS.values()) if each.reporter]
    return all(arrived)


def _is_traced() -> bool:
    try:
        import torch
    except ImportError:
        return False
    return torch.compiler.is_dynamo_compiling()


def _scale(timer: object) -> tuple[str, str] | None:
    if timer is None:
        return None
    if not (isinstance(timer, tuple | list) and len(timer) == 2):
        raise InputError("timer", f"got {checks.shown(timer)}; give a pair like ('graph', 'warm')")
    method, cache = timer
    return checks.one_of("timer", method, METHODS), checks.one_of("timer", cache, CACHE_STATES)
