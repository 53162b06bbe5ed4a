"""Each operation, once: `Engine` over the shipped calibrations, `StoreEngine` over a database."""
