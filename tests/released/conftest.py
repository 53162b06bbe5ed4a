"""What users of each release have stored. `make.py` made the folders, with the releases' code."""

import json
import lzma
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

import gemmwise

FOLDERS = sorted(path.parent for path in Path(__file__).parent.glob("*/facts.json.xz"))


class Release:
    """A release's `folder`, and as attributes the facts that `make.py` recorded about it."""

    def __init__(self, folder):
        self.folder = folder
        vars(self).update(json.loads(lzma.decompress((folder / "facts.json.xz").read_bytes())))

    def unpack_store(self, path):
        path.write_bytes(lzma.decompress((self.folder / "store.db.xz").read_bytes()))
        # As if the upgrade came the same day, since a job is given up after a week.
        with closing(sqlite3.connect(path)) as store, store:
            now = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S.%f}"
            store.execute("UPDATE jobs SET created_at = ? WHERE outcome IS NULL", [now])
            store.execute("UPDATE workers SET seen_at = ?", [datetime.now(UTC).timestamp()])
        return path


@pytest.fixture(scope="session", params=FOLDERS, ids=lambda folder: folder.name)
def release(request):
    return Release(request.param)


@pytest.fixture
def released_database(release, database, tmp_path):
    """The URL of a fresh copy of the release's store, which today's code has not yet opened.

    It is the `database` fixture, filled: the same marks choose its kind, and `start_server` serves
    it. Requests need one of `release.tokens`.
    """
    if database.startswith("sqlite:///"):
        release.unpack_store(Path(database.removeprefix("sqlite:///")))
    else:
        _load_into_postgres(release.unpack_store(tmp_path / "released.db"), database)
    return database


@pytest.fixture
def released_url(released_database, request):
    """A server on that copy."""
    return request.getfixturevalue("url")


@pytest.fixture
def admin(release, released_url):
    with gemmwise.Client(released_url, token=release.tokens["admin"]) as client:
        yield client


def _load_into_postgres(file, url):
    """The same rows under the same schema version, without today's idea of the tables."""
    source = sa.create_engine(f"sqlite:///{file}", poolclass=sa.NullPool)
    target = sa.create_engine(url.replace("://", "+psycopg://", 1), poolclass=sa.NullPool)
    with source.connect() as reader, target.begin() as writer:
        writer.exec_driver_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        writer.exec_driver_sql("SET timezone = 'UTC'")  # SQLite's moments have no zone.
        config = Config(attributes={"connection": writer})
        config.set_main_option("script_location", "gemmwise_migrations:.")
        command.upgrade(config, reader.scalar(sa.text("SELECT version_num FROM alembic_version")))
        tables = sa.MetaData()
        tables.reflect(writer, only=lambda name, _: name != "alembic_version")
        for table in tables.sorted_tables:
            stored = sa.Table(table.name, sa.MetaData(), autoload_with=reader)
            if rows := reader.execute(stored.select()).mappings().all():
                writer.execute(table.insert(), rows)
            if "id" in table.c:
                sequence = sa.func.pg_get_serial_sequence(table.name, "id")
                writer.execute(sa.select(sa.func.setval(sequence, sa.func.max(table.c.id))))
