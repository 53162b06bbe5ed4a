"""The benchmarks, which `make bench` runs. Each folder has its commands and its own tests."""

from pathlib import Path

SHAPES = Path(__file__).with_name("shapes")
SWEEPS = Path(__file__).with_name("sweeps")
COUNTERS = Path(__file__).with_name("counters")
