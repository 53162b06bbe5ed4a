"""The GPUs that Gemmwise knows, and how it tells which one a device is."""
