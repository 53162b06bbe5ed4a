"""Building CUTLASS's kernels for the `cutlass` and `cutlass3` backends, and launching them."""
