"""Logs on standard error, as text or as one JSON object a line. Needs only the standard library."""

import json
import logging
from datetime import UTC, datetime

from gemmwise.types.checks import one_of

LOG_FORMATS = ("text", "json")
# Uvicorn adds a second, coloured copy of some messages.
_NOT_EXTRA = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


def configure_logging(log_format: str) -> None:
    """Log Gemmwise's notes and everyone's warnings. A record's `extra` becomes named fields."""
    is_json = one_of("--log-format", log_format, LOG_FORMATS) == "json"
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if is_json else _TextFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("gemmwise").setLevel(logging.INFO)
    logging.captureWarnings(True)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields: dict[str, object] = {
            "time": _time(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        extra = {name: value for name, value in _extra(record).items() if name not in fields}
        return json.dumps(fields | extra, default=str)


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        words = [_time(record), record.levelname, record.getMessage().rstrip()]
        for name, value in _extra(record).items():
            words.append(f"{name}={json.dumps(value, default=str)}")
        traceback = self.formatException(record.exc_info).split("\n") if record.exc_info else []
        # Only a record starts at the margin, so nobody's text can pass for one.
        return "\n  ".join(map(_escaped, [" ".join(words), *traceback]))


def _time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")


def _extra(record: logging.LogRecord) -> dict[str, object]:
    return {name: value for name, value in vars(record).items() if name not in _NOT_EXTRA}


def _escaped(line: str) -> str:
    if line.isprintable():
        return line
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
