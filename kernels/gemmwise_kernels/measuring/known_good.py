"""A kernel that every supported GPU runs. If it fails, no config is to blame."""

from gemmwise.types.config import Config
from gemmwise.types.problem import Problem

PROBLEM = Problem(64, 64, 64, precision="fp16")
CONFIG = Config("tiled", 64, 64, 32, 2, 4)
