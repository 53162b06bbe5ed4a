"""CUTLASS's own files: the problem list of its heuristics, and the report of its profiler."""
