"""`matmul` and `launch`: from the caller's tensors to one of our kernels, or to torch's call."""
