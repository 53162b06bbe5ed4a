"""Every public way in still answers as recorded. `record.py` says how to accept a change."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("part", ["python", "http", "cli", "openapi"])
def test_answers_are_as_recorded(part):
    # A process of its own, since the cases change the environment and the working directory.
    command = [sys.executable, Path(__file__).with_name("record.py"), "--check", part]
    replay = subprocess.run(command, capture_output=True, text=True, timeout=1200)
    if replay.returncode:
        pytest.fail(replay.stdout + replay.stderr, pytrace=False)
