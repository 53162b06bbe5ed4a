"""`gemmwise db`."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from gemmwise.cli import options
from gemmwise.types.errors import InputError

app = typer.Typer(help="Inspect, upgrade, back up and copy the database.", no_args_is_help=True)


@app.command()
def status(database: options.Database = None) -> None:
    """Show the schema's version and each table's rows. Changes nothing."""
    from gemmwise.store.backups import count_rows, open_source

    with open_source(database, "database") as opened:
        versions = opened.versions()
        print(f"{opened} has schema version {versions.found}")
        if not versions.is_current:
            print(f"`gemmwise db upgrade`, or the next start, brings it to {versions.latest}")
            return
        with opened.snapshot() as connection:
            _print_counts(count_rows(connection))


@app.command()
def upgrade(database: options.Database = None) -> None:
    """Apply the pending migrations, as every start does."""
    from gemmwise.store.database import Database

    with closing(Database(database, upgrade=False)) as opened:
        before = opened.upgrade()
    if before.is_current:
        print(f"{opened} already has schema version {before.latest}")
    else:
        print(f"Upgraded {opened} from {before.found or 'empty'} to schema version {before.latest}")


@app.command()
def backup(
    destination: Annotated[Path, typer.Argument(help="A file that does not exist yet.")],
    database: options.Database = None,
) -> None:
    """Save the database as an SQLite file that only you can read. Safe while servers run."""
    from gemmwise.store.backups import back_up, open_source

    with open_source(database, "database") as source:
        back_up(source, destination)
    print(f"Backed up {source} to {destination} ({destination.stat().st_size / 1e6:,.1f} MB)")


@app.command()
def copy(
    source: Annotated[str, typer.Argument(help="An SQLite file, a backup or a database URL.")],
    target: Annotated[str, typer.Argument(help="A new file, or the URL of an empty database.")],
) -> None:
    """Copy a whole database: to move to PostgreSQL or back, or to restore a backup.

    An SQLite source may be read-only, or from an earlier release, for which TMPDIR needs room. A
    PostgreSQL source must have this release's schema.
    """
    from gemmwise.store.backups import copy_database, open_source

    for field, text in (("source", source), ("target", target)):
        # As from an unset variable, which must not come to mean the default database.
        if not text:
            raise InputError(field, "is empty; give a file's path or a database URL")
    with open_source(source, "source") as opened:
        counts = copy_database(opened, target)
    print(f"Copied {sum(counts.values()):,} rows from {opened}")
    _print_counts(counts)


def _print_counts(counts: Mapping[str, int]) -> None:
    for table, count in counts.items():
        print(f"{count:>13,}  {table}")
