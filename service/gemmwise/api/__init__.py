"""The HTTP API: thin routes over an Advisor."""

from gemmwise.api.app import create_app

__all__ = ["create_app"]
