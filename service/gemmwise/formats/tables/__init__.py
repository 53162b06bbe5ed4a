"""One way to read a table, be it CSV, printed text or JSON, of shapes or of timings."""
