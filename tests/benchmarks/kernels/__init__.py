"""Gemmwise's Triton kernels: whether they compile, and how fast they run."""
