"""Which failures say nothing about their config."""

import re

# A compiler refuses a config with errors of its own. These come from code that does not match.
_MISMATCH = r"(Type|Attribute|Name|Import|ModuleNotFound)Error"
_CAUSES = (
    rf"{_MISMATCH}: ",
    # Triton wraps those that a kernel's own source raises.
    rf"CompilationError: .*\n{_MISMATCH}\(",
    # Triton builds its launchers with the C compiler.
    r"CalledProcessError: |RuntimeError: Failed to find C compiler",
    r".*(No space left on device|Disk quota exceeded)",
)
_TOOLCHAIN_FAILURE = re.compile(rf"(compile error|launch error|crash): ({'|'.join(_CAUSES)})", re.S)


def is_toolchain_failure(reason: str) -> bool:
    return _TOOLCHAIN_FAILURE.match(reason) is not None
