"""Telling the user that something fell short, without stopping their program."""

import logging

# Not `warnings`: under `-W error` a warning would fail the compile that it means to let through.
log = logging.getLogger("gemmwise")
_given: set[object] = set()


def warn_once(key: object, message: str, level: int = logging.WARNING) -> None:
    if key not in _given:
        _given.add(key)
        log.log(level, "Gemmwise: %s", message)
