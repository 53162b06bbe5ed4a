"""Rendering, compiling and launching the GEMM templates of the installed PyTorch Inductor."""
