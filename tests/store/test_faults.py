"""A full, read-only or damaged database is named as such, and the right disk is blamed.

Mounting needs privileges, so these tests bring out the same errors with limits and links.
"""

import os
import resource
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import pytest
import sqlalchemy as sa
from typer.testing import CliRunner

from gemmwise import UnavailableError
from gemmwise.cli import app
from gemmwise.store import Store, backups
from gemmwise.store import database as database_module
from gemmwise.store.database import Database


def commit(http, count=1):
    problems = [[64, 64, 64 + k] for k in range(count)]
    timings = [{"problem": each, "config": None, "runtime_s": 1e-5} for each in problems]
    return http.post("/v1/timings", json={"gpu": "h100", "timings": timings})


def assert_says(answer, cause, database):
    detail = answer.json()["detail"]
    assert (answer.status_code, answer.headers.get("retry-after")) == (503, None)
    assert cause in detail and "try again" not in detail
    assert Path(sa.make_url(database).database).name not in detail


def gemmwise_db(*arguments):
    return CliRunner().invoke(app, ["db", *map(str, arguments)], catch_exceptions=False).output


def execute(url, *statements):
    with closing(Database(url)) as opened, opened.writing() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


def file_of(url):
    return Path(sa.make_url(url).database)


def token_names(file):
    with closing(Store(str(file))) as store:
        return [token.name for token in store.tokens.by_digest().values()]


def damage(url, name):
    with closing(sqlite3.connect(file_of(url))) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        query = "SELECT rootpage, page_size FROM sqlite_master, pragma_page_size WHERE name = ?"
        page, size = connection.execute(query, [name]).fetchone()
    with file_of(url).open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(database_module, "RECHECK_S", 0)


@contextmanager
def no_room(database, request):
    if database.startswith("sqlite"):
        pages = 1  # SQLite takes it for the size that the file has.

        def limit(connection, *_):
            connection.execute(f"PRAGMA max_page_count = {pages}")

        sa.event.listen(sa.pool.Pool, "checkout", limit)
        request.addfinalizer(lambda: sa.event.remove(sa.pool.Pool, "checkout", limit))
        yield
        pages = 10**6
        return
    refusal = "AS $$ BEGIN RAISE disk_full; END $$ LANGUAGE plpgsql"
    execute(
        database,
        f"CREATE FUNCTION no_rows() RETURNS trigger {refusal}",
        f"CREATE FUNCTION no_tables() RETURNS event_trigger {refusal}",
        "CREATE TRIGGER no_rows BEFORE INSERT ON timings EXECUTE FUNCTION no_rows()",
        "CREATE EVENT TRIGGER no_tables ON ddl_command_start WHEN TAG IN ('CREATE TABLE AS') "
        "EXECUTE FUNCTION no_tables()",
    )
    yield
    execute(database, "DROP FUNCTION no_rows, no_tables CASCADE")


@pytest.mark.both_databases
def test_a_full_database_is_not_ready_until_there_is_room(database, http, caplog, request):
    with no_room(database, request):
        assert_says(commit(http, 500), "its disk is full", database)
        for _ in range(2):
            assert http.get("/v1/timings").json()["total"] == 0
            assert_says(http.get("/readyz"), "its disk is full", database)
        assert http.get("/healthz").status_code == 200
        assert sa.make_url(database).database in caplog.text
    # In this order, since no other request comes to a server that is not ready.
    assert (http.get("/readyz").status_code, commit(http, 500).status_code) == (200, 200)
    with closing(Database(database)) as opened, opened.reading() as connection:
        assert not [name for name in sa.inspect(connection).get_table_names() if "trial" in name]


@pytest.mark.sqlite
def test_a_full_disk_shows_before_any_commit_fails(database, http, monkeypatch):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=4096))
    assert_says(http.get("/readyz"), "its disk is full", database)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(total=0, free=0))
    assert http.get("/readyz").status_code == 200


@pytest.mark.sqlite
def test_a_server_whose_files_may_not_grow_recovers_when_they_may(database, start_server):
    server, url = start_server()
    with httpx.Client(base_url=url, timeout=300) as http:
        limits = resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (100_000, -1))
        assert_says(commit(http, 500), "it cannot be written", database)
        assert_says(http.get("/readyz"), "it cannot be written", database)
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, limits)
        assert 200 in (http.get("/readyz").status_code for _ in range(100))  # 0.1 s or more each.
        assert commit(http, 500).json()["accepted"] == 500


