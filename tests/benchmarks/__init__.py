"""Benchmarks, and the rebuilding of what ships from recorded sweeps."""
