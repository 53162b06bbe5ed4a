"""Python runs this in each process that a test starts, since conftest.py puts it on the path."""

import gc

# At Python's 700, importing torch sets off hundreds of collections.
gc.set_threshold(50_000)
