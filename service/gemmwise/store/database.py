"""Connections and transactions."""

import sqlite3
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import platformdirs
import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from gemmwise.errors import InputError, UnavailableError
from gemmwise.store.migrate import migrate

BUSY_TIMEOUT_S = 60
_POSTGRES_WRITE_LOCK = int.from_bytes(b"gemmwise")
_SQLITE_NOW = "((julianday('now') - 2440587.5) * 86400)"
_POSTGRES_NOW = "date_part('epoch', clock_timestamp())"
_URL_HINT = "give a file's path, or a URL such as sqlite:///gemmwise.db"


class Prepared:
    """A query of plain texts, numbers and bytes, compiled once."""

    def __init__(self, statement: sa.Select[Any]) -> None:
        compiled = statement.compile(dialect=sqlite.dialect(paramstyle="named"))
        self.statement = statement
        self.sqlite = str(compiled)
        self.constants = dict(compiled.params)


class Database:
    def __init__(self, url: str | None) -> None:
        with ExitStack() as resources:
            self._url = _parse_url(url, resources)
            self._engine = _create_engine(self._url)
            resources.callback(self._engine.dispose)
            self.is_local = self._url.get_backend_name() == "sqlite"
            """Whether a read involves no network, and so never waits."""
            self._direct_lock = threading.Lock()
            with self.writing() as connection:
                migrate(connection, str(self))
            if self.is_local:
                self._direct = resources.enter_context(closing(self._engine.raw_connection()))
            self._resources = resources.pop_all()

    def __str__(self) -> str:
        return self._url.render_as_string(hide_password=True)

    @property
    def url_with_password(self) -> str:
        return self._url.render_as_string(hide_password=False)

    def close(self) -> None:
        self._resources.close()

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """A connection that never waits for a writer. Each statement sees the latest commit."""
        try:
            with self._engine.connect() as connection:
                yield connection
        except (sa.exc.IntegrityError, sa.exc.ProgrammingError):
            raise
        except sa.exc.DatabaseError as error:
            raise UnavailableError(f"the database {self} cannot be used: {error.orig}") from error
        except sa.exc.TimeoutError as error:
            raise UnavailableError(f"the database {self} is busy; try again") from error

    def fetch(self, query: Prepared, parameters: Mapping[str, Any]) -> Sequence[Any]:
        """For the read in every answer, which the pool and the result wrappers slow tenfold."""
        if self.is_local and self._direct_lock.acquire(blocking=False):
            try:
                cursor = self._direct.cursor()
                cursor.execute(query.sqlite, query.constants | dict(parameters))
                return cursor.fetchall()
            except sqlite3.DatabaseError as error:
                raise UnavailableError(f"the database {self} cannot be used: {error}") from error
            finally:
                self._direct_lock.release()
        with self.reading() as connection:
            return connection.execute(query.statement, parameters).all()

    @contextmanager
    def updating(self) -> Iterator[sa.Connection]:
        """A transaction that relies on row locks alone, so that PostgreSQL runs many at once."""
        with self.reading() as connection, connection.begin():
            if self.is_local:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """A transaction. Writers take turns, so ids rise in commit order, as pinning requires."""
        with self.updating() as connection:
            if not self.is_local:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_POSTGRES_WRITE_LOCK)))
            yield connection

    @property
    def now(self) -> sa.ColumnElement[float]:
        """The Unix time by the database's clock, on which all servers agree."""
        return sa.literal_column(_SQLITE_NOW if self.is_local else _POSTGRES_NOW, sa.Double)


def _parse_url(text: str | None, resources: ExitStack) -> sa.URL:
    text = text or str(platformdirs.user_data_path("gemmwise", appauthor=False) / "gemmwise.db")
    try:
        url = sa.make_url(text) if "://" in text else sa.URL.create("sqlite", database=text)
    except (sa.exc.ArgumentError, ValueError):
        raise InputError("database", f"is not a database URL; {_URL_HINT}") from None
    if url.get_backend_name() == "postgresql":
        return url
    if url.get_backend_name() != "sqlite" or url.host:
        raise InputError("database", f"cannot use {url.render_as_string()}; {_URL_HINT}")
    if url.database and url.database != ":memory:":
        path = Path(url.database).expanduser().absolute()
        path.parent.mkdir(parents=True, exist_ok=True)
    else:
        # Threads and the refit's process cannot share a database that lives in memory.
        path = Path(resources.enter_context(tempfile.TemporaryDirectory())) / "gemmwise.db"
    return url.set(drivername="sqlite", database=str(path))


def _create_engine(url: sa.URL) -> sa.Engine:
    if url.get_backend_name() == "sqlite":
        # Writers that wait their turn must not use up the connections that readers need.
        engine = sa.create_engine(url, connect_args={"timeout": BUSY_TIMEOUT_S}, max_overflow=-1)
        sa.event.listen(engine, "connect", _prepare_sqlite)
        return engine
    try:
        return sa.create_engine(url, pool_pre_ping=True)
    except (ImportError, sa.exc.NoSuchModuleError) as error:
        raise InputError("database", f"needs a driver that is not installed: {error}") from None


def _prepare_sqlite(connection: sqlite3.Connection, _: Any) -> None:
    connection.isolation_level = None  # Or the driver would open deferred transactions.
    deadline = time.monotonic() + BUSY_TIMEOUT_S
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            # Switching to WAL ignores the busy timeout when two first starts collide.
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA foreign_keys = ON")