@pytest.mark.postgresql
def test_a_postgres_that_takes_no_writes_is_not_ready(database, http, postgres):
    def set_read_only(value):
        name = sa.make_url(database).database
        change = f"ALTER DATABASE {name} SET default_transaction_read_only = {value}"
        end = (
            f"SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname='{name}'"
        )
        with closing(Database(other, upgrade=False)) as opened, opened.reading() as connection:
            connection.exec_driver_sql(change)
            connection.exec_driver_sql(end)

    other = postgres.create_database()
    set_read_only("on")
    assert_says(commit(http), "it takes no writes", database)
    assert_says(http.get("/readyz"), "it takes no writes", database)
    set_read_only("off")
    assert (http.get("/readyz").status_code, commit(http).status_code) == (200, 200)


@pytest.mark.both_databases
def test_a_damaged_database_stays_unready(database, request):
    if database.startswith("sqlite"):
        Store(database).close()
        damage(database, "ix_timings_batch_id")
        http = request.getfixturevalue("http")
    else:
        http = request.getfixturevalue("http")
        with closing(Database(database)) as opened, opened.reading() as connection:
            where = "SELECT current_setting('data_directory'), pg_relation_filepath('batches')"
            Path(*connection.exec_driver_sql(where).one()).write_bytes(b"\xff" * 8192)
    assert_says(commit(http), "it is damaged", database)
    assert http.get("/v1/gpus").status_code == 200
    for _ in range(2):
        assert_says(http.get("/readyz"), "restore a backup", database)


@pytest.mark.both_databases
def test_a_backup_that_does_not_fit_blames_its_own_disk(database, tmp_path):
    Store(database).close()
    (folder := tmp_path / "backups").mkdir()
    # Ulimit counts blocks of 512 bytes.
    limited = ["sh", "-c", 'ulimit -f 128; exec "$@"', "sh", sys.executable, "-B", "-m", "gemmwise"]
    words = ["db", "backup", folder / "monday.db", "--database", database]
    result = subprocess.run([*limited, *words], capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith(f"error: cannot write the backup {folder / 'monday.db'}: ")
    assert sa.make_url(database).database not in result.stderr
    assert list(folder.iterdir()) == []


@pytest.mark.sqlite
def test_a_backup_into_a_folder_that_takes_no_files_names_the_backup(database):
    Store(database).close()
    with pytest.raises(UnavailableError, match=r"^cannot write the backup /proc/monday\.db: "):
        gemmwise_db("backup", "/proc/monday.db", "--database", database)


@pytest.mark.sqlite
def test_a_backup_of_a_damaged_database_blames_the_database(database, tmp_path):
    Store(database).close()
    damage(database, "timings")
    with pytest.raises(UnavailableError, match=f"^the database {database} .* it is damaged"):
        gemmwise_db("backup", tmp_path / "backup.db", "--database", database)
    assert not (tmp_path / "backup.db").exists()


@pytest.fixture(params=["stopped", "killed"])
def sealed(request, tmp_path):
    """A store with two tokens, beside which SQLite can make no index, as on a read-only mount."""
    (folder := tmp_path / "mount").mkdir()
    live, file = tmp_path / "live.db", folder / "gemmwise.db"
    with closing(Store(str(live))) as store:
        store.tokens.add("old", ["read"], b"1")
    with closing(Store(str(live))) as store:
        store.tokens.add("new", ["read"], b"2")
        if request.param == "killed":  # Only the write-ahead log has the second.
            shutil.copy(live, file)
            shutil.copy(f"{live}-wal", f"{file}-wal")
    if request.param == "stopped":
        shutil.copy(live, file)
        Path(f"{file}-wal").touch()
    Path(f"{file}-shm").symlink_to(tmp_path / "nowhere" / "index")
    with pytest.raises(UnavailableError, match="it cannot be written"):
        Database(str(file), upgrade=False)
    return file


def test_a_source_that_cannot_be_written_is_read_whole(sealed, tmp_path, monkeypatch):
    def contents():
        return {path: path.read_bytes() for path in sealed.parent.iterdir() if path.is_file()}

    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    before = contents()
    assert f"{sealed} to" in gemmwise_db("backup", tmp_path / "backup.db", "--database", sealed)
    gemmwise_db("copy", sealed, tmp_path / "copy.db")
    assert " 2  tokens\n" in gemmwise_db("status", "--database", sealed)
    for made in ("backup.db", "copy.db"):
        assert token_names(tmp_path / made) == ["old", "new"]
    assert (contents(), list(scratch.iterdir())) == (before, [])


def test_such_a_source_must_hold_still(sealed, tmp_path, monkeypatch):
    copy = shutil.copyfileobj
    monkeypatch.setattr(
        backups.shutil, "copyfileobj", lambda *files: (copy(*files), os.utime(sealed, (1, 1)))
    )
    with pytest.raises(UnavailableError, match="changed while it was being read"):
        gemmwise_db("backup", tmp_path / "backup.db", "--database", sealed)
    assert not (tmp_path / "backup.db").exists()
