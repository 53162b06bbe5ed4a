"""Typed clients for a Gemmwise server: one for its users, and one for its workers."""

from gemmwise.client.client import Client

__all__ = ["Client"]
