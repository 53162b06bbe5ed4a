"""The report of CUTLASS's profiler, and the names of its kernels."""
