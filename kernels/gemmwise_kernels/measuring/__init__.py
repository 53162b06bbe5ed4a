"""Checking and timing kernels, with the vendor library beside them."""
