"""The fault run: real servers and workers are killed mid-commit, and nothing may be lost."""
