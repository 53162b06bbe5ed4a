"""A backend under a caller's options. `backend.tailor` makes one."""
