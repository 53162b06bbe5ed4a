"""Our CUDA C++ kernel for Hopper, which NVRTC compiles."""
