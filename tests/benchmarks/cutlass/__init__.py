"""CUTLASS's kernels: whether recommended configs compile, and which of them to time."""
