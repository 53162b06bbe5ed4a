"""Results on disk, until the server has them. Workers may share a spool: a replay is harmless."""

import contextlib
import hashlib
import json
import logging
import os
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

FORMAT = "gemmwise-result"
VERSION = 1
MOST_SET_ASIDE = 32
_LARGEST_BYTES = 32 * 2**20
_UNFINISHED = ".part"
# Before that, another worker may still be writing it.
_ABANDONED_S = 3600

log = logging.getLogger("gemmwise.worker")


class Result(NamedTuple):
    lease: str
    body: dict[str, Any]


def default_root() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or Path("~/.local/state").expanduser()
    return Path(state, "gemmwise", "spool")


class Spool:
    def __init__(self, root: Path, url: str) -> None:
        self.folder = root / _file_name(url.rstrip("/"))
        self._aside = self.folder / "set-aside"
        self._aside.mkdir(parents=True, exist_ok=True)
        # A folder that cannot be written should stop the worker now, not cost a result later.
        tempfile.TemporaryFile(dir=self.folder, suffix=_UNFINISHED).close()

    def put(self, result: Result) -> None:
        """Once this returns, the whole result outlasts a power cut."""
        content = json.dumps({"format": FORMAT, "version": VERSION, **result._asdict()})
        descriptor, name = tempfile.mkstemp(dir=self.folder, suffix=_UNFINISHED)
        try:
            with os.fdopen(descriptor, "w") as file:
                file.write(content)
                file.flush()
                os.fsync(descriptor)
            Path(name).replace(self._path(result))
        finally:
            Path(name).unlink(missing_ok=True)
        folder = os.open(self.folder, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def remove(self, result: Result) -> None:
        self._path(result).unlink(missing_ok=True)

    def set_aside(self, result: Result) -> None:
        self._move_aside(self._path(result))

    def recover(self) -> list[Result]:
        """What earlier workers left. Any other file is set aside."""
        results = []
        for path in sorted(self.folder.iterdir()):
            try:
                if not path.is_file() or _is_being_written(path):
                    continue
                results.append(self._read(path))
            except (FileNotFoundError, PermissionError):
                continue  # Another worker has sent it, or another user will.
            except (OSError, ValueError, RecursionError) as error:
                log.warning("setting aside %s: %s", path, error)
                self._move_aside(path)
        return results

    def _read(self, path: Path) -> Result:
        if path.stat().st_size > _LARGEST_BYTES:
            raise ValueError("it is too large to be a result")
        match json.loads(path.read_bytes()):
            case {
                "format": kind,
                "version": version,
                "lease": str(lease),
                "body": {"timings": list(), "skipped": list()} as body,
            } if (kind, version) == (FORMAT, VERSION) and path == self._path(Result(lease, body)):
                return Result(lease, dict(body))
        raise ValueError(f"it is not a result of format version {VERSION}")

    def _path(self, result: Result) -> Path:
        return self.folder / f"{_file_name(result.lease)}.json"

    def _move_aside(self, path: Path) -> None:
        with contextlib.suppress(OSError):
            path.replace(self._aside / path.name).touch()
            kept = sorted(self._aside.iterdir(), key=lambda each: each.stat().st_mtime_ns)
            for oldest in kept[:-MOST_SET_ASIDE]:
                oldest.unlink()


def _file_name(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _is_being_written(path: Path) -> bool:
    return path.suffix == _UNFINISHED and time.time() - path.stat().st_mtime < _ABANDONED_S
