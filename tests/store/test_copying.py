"""Copies and backups, between every pair of databases."""

import itertools
import stat
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa
from typer.testing import CliRunner

from gemmwise import (
    Conditions,
    Config,
    ConflictError,
    InputError,
    Problem,
    RefitReport,
    Timing,
    TimingBatch,
    UnavailableError,
    model,
)
from gemmwise.cli import app
from gemmwise.engine.in_process import InProcess
from gemmwise.engine.stored import StoreEngine
from gemmwise.store import Horizon, Store, StoredCalibration, Target, backups, schema
from gemmwise.store.database import Database

pytestmark = pytest.mark.both_databases

TARGET = Target("H100_SXM", "triton", "1")
PROBLEM = Problem(512, 512, 512)
CONFIGS = [Config("tma", 64, 64, 64, 3, 4, swizzle=swizzle) for swizzle in (1, 2, 4)]
ODD_TEXT = 'NULL, {"it\'s"} \\x00 100% \n é 😀'
MOMENT = datetime(2026, 3, 29, 1, 30, 0, 123456, UTC)


@pytest.fixture(params=["to-sqlite", "to-postgresql"])
def target(request, tmp_path):
    if request.param == "to-sqlite":
        return str(tmp_path / "new" / "target.db")
    return request.getfixturevalue("postgres").create_database()


def gemmwise_db(*arguments):
    return CliRunner().invoke(app, ["db", *map(str, arguments)], catch_exceptions=False).output


def commit(store, *runtimes):
    timings = (Timing(PROBLEM, c, time) for c, time in zip(CONFIGS, runtimes, strict=False))
    conditions = Conditions("H100_SXM", kernel_version="1", environment={"b": ODD_TEXT, "a": "1"})
    store.timings.add(TimingBatch(conditions, tuple(timings)), "test")


def contents(url):
    with closing(Database(url, upgrade=False)) as database, database.reading() as connection:
        return {
            name: [
                [schema.in_utc(value) if isinstance(value, datetime) else value for value in row]
                for row in connection.execute(table.select().order_by(*table.primary_key))
            ]
            for name, table in schema.metadata.tables.items()
            if sa.inspect(connection).has_table(name)
        }


def fill_every_table(url):
    """Rows made from the schema, so that a later table is tested too."""
    samples = {
        sa.Boolean: lambda n: n == 1,
        sa.Integer: lambda n: 2**40 + n,
        sa.Float: lambda n: n / 3e7,
        sa.Text: lambda n: f"{ODD_TEXT}{n}",
        sa.LargeBinary: lambda n: bytes(range(n - 1, 256)),
        sa.JSON: lambda n: [[1, 2], [3, None]] if n == 1 else {"z": ODD_TEXT, "a": 0.1},
        sa.DateTime: lambda n: MOMENT + timedelta(hours=n),
    }
    checked = {"timings": {"failure": None}, "tasks": {"result_digest": None}}
    with closing(Database(url)) as database, database.writing() as connection:
        for table, number in itertools.product(schema.metadata.sorted_tables, (1, 2, 3)):
            row = {
                column.name: None if column.nullable and number == 3 else sample(number)
                for column in table.c
                for kind, sample in samples.items()
                if isinstance(column.type, kind)
            }
            assert list(row) == table.c.keys()
            row |= checked.get(table.name, {})
            if table is schema.timings and number == 3:
                row["failure"] = ODD_TEXT
            connection.execute(table.insert().values(row))


def test_every_value_of_every_table_is_copied(database, target, monkeypatch):
    monkeypatch.setattr(backups, "_ROWS_AT_ONCE", 2)
    fill_every_table(database)
    assert f"Copied {3 * len(schema.metadata.tables)} rows" in gemmwise_db("copy", database, target)
    assert contents(target) == contents(database)
    with closing(Store(target)) as store:
        assert store.timings.page({}, 0, 0).total == 3
        assert next(iter(store.tokens.by_digest().values())).created_at.hour == MOMENT.hour + 1


