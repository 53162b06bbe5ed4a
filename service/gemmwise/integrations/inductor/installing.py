"""Putting the hooks into the installed torch, if it is one that has them."""

import contextlib

from gemmwise.backends.inductor.releases import NEWEST_TESTED_TORCH, OLDEST_TORCH, release_of
from gemmwise.integrations.inductor.policy import Policy, warn_of_failure
from gemmwise.integrations.notices import warn_once

_undo = contextlib.ExitStack()


def install(policy: Policy) -> None:
    uninstall()
    try:
        import torch

        release = release_of(torch.__version__)
        if release < OLDEST_TORCH:
            needed = ".".join(map(str, OLDEST_TORCH))
            warn_once("torch", f"torch {torch.__version__} is left alone; {needed} is the oldest.")
            return
        if release > NEWEST_TESTED_TORCH:
            warn_once(
                "torch",
                f"torch {torch.__version__} is newer than any that this release was tested with. "
                "Wherever its hooks differ, Inductor will tune as usual.",
            )
        from gemmwise.integrations.inductor import hooks

        hooks.attach(policy, _undo)
    except Exception as error:  # No telling how a private interface may change.
        uninstall()
        warn_of_failure(error)


def uninstall() -> None:
    _undo.close()
