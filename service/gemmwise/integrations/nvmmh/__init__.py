"""nvMatmulHeuristics' Python API, answered by Gemmwise. `gemmwise.nvmmh` is its public face."""
