"""Throwaway databases. PostgreSQL's cluster is made on loopback, with the installed programs."""

import itertools
import os
import random
import re
import secrets
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from gemmwise.types.errors import UnavailableError

INSTALL_HINT = (
    "PostgreSQL's server programs were not found; install them (`apt-get install postgresql`, "
    "`dnf install postgresql-server` or `brew install postgresql`), or put initdb on PATH"
)

_USUAL_PLACES = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "usr/local/pgsql/bin",
    "usr/local/opt/postgresql*/bin",
    "opt/homebrew/opt/postgresql*/bin",
)
_USER = "gemmwise"
# Below the ports of outgoing connections, one of which could take ours during a restart.
_PORTS = range(20_000, 32_768)
_NOT_DURABLE = {"fsync": "off", "synchronous_commit": "off", "full_page_writes": "off"}
# Waits for its input to end, which it does however this process dies.
_CLEANER = 'read -r _; "$1" stop --pgdata "$2/data" --mode immediate; rm -rf "$2"'


def find_programs() -> Path | None:
    """The folder of `initdb` and `pg_ctl`: the one on PATH, or else the newest installed."""
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    found = (path.parent for place in _USUAL_PLACES for path in Path("/").glob(f"{place}/initdb"))
    return max(found, key=lambda path: list(map(int, re.findall(r"\d+", str(path)))), default=None)


class ScratchPostgres:
    """Runs until it is closed or this process ends, and then leaves nothing behind.

    `durable=False` skips the syncs to disk, so that a crash may lose commits. `settings` go into
    postgresql.conf.
    """

    def __init__(self, *, durable: bool = True, settings: Mapping[str, str] | None = None) -> None:
        if (programs := find_programs()) is None:
            raise UnavailableError(INSTALL_HINT)
        self._programs = programs
        self._account = _unprivileged_account()
        self._password = secrets.token_hex(16)
        self._numbers = itertools.count(1)
        self._folder = Path(tempfile.mkdtemp(prefix="gemmwise-postgres-"))
        self._log = self._folder / "log"
        with ExitStack() as resources:
            cleaner = resources.enter_context(self._start_cleaner())
            resources.callback(cleaner.communicate, b"\n")
            self._initialise()
            self.port = _free_port()
            self._configure({**({} if durable else _NOT_DURABLE), **(settings or {})})
            self.start()
            self._resources = resources.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    def create_database(self, *, like: str | None = None, encoding: str = "UTF8") -> str:
        """The URL of a new database: empty, or a clone of the idle one whose URL is `like`."""
        name = f"scratch_{next(self._numbers)}"
        template = _name(like) if like else "template0"
        self._execute("CREATE DATABASE {} TEMPLATE {} ENCODING {}", name, template, encoding)
        return self._url(name)

    def drop_database(self, url: str) -> None:
        self._execute("DROP DATABASE {} WITH (FORCE)", _name(url))

    def start(self) -> None:
        self._run("pg_ctl", "start", "--wait", "--timeout=600", f"--log={self._log}")

    def stop(self, *, crash: bool = False) -> None:
        """A crash ends every process without a checkpoint, so the next start has to recover."""
        mode = "immediate" if crash else "fast"
        self._run("pg_ctl", "stop", "--wait", "--timeout=600", f"--mode={mode}")

    def restart(self, *, crash: bool = False) -> None:
        """The URLs stay the same."""
        self.stop(crash=crash)
        self.start()

    def _url(self, name: str) -> str:
        return f"postgresql://{_USER}:{self._password}@127.0.0.1:{self.port}/{name}"

    def _execute(self, statement: str, *names: str) -> None:
        import psycopg
        from psycopg import sql

        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(sql.SQL(statement).format(*map(sql.Identifier, names)))

    def _start_cleaner(self) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            ["sh", "-c", _CLEANER, "sh", self._programs / "pg_ctl", self._folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
            **self._account,
        )

    def _initialise(self) -> None:
        password_file = self._folder / "password"
        password_file.write_text(self._password)
        if self._account:
            for path in (self._folder, password_file):
                os.chown(path, self._account["user"], self._account["group"])
        access = (f"--username={_USER}", f"--pwfile={password_file}", "--auth=scram-sha-256")
        self._run("initdb", *access, "--encoding=UTF8", "--no-locale", "--no-sync")

    def _configure(self, settings: Mapping[str, str]) -> None:
        own = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": ""}
        with (self._folder / "data" / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in {**own, **settings}.items())

    def _run(self, program: str, *arguments: str) -> None:
        # The user's PGPORT and the like are meant for another server.
        inherited = {name: text for name, text in os.environ.items() if not name.startswith("PG")}
        ended = subprocess.run(
            [self._programs / program, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            cwd="/",
            env=inherited | {"PGDATA": str(self._folder / "data"), "LC_ALL": "C"},
            **self._account,
        )
        if ended.returncode:
            logged = self._log.read_text(errors="replace")[-1000:] if self._log.exists() else ""
            raise UnavailableError(f"{program} failed: {ended.stderr}{logged}")


def _unprivileged_account() -> dict[str, Any]:
    """Options for `subprocess`, since PostgreSQL refuses to run as root."""
    import pwd

    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _free_port() -> int:
    # Not the shared generator, which a seeded caller would make pick the same port as its twin.
    for port in random.SystemRandom().sample(_PORTS, 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise UnavailableError("found no free port on 127.0.0.1 for PostgreSQL")


def _name(url: str) -> str:
    return url.rpartition("/")[2]


KINDS = {"sqlite": "SQLite", "postgresql": "PostgreSQL"}


class ScratchDatabases:
    def __init__(self, folder: Path, postgres: ScratchPostgres | None) -> None:
        self.folder = folder
        self.postgres = postgres
        self._numbers = itertools.count(1)

    def create(self) -> str:
        """The URL or the path of an empty one."""
        if self.postgres:
            return self.postgres.create_database()
        return str(self.folder / f"scratch-{next(self._numbers)}.db")


@contextmanager
def scratch_databases(kind: str) -> Iterator[ScratchDatabases]:
    with ExitStack() as resources:
        folder = resources.enter_context(tempfile.TemporaryDirectory(prefix="gemmwise-bench-"))
        postgres = resources.enter_context(ScratchPostgres()) if kind == "postgresql" else None
        yield ScratchDatabases(Path(folder), postgres)
