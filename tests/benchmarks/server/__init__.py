"""How fast and how large a real server is, and how it copes with load."""
