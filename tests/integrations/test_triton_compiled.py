"""The pruner with Triton's real compiler for sm90."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parent / "users_triton" / "compile_for_h100.py"
FITS, OVERFLOWS, SHALLOW = [64, 64, 128, 7, 4], [64, 64, 128, 8, 4], [64, 64, 32, 2, 4]


@pytest.fixture(scope="module")
def child():
    # Importing Triton with this set makes its library uncompilable for the whole process.
    unset = ("TRITON_INTERPRET", "GEMMWISE_URL")
    environment = {name: text for name, text in os.environ.items() if name not in unset}
    done = subprocess.run([sys.executable, SCRIPT], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) | {"stderr": done.stderr}


def test_what_overflows_goes_without_being_compiled(child):
    assert child["plain"] == {"kept": [FITS], "compiled": 1}
    assert child["described"] == {"kept": [SHALLOW], "compiled": 1}


def test_the_compiler_agrees_on_where_the_overflow_begins(child):
    assert child["unpruned"] == [True, False]


def test_a_config_that_does_not_compile_goes_with_one_warning(child):
    assert child["stderr"].count("does not compile with BLOCK_SIZE_M: 64, BLOCK_SIZE_N: 48") == 1


def test_a_kernel_that_needs_more_than_ours_loses_what_it_cannot_launch(child):
    assert child["hungrier"]["kept"] == [SHALLOW]


def test_a_kernel_that_needs_less_than_ours_keeps_what_ours_could_not_launch(child):
    assert child["leaner"]["kept"] == [FITS, OVERFLOWS]
