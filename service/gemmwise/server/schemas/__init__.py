"""The names, defaults and documentation of everything that a request carries."""
