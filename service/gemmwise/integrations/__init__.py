"""Plug-ins for other tools, behind `gemmwise.inductor`, `gemmwise.nvmmh` and `gemmwise.triton`."""
