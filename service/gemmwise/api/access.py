"""Who may do what."""

from fastapi import Request


def source_of(request: Request) -> str:
    """Who is recorded as having sent it."""
    return f"address:{request.client.host if request.client else 'unknown'}"
