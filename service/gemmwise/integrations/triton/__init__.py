"""The work behind `gemmwise.triton`."""
