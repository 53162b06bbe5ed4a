"""What the backends of CUDA C++ kernels share. Their configs spell out every level of tiling."""
