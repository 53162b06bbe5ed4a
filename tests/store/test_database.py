import re
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from gemmwise import InputError, UnavailableError
from gemmwise.store import Store, connections, schema
from gemmwise.store.database import Database

pytestmark = pytest.mark.both_databases

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
SECRET = "s3cr3t"
ONE_TIMING = {
    "gpu": "h100",
    "timings": [{"problem": [64, 64, 64], "config": None, "runtime_s": 1e-5}],
}


@pytest.fixture
def blank(database, request):
    """A database of the same kind that has never been migrated."""
    if database.startswith("sqlite"):
        return f"{database}.blank"
    return request.getfixturevalue("postgres").create_database()


def execute(url, sql):
    with closing(Database(url, upgrade=False)) as opened, opened.writing() as connection:
        connection.exec_driver_sql(sql)


def structure(url):
    """As the database spells it, with the checks, keys and predicates that Alembic overlooks."""
    with closing(Database(url, upgrade=False)) as opened, opened.reading() as connection:
        inspector = sa.inspect(connection)
        found = {
            (table, part): sorted(map(spelled, getattr(inspector, f"get_{part}")(table)))
            for table in schema.metadata.tables
            for part in ("check_constraints", "foreign_keys", "indexes", "unique_constraints")
        }
        for table in schema.metadata.tables:
            found[table, "key"] = inspector.get_pk_constraint(table)
            found[table, "defaults"] = {
                c["name"]: c["default"] for c in inspector.get_columns(table)
            }
        if opened.is_local:
            numbered = "SELECT name FROM sqlite_master WHERE sql LIKE '%AUTOINCREMENT%'"
            found["numbered"] = set(connection.exec_driver_sql(numbered).scalars())
        return found


def spelled(reflected):
    options = reflected.pop("dialect_options", {})
    return str(reflected | {name: str(value) for name, value in options.items()})


def test_the_migrated_schema_is_the_declared_one(database, blank):
    with closing(Store(database)) as store, store.database.reading() as connection:
        # Alembic cannot tell that a foreign key is for one dialect; `structure` compares them.
        options = {"compare_type": True, "include_object": lambda *about: "foreign" not in about[2]}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, schema.metadata) == []
    with closing(Database(blank, upgrade=False)) as declared, declared.writing() as connection:
        schema.metadata.create_all(connection)
    migrated = structure(database)
    assert migrated == structure(blank)
    assert "failure IS NOT NULL" in str(migrated["timings", "indexes"])


@pytest.mark.parametrize(
    ("version", "message"),
    [("9999", r"9999, which is newer.*upgrade Gemmwise"), ("ae1027a6acf0", "another program")],
)
def test_a_newer_or_foreign_database_stops_the_start(database, version, message):
    Store(database).close()
    execute(database, f"UPDATE alembic_version SET version_num = '{version}'")
    with pytest.raises(UnavailableError, match=message):
        Store(database)


def test_a_migration_that_fails_leaves_nothing(blank):
    execute(blank, "CREATE TABLE workers (of_another_program INTEGER)")
    with pytest.raises(UnavailableError, match=r"workers.* already exists"):
        Store(blank)
    with closing(Database(blank, upgrade=False)) as opened, opened.reading() as connection:
        assert sa.inspect(connection).get_table_names() == ["workers"]


def test_first_starts_may_collide(blank):
    program = """
import os, psycopg
from gemmwise.store import Store
url, children = input(), []
for _ in range(4):
    if not (child := os.fork()):
        Store(url).close()
        os._exit(0)
    children.append(child)
print([os.waitpid(child, 0)[1] for child in children])
"""
    started = subprocess.run(
        [sys.executable, "-c", program], input=blank, stdout=subprocess.PIPE, text=True
    )
    assert started.stdout == "[0, 0, 0, 0]\n"


def test_waiting_writers_leave_connections_for_readers(database, monkeypatch):
    monkeypatch.setattr(connections, "POOL_SIZE", 2)
    arrived = threading.Barrier(9)

    def write():
        arrived.wait()
        with store.database.writing():
            pass

    with closing(Store(database)) as store, ThreadPoolExecutor(8) as pool:
        with store.database.writing():
            writes = [pool.submit(write) for _ in range(8)]
            arrived.wait()
            for _ in range(20):
                assert store.timings.page({}, 1, 0).total == 0
            assert not any(write.done() for write in writes)
        assert [write.result() for write in writes] == [None] * 8


def test_a_writer_gives_up_on_a_lock_that_stays_taken(database, monkeypatch):
    with closing(Database(database)) as holder, holder.writing():
        monkeypatch.setattr(connections, "LOCK_TIMEOUT_S", 0.1)
        with closing(Database(database)) as other:
            for waiting in (holder, other):
                with pytest.raises(UnavailableError, match=r"busy|lock"), waiting.writing():
                    pass


