"""The HTTP API: thin routes over an Engine."""

from gemmwise.server.app import create_app

__all__ = ["create_app"]
