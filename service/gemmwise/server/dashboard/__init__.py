"""The dashboard's pages and static files. They read only the public API."""

from gemmwise.server.dashboard.serving import routes

__all__ = ["routes"]