@pytest.mark.postgresql
@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_server_that_dies_or_freezes_loses_the_write_lock(database, fate):
    program = f"""
import os
from gemmwise.store import Store, Target, connections
from gemmwise.store.refits import mark_pending
connections.SILENCE_TIMEOUT_S = 2
with Store(input()).database.writing() as connection:
    mark_pending(connection, Target("H100_SXM", "triton", "1"))
    print("holding", flush=True)
    os.kill(os.getpid(), {fate:d})
"""
    with ExitStack() as running:
        holder = running.enter_context(subprocess.Popen([sys.executable, "-c", program], **PIPES))
        running.callback(holder.kill)
        print(database, file=holder.stdin, flush=True)
        assert holder.stdout.readline() == "holding\n"
        with closing(Database(database)) as other, other.writing() as connection:
            assert connection.execute(schema.pending_refits.select()).all() == []


@pytest.mark.postgresql
@pytest.mark.parametrize("crash", [False, True])
def test_an_outage_gives_503_and_needs_no_restart(postgres, database, http, crash, caplog):
    http.post("/v1/timings", json=ONE_TIMING).raise_for_status()
    postgres.stop(crash=crash)
    try:
        answers = [http.post("/v1/timings", json=ONE_TIMING), http.get("/v1/timings")]
    finally:
        postgres.start()
    assert [answer.status_code for answer in answers] == [503, 503]
    assert "cannot be used" in caplog.text
    assert sa.make_url(database).password not in caplog.text + answers[0].text
    http.post("/v1/timings", json=ONE_TIMING).raise_for_status()
    assert http.get("/v1/timings").json()["total"] == 2


@pytest.mark.postgresql
def test_a_restart_between_requests_goes_unnoticed(postgres, database):
    with closing(Store(database)) as store:
        postgres.restart()
        assert store.timings.page({}, 1, 0).total == 0


def test_a_postgres_that_never_answers_is_given_up_on():
    with socket.create_server(("127.0.0.1", 0)) as mute:
        port = mute.getsockname()[1]
        with pytest.raises(UnavailableError, match="timeout"):
            Store(f"postgresql://someone@127.0.0.1:{port}/gemmwise?connect_timeout=2")


@pytest.mark.postgresql
def test_a_databases_own_settings_weaken_nothing(database):
    name = sa.make_url(database).database
    execute(database, f"ALTER DATABASE {name} SET default_transaction_isolation = serializable")
    execute(database, f"ALTER DATABASE {name} SET synchronous_commit = off")
    with closing(Database(database)) as opened, opened.writing() as connection:
        shown = [
            connection.exec_driver_sql(f"SHOW {setting}").scalar()
            for setting in ("transaction_isolation", "synchronous_commit")
        ]
    assert shown == ["read committed", "on"]


@pytest.mark.postgresql
@pytest.mark.parametrize("scheme", ["postgres", "postgresql+psycopg"])
def test_postgres_has_several_schemes(database, scheme):
    with closing(Database(database.replace("postgresql", scheme, 1))) as opened:
        assert re.fullmatch(r"postgresql://gemmwise:\*\*\*@127.0.0.1:\d+/\w+", str(opened))


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("postgresql://gemmwise:{0}@{1}/postgres", "password authentication failed"),
        ("postgresql://gemmwise@{1}/postgres?password={0}", "password authentication failed"),
        ("postgresql://gemmwise:{0}@{1}/postgres?colour=red", "invalid connection option"),
        ("postgresql://gemmwise:a@{0}@{1}/postgres", "write %40"),
        ("postgresql://gemmwise:{0}/postgres", "not a database URL"),
        ("postgresql:/gemmwise:{0}@{1}/postgres", "not a database URL"),
        ("user=gemmwise password={0}", "not a database URL"),
        ("mysql://{1}/gemmwise?password={0}", "neither"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(postgres, url, message):
    with pytest.raises((InputError, UnavailableError), match=message) as refusal:
        Store(url.format(SECRET, f"127.0.0.1:{postgres.port}"))
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_other_encodings_are_refused(postgres, encoding):
    with pytest.raises(UnavailableError, match=f"{encoding}.*--encoding UTF8"):
        Store(postgres.create_database(encoding=encoding))


@pytest.mark.postgresql
def test_a_missing_driver_names_the_extra(database, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(UnavailableError, match="postgres extra"):
        Store(database)
    monkeypatch.undo()  # Dropping the database needs it.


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
