"""Child processes that compile or run kernels, and may crash or hang."""