def test_a_copy_answers_alike_and_takes_up_the_work(database, target):
    def observed(engine):
        rank = InProcess(engine).rank
        answers = [rank(PROBLEM, "h100", revision=pinned) for pinned in (None, fit.revision)]
        return answers, engine.store.jobs.get(job.id), engine.store.tokens.by_digest()

    with StoreEngine(database) as engine:
        store = engine.store
        commit(store, 3e-6, 4e-6)
        other = model.shipped_calibration(*engine.catalog.subject("h200", "triton"))
        fit = StoredCalibration(other.revision, other.to_bytes(), Horizon(2, 0))
        report = RefitReport(*TARGET, True, fit.revision, "better", {}, 2, MOMENT)
        store.calibrations.record(report, fit)
        commit(store, 9e-6, 9e-6, 2e-6)
        store.tokens.add("node", ["worker"], b"digest")
        job = store.jobs.add("validate", TARGET, {Problem(64, 64, 64): CONFIGS}, "test")
        commit(store, 1.0)
        with store.database.writing() as connection:
            connection.execute(schema.timings.delete().where(schema.timings.c.id == 6))
        engine.refresh()
        before = observed(engine)
        assert before[0][0].revision == fit.revision and before[0][0] != before[0][1]
        gemmwise_db("copy", database, target)

    with StoreEngine(target) as engine:
        store = engine.store
        assert observed(engine) == before
        lease = store.leases.claim(TARGET, "w", "test", 60)
        timings = tuple(Timing(entry.problem, entry.config, 1e-5) for entry in lease.entries)
        batch = TimingBatch(Conditions("H100_SXM", kernel_version="1"), timings)
        store.leases.finish(lease.lease, store.leases.find(lease.lease), batch, (), b"1", "test")
        assert store.jobs.get(job.id).state == "done"
        assert [each.id for each in store.timings.page({}, 9, 0).timings] == [
            1,
            2,
            3,
            4,
            5,
            7,
            8,
            9,
        ]


def test_a_copy_of_a_live_database_is_of_one_moment(database, target, monkeypatch):
    insert = backups.insert_columns
    with closing(Store(database)) as store:
        commit(store, 1e-5)
        before = contents(database)
        monkeypatch.setattr(
            backups, "insert_columns", lambda *given: (commit(store, 1.0, 2.0), insert(*given))
        )
        gemmwise_db("copy", database, target)
    assert contents(target) == before != contents(database)


@pytest.mark.sqlite
def test_a_copy_that_loses_rows_is_undone(database, target, monkeypatch):
    insert = backups.insert_columns
    fill_every_table(database)
    monkeypatch.setattr(
        backups, "insert_columns", lambda *given: given[1] is schema.timings or insert(*given)
    )
    with pytest.raises(UnavailableError, match="wrong number of timings"):
        gemmwise_db("copy", database, target)
    assert contents(target) == {}


def test_a_target_that_holds_data_is_refused(database, tmp_path):
    fill_every_table(database)
    before = contents(database)
    Store(str(tmp_path / "source.db")).close()
    for source in (tmp_path / "source.db", database):
        with pytest.raises(ConflictError, match="already holds"):
            gemmwise_db("copy", source, database)
    assert contents(database) == before


def test_a_source_that_does_not_exist_is_refused_and_not_made(tmp_path, postgres):
    for source, message in (
        (tmp_path / "typo" / "gemmwise.db", "there is no file"),
        ("", "is empty"),
        (postgres.create_database(), "holds no Gemmwise database"),
    ):
        with pytest.raises(InputError, match=f"^source: .*{message}"):
            gemmwise_db("copy", source, tmp_path / "target.db")
    assert list(tmp_path.iterdir()) == []


def test_a_backup_has_what_was_committed_and_never_overwrites(database, tmp_path):
    (folder := tmp_path / "backups").mkdir()
    backup = folder / "it's 100%?.db"
    fill_every_table(database)
    with closing(Database(database)) as live, live.writing() as uncommitted:
        before = contents(database)
        uncommitted.execute(schema.tokens.delete())
        gemmwise_db("backup", backup, "--database", database)
    with pytest.raises(ConflictError, match="exists"):
        gemmwise_db("backup", backup, "--database", database)
    assert list(folder.iterdir()) == [backup]
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    Store(str(backup)).close()
    assert contents(str(backup)) == before


@pytest.mark.postgresql
@pytest.mark.parametrize("mishap", ["outage", "rival"])
def test_a_backup_that_cannot_finish_leaves_no_file(database, tmp_path, monkeypatch, mishap):
    insert, backup = backups.insert_columns, tmp_path / "backup.db"
    others = """SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity
        WHERE datname = current_database() AND pid <> pg_backend_pid()"""

    def disturbed(*given):
        if mishap == "rival":
            backup.write_text("theirs")
        else:
            with live.reading() as connection:
                connection.exec_driver_sql(others)
        insert(*given)

    fill_every_table(database)
    monkeypatch.setattr(backups, "insert_columns", disturbed)
    expected = "exists" if mishap == "rival" else "^the database postgresql.* cannot be used"
    with (
        closing(Database(database)) as live,
        pytest.raises((ConflictError, UnavailableError), match=expected),
    ):
        gemmwise_db("backup", backup, "--database", database)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"] * (mishap == "rival")


def test_upgrade_and_status_tell_the_versions(target):
    first, second = (gemmwise_db("upgrade", "--database", target) for _ in range(2))
    with closing(Database(target)) as database:
        latest = database.versions().latest
    assert f"from empty to schema version {latest}" in first
    assert f"already has schema version {latest}" in second
    with closing(Store(target)) as store:
        commit(store, 1e-5, 2e-5)
    assert " 2  timings\n" in gemmwise_db("status", "--database", target)
