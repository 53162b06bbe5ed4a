"""How a real server copes with ingest, a large fleet and a refit."""
