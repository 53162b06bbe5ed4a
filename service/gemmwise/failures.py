"""Which failures say nothing about their config."""

import re

# A compiler refuses a config with errors of its own. These come from code that does not match.
_PYTHON_ERROR = re.compile(
    r"(compile|launch) error: (Type|Attribute|Name|Import|ModuleNotFound)Error: "
)


def is_toolchain_failure(reason: str) -> bool:
    return _PYTHON_ERROR.match(reason) is not None
