"""Alembic migrations: the only way that a schema is made or changed."""
