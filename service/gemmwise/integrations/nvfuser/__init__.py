"""The plug-in for `NVFUSER_MATMUL_HEURISTIC_PLUGIN`: C++ in `plugin/`, and its build."""
