"""Brings a database up to the schema of this release."""

import threading

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from gemmwise.errors import UnavailableError

# Alembic keeps the running migration in module globals.
_ALEMBIC_LOCK = threading.Lock()


def migrate(connection: sa.Connection, name: str) -> None:
    """Upgrade within the caller's write transaction, which keeps concurrent starts apart."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "gemmwise_migrations:.")
    with _ALEMBIC_LOCK:
        scripts = ScriptDirectory.from_config(config)
        current = MigrationContext.configure(connection).get_current_revision()
        if current == scripts.get_current_head():
            return
        if current and current not in {script.revision for script in scripts.walk_revisions()}:
            raise UnavailableError(
                f"the database {name} has schema version {current}, which is newer than this "
                f"Gemmwise knows ({scripts.get_current_head()}); upgrade Gemmwise, or give "
                "another --database"
            )
        command.upgrade(config, "head")
