"""Every point at which the plug-in touches Inductor."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from torch._inductor import config
from torch._inductor.choices import InductorChoices
from torch._inductor.codegen.triton import TritonScheduling
from torch._inductor.fx_passes import pad_mm
from torch._inductor.runtime import compile_tasks
from torch._inductor.select_algorithm import get_algorithm_selector_cache
from torch._inductor.virtualized import V

from gemmwise.integrations.inductor import grouped, native, pinning
from gemmwise.integrations.inductor.policy import Policy, warn_of_failure
from gemmwise.integrations.inductor.problems import visible_gpus
from gemmwise.integrations.inductor.shortlist import Shortlist, report_times, shortlist_for
from gemmwise.integrations.notices import log
from gemmwise.types.errors import InputError

T = TypeVar("T")


def attach(policy: Policy, undo: contextlib.ExitStack) -> None:
    def replace(owner: Any, name: str, value: Any) -> None:
        undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    def register(hooks: list[Any], hook: Callable[..., Any]) -> None:
        hooks.append(hook)
        undo.callback(lambda: hooks.remove(hook) if hook in hooks else None)

    earlier = V.choices
    replace(config, "inductor_choices_class", Factory(policy, config.inductor_choices_class))
    # A thread keeps its first handler for good, whatever the config says later.
    undo.callback(V.set_choices_handler, earlier)
    V.set_choices_handler(_with_steering(earlier))
    redirected = _for_other_threads(InductorChoices.get_template_configs)
    replace(InductorChoices, "get_template_configs", redirected)
    was_tuning = config.max_autotune_gemm
    replace(config, "max_autotune_gemm", True)
    _assemble_as_the_workers_do()

    selector: Any = get_algorithm_selector_cache()
    register(selector.preprocessing_fns, functools.partial(_narrow, was_tuning))
    if policy.reporter:
        register(selector.feedback_saver_fns, _report)
    if policy.pins:
        replace(pad_mm, "_should_pad", _padding_without_timing(pad_mm._should_pad))
    replace(
        TritonScheduling,
        "create_kernel_choices",
        _with_native_matmul(TritonScheduling.create_kernel_choices),
    )


def _guarded(steer: Callable[[Policy], T | None]) -> T | None:
    """What `steer` decides, or None to leave it to Inductor. No failure of ours fails a compile."""
    # The graph cache's key reads this same setting, so the two always agree.
    policy = getattr(config.inductor_choices_class, "gemmwise_policy", None)
    try:
        return steer(policy) if policy else None
    except InputError as error:
        log.info("Gemmwise leaves a GEMM to Inductor (%s)", error)
    except Exception as error:  # No telling how a private interface may change.
        warn_of_failure(error)
    return None


def _assemble_as_the_workers_do() -> None:
    """Torch 2.11 gives its own ptxas to the compile workers alone.

    Triton's cache goes by the assembler, so this process would compile each choice again.
    """
    compile_tasks._set_triton_ptxas_path()
    if compiler := sys.modules.get("triton.backends.nvidia.compiler"):
        compiler.get_ptxas_version.cache_clear()


class Factory:
    """The value of `inductor_choices_class`. It builds on the user's own, if there was one."""

    def __init__(self, policy: Policy, earlier: Callable[[], Any] | None) -> None:
        self.gemmwise_policy = policy
        self._earlier = earlier or InductorChoices
        # Torch's repro scripts import a setting by this name, and so get the stock class.
        self.__name__ = InductorChoices.__name__

    def __call__(self) -> Any:
        return _with_steering(self._earlier())

    def __deepcopy__(self, _: object) -> "Factory":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """In torch 2.11, the graph cache's key holds the pickled factory."""
        return _unpickled, (self._earlier, _cache_key())


def _unpickled(earlier: Callable[[], Any], _key: str | None) -> Callable[[], Any]:
    current = config.inductor_choices_class
    return current if isinstance(current, Factory) else earlier


def _cache_key() -> str | None:
    return _guarded(lambda policy: policy.key(visible_gpus()))


class _Steering(InductorChoices):
    _shortlist: Shortlist | None = None

    def uuid(self) -> tuple[object, ...]:
        """In later releases, the key holds this."""
        return _cache_key(), getattr(super(), "uuid", tuple)()

    def get_template_configs(
        self, kernel_inputs: Any, templates: Any, op_name: str, kwarg_overrides: Any = None
    ) -> Any:
        stock = super().get_template_configs

        def steer(policy: Policy) -> Any:
            shortlist = shortlist_for(policy, kernel_inputs, templates, op_name, kwarg_overrides)
            if shortlist is None:
                return None
            outer, self._shortlist = self._shortlist, shortlist
            try:
                choices = stock(kernel_inputs, shortlist.templates, op_name, shortlist.overrides)
            finally:
                self._shortlist = outer
            return choices if shortlist.is_kept_in(choices) else None

        choices = _guarded(steer)
        if choices is None:
            return stock(kernel_inputs, templates, op_name, kwarg_overrides)
        return choices

    def get_ktc(
        self, kernel_inputs: Any, template: Any, op_name: str, kwarg_overrides: Any = None
    ) -> Any:
        choices = super().get_ktc(kernel_inputs, template, op_name, kwarg_overrides)
        return self._shortlist.instead_of(choices, template) if self._shortlist else choices


def _with_steering(handler: Any) -> Any:
    """A handler like this one, with our hooks in front of its own."""
    if isinstance(handler, _Steering):
        return handler
    combined: Any = object.__new__(type("GemmwiseChoices", (_Steering, type(handler)), {}))
    vars(combined).update(vars(handler))
    return combined


def _for_other_threads(stock: Callable[..., Any]) -> Callable[..., Any]:
    def get_template_configs(handler: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(handler, _Steering) or not _guarded(bool):
            return stock(handler, *arguments, **options)
        V.set_choices_handler(_with_steering(handler))
        return V.choices.get_template_configs(*arguments, **options)

    return get_template_configs


def _narrow(was_tuning: bool, choices: list[Any]) -> list[Any]:
    """Sees all of an operation's choices at once, before any is compiled."""

    def steer(policy: Policy) -> list[Any] | None:
        if grouped.is_grouped(choices):
            return grouped.narrowed(policy, choices)
        if any(choice.name.startswith("convolution") for choice in choices):
            # The switch that tunes GEMMs tunes these too, which nobody asked of us.
            return None if was_tuning or config.max_autotune else pinning.vendor_among(choices)
        kept = (policy.pins and pinning.narrowed(choices)) or choices
        if len(kept) == 1 or config.deterministic:
            pinning.limit_fusion(kept)
        return kept

    return _guarded(steer) or choices


def _report(timings: Any, *_: Any, **__: Any) -> None:
    _guarded(lambda policy: report_times(policy, timings))


def _padding_without_timing(stock: Callable[..., bool]) -> Callable[..., bool]:
    def should_pad(match: Any, mat1: Any, mat2: Any, *more: Any, **options: Any) -> bool:
        answer = _guarded(lambda policy: pinning.should_pad(policy, mat1, mat2))
        return stock(match, mat1, mat2, *more, **options) if answer is None else answer

    return should_pad


def _with_native_matmul(stock: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    def create_kernel_choices(scheduling: Any, features: Any, args: Any, kwargs: Any) -> list[Any]:
        def create(fixed: dict[str, Any]) -> Any:
            return stock(scheduling, features, args, kwargs | fixed)[0]

        kernels = _guarded(lambda policy: native.kernels(policy, features, args, create))
        return kernels or stock(scheduling, features, args, kwargs)

    return create_kernel_choices
