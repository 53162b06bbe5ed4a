"""The worker. Only `child` and what it imports use torch; the rest runs in the supervisor."""
