"""Runs the checks beside this file, which change torch for good, in a process of their own."""

import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path

import gemmwise

ROOT = Path(__file__).parents[2]
# Collecting torch's garbage, and tearing it down, would take a third of the time.
PYTEST = """
import gc, os, sys, pytest
gc.disable()
status = pytest.console_main()
sys.stdout.flush()
os._exit(status)
"""
TABLED = gemmwise.Problem(1024, 768, 512)


def teach_slower_kernels(client):
    """After this, the server's revision is its own, and so are its picks for one problem."""
    entries = gemmwise.discovery_set("h100", backend="inductor", count=160)
    pairs = [(entry.problem, entry.config) for entry in entries]
    pairs += [(TABLED, gemmwise.Config("tiled", 32, 32, 32, stages, 4)) for stages in (2, 3)]
    timings = tuple(
        gemmwise.Timing(problem, config, 4e-6 if problem == TABLED else 2 * estimate.runtime_s)
        for problem, config in pairs
        for estimate in [gemmwise.estimate(problem, "h100", config, backend="inductor").metrics]
    )
    client.commit(gemmwise.TimingBatch(gemmwise.Conditions("h100", "inductor"), timings))
    assert client.calibrate("h100", backend="inductor").promoted


def test_the_checks_pass(url, client, run_gemmwise, tmp_path):
    teach_slower_kernels(client)
    export = ("export", "table", "1024x768x512", "--gpu", "h100", "--backend", "inductor")
    assert run_gemmwise(*export, "--url", url, "-o", "table.json").returncode == 0
    environment = os.environ | {
        "CHECKS_URL": url,
        "CHECKS_TORCH": importlib.metadata.version("torch"),
        "CHECKS_TABLE": str(tmp_path / "table.json"),
        "CUDA_VISIBLE_DEVICES": "",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTHONPATH": os.pathsep.join(str(ROOT / folder) for folder in ("service", "kernels")),
        "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache"),
        "TRITON_INTERPRET": "0",
    }
    checks = Path(__file__).with_name("checks")
    options = ("-c", os.devnull, "--confcutdir", checks, "-o", "python_files=check_*.py")
    result = subprocess.run(
        [sys.executable, "-c", PYTEST, "-q", "-p", "no:cacheprovider", *options, checks],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
