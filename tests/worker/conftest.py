"""`rigged/` holds the entry points through which these tests, and only they, inject faults."""

import contextlib
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest

RIGGED = Path(__file__).parent / "rigged"


@pytest.fixture
def until():
    def wait(condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not (found := condition()):
            assert time.monotonic() < deadline, "the condition never came true"
            time.sleep(0.02)
        return found

    return wait


@pytest.fixture
def descendants():
    """The live processes that have its `environment`, however far down or orphaned."""
    mark = uuid.uuid4().hex

    def marked():
        found = []
        for path in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if mark.encode() in path.read_bytes():
                    found.append(int(path.parent.name))
        return found

    marked.environment = {"DESCENDANT_OF": mark}
    return marked


@pytest.fixture
def start_worker(tmp_path, descendants):
    """Start `gemmwise worker` as a process, with a child from `rigged/`."""
    with contextlib.ExitStack() as running:

        def start(child, url, *options, log=None, **environment):
            command = [sys.executable, RIGGED / "start_worker.py", child, "worker", "--url", url]
            process = subprocess.Popen(
                [*command, "--spool", tmp_path / "spool", *options],
                env=os.environ | descendants.environment | environment,
                cwd=tmp_path,
                stderr=log and running.enter_context(log.open("w")),
            )
            running.enter_context(process)
            running.callback(process.kill)
            return process

        yield start


@pytest.fixture
def toy_pool(monkeypatch):
    monkeypatch.syspath_prepend(RIGGED)
    from toy_compiler import ToyPool

    return ToyPool
