"""Brings a database up to the schema of this release."""

import functools
import importlib.resources
import re
import threading
from typing import NamedTuple

import sqlalchemy as sa

from gemmwise.types.errors import UnavailableError

# Alembic keeps the running migration in module globals.
_ALEMBIC_LOCK = threading.Lock()
_VERSION_TABLE = sa.table("alembic_version", sa.column("version_num"))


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
    found = None
    if sa.inspect(connection).has_table(_VERSION_TABLE.name):
        found = ", ".join(connection.scalars(sa.select(_VERSION_TABLE))) or None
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
        # Alembic is slow to import, and a database that is up to date does without it.
        from alembic import command, config

        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", "gemmwise_migrations:.")
        command.upgrade(settings, "head")
    return before


@functools.cache
def _known_versions() -> list[str]:
    """The latest first. A migration's file is named after its version, as in v0002_*.py."""
    files = importlib.resources.files("gemmwise_migrations.versions").iterdir()
    found = (re.fullmatch(r"v(\d+)_\w+\.py", file.name) for file in files)
    return sorted((match[1] for match in found if match), reverse=True)
