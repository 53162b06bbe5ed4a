"""Whether uploaded timings can be true, and which of them a refit may learn from."""
