"""Alembic's entry point. The store lends a connection; the `alembic` command opens its own."""

import os

import sqlalchemy as sa
from alembic import context

from gemmwise.store.schema import metadata


def run(connection: sa.Connection) -> None:
    context.configure(connection=connection, target_metadata=metadata, render_as_batch=True)
    with context.begin_transaction():
        context.run_migrations()


if lent := context.config.attributes.get("connection"):
    run(lent)
else:
    with sa.create_engine(os.environ["GEMMWISE_DATABASE_URL"]).begin() as opened:
        run(opened)
