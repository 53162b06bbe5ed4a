"""Files, in and out. Needs nothing beyond the standard library and the vocabulary."""
