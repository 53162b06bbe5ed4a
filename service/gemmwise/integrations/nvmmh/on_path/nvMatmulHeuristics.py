"""With this folder on PYTHONPATH, `import nvMatmulHeuristics` gives `gemmwise.nvmmh`."""

from gemmwise.nvmmh import install

install()
