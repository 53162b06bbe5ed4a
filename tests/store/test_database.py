import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from gemmwise import InputError, UnavailableError
from gemmwise.store import Store, schema


def test_the_migrated_schema_is_the_declared_one(database):
    with closing(Store(database)) as store, store.database.reading() as connection:
        context = MigrationContext.configure(connection, opts={"compare_type": True})
        assert compare_metadata(context, schema.metadata) == []
        # Alembic's comparison leaves out checks and primary keys.
        inspector = sa.inspect(connection)
        for name, table in schema.metadata.tables.items():
            checks = [each for each in table.constraints if isinstance(each, sa.CheckConstraint)]
            migrated = {c["name"]: c["sqltext"] for c in inspector.get_check_constraints(name)}
            assert migrated == {check.name: str(check.sqltext) for check in checks}
            primary_key = inspector.get_pk_constraint(name)["constrained_columns"]
            assert primary_key == table.primary_key.columns.keys()


def test_a_newer_database_stops_the_start(database):
    with closing(Store(database)) as store, store.database.writing() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(UnavailableError, match=r"9999, which is newer.*upgrade Gemmwise"):
        Store(database)


def test_first_starts_may_collide(database):
    program = "from gemmwise.store import Store; print(flush=True); Store(input()).close()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    starts = [subprocess.Popen([sys.executable, "-c", program], **pipes) for _ in range(4)]
    for start in starts:
        start.stdout.readline()
    for start in starts:
        print(database, file=start.stdin, flush=True)
    for start in starts:
        start.communicate()
    assert [start.returncode for start in starts] == [0] * 4


def test_a_path_with_odd_characters_in_a_new_folder_works(tmp_path):
    path = tmp_path / "new folder" / "100%25 full?.db"
    with closing(Store(str(path))) as store:
        Store(store.database.url_with_password).close()
    assert list(path.parent.iterdir()) == [path]
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)


def test_what_is_no_database_is_named(tmp_path):
    (tmp_path / "notes").write_text("not a database, " * 20)
    with pytest.raises(UnavailableError, match="not a database"):
        Store(str(tmp_path / "notes"))
    with pytest.raises(InputError, match="sqlite:///"):
        Store("sqlite://two-slashes.db")
