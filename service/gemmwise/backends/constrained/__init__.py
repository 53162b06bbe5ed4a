"""A backend under a caller's options. `backend.constrain` makes one."""
