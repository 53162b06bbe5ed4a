"""Plug-ins for other tools. `gemmwise.inductor` and `gemmwise.triton` are their public faces."""
