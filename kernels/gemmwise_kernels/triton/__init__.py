"""Our Triton kernels: planning, compiling and launching them."""
