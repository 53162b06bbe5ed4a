"""Brings a database up to the schema of this release."""

import functools
import threading
from typing import NamedTuple

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from gemmwise.types.errors import UnavailableError

# Alembic keeps the running migration in module globals.
_ALEMBIC_LOCK = threading.Lock()


class Versions(NamedTuple):
    found: str | None
    """None for a database that Gemmwise has never used."""
    latest: str

    @property
    def is_current(self) -> bool:
        return self.found == self.latest


def versions(connection: sa.Connection, name: str) -> Versions:
    """Refuses a schema that this release does not know."""
    known = _known_versions()
    found = MigrationContext.configure(connection).get_current_revision()
    if found is None or found in known:
        return Versions(found, known[0])
    if not (found.isdecimal() and len(found) == len(known[0])):
        raise UnavailableError(
            f"the database {name} belongs to another program; give Gemmwise one of its own"
        )
    raise UnavailableError(
        f"the database {name} has schema version {found}, which is newer than this "
        f"Gemmwise knows ({known[0]}); upgrade Gemmwise, or give another database"
    )


def migrate(connection: sa.Connection, name: str) -> Versions:
    """Upgrade within the caller's write transaction, which keeps concurrent starts apart."""
    before = versions(connection, name)
    if before.is_current:
        return before
    if connection.dialect.name == "postgresql":
        encoding = connection.exec_driver_sql("SHOW server_encoding").scalar_one()
        if encoding != "UTF8":
            raise UnavailableError(
                f"the database {name} has the encoding {encoding}, which cannot hold every text; "
                "make one with: createdb --encoding UTF8 --template template0"
            )
    with _ALEMBIC_LOCK:
        command.upgrade(_config(connection), "head")
    return before


@functools.cache
def _known_versions() -> list[str]:
    """The latest first."""
    return [script.revision for script in ScriptDirectory.from_config(_config()).walk_revisions()]


def _config(connection: sa.Connection | None = None) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "gemmwise_migrations:.")
    return config
