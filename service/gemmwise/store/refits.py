"""Which targets need a refit, and which process may run it. Every process sees the same."""

import contextlib
import threading
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from gemmwise.store.database import Database, Repository
from gemmwise.store.schema import (
    Target,
    matching,
    pending_refits,
    running_refits,
    served_calibrations,
)
from gemmwise.types.errors import UnavailableError

TURN_S = 20.0
"""How long a turn outlives a process that died holding it."""
_POLL_S = 0.25


def mark_pending(connection: sa.Connection, target: Target) -> None:
    """Part of a commit's transaction, so that no timing is stored without it."""
    names, now = target._asdict(), datetime.now(UTC)
    renewal = pending_refits.update().where(*matching(pending_refits, **names))
    if not connection.execute(renewal.values(last_commit_at=now)).rowcount:
        row = names | {"first_commit_at": now, "last_commit_at": now}
        connection.execute(pending_refits.insert().values(row))


class PendingRefits(Repository):
    """The targets with timings that no refit has started on."""

    def add(self, target: Target) -> None:
        with self._database.writing() as connection:
            mark_pending(connection, target)

    def clear(self, target: Target) -> None:
        with self._database.writing() as connection:
            _clear(connection, target)

    def claim(self, quiet_s: float, patience_s: float) -> Target | None:
        """Take a target that no rollback holds, and whose commits have paused for `quiet_s` or
        gone on for `patience_s`. Of several servers, only one gets it."""
        now, columns = datetime.now(UTC), pending_refits.c
        is_held = sa.exists().where(
            served_calibrations.c.held,
            *(served_calibrations.c[name] == columns[name] for name in Target._fields),
        )
        is_due = (columns.last_commit_at <= now - timedelta(seconds=quiet_s)) | (
            columns.first_commit_at <= now - timedelta(seconds=patience_s)
        )
        query = (
            sa.select(*columns[Target._fields])
            .where(is_due, ~is_held)
            .order_by(columns.first_commit_at)
            .limit(1)
        )
        # Usually nothing is due, and finding that out must not take the write lock.
        if not self._database.read(query):
            return None
        with self._database.writing() as connection:
            if (row := connection.execute(query).first()) is None:
                return None
            _clear(connection, Target(*row))
        return Target(*row)


def _clear(connection: sa.Connection, target: Target) -> None:
    connection.execute(pending_refits.delete().where(*matching(pending_refits, **target._asdict())))


class RefitTurns:
    """A lock that expires, so that one process at a time refits a target."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._is_over = running_refits.c.expires_at < database.now

    @contextlib.contextmanager
    def taking(self, target: Target, owner: str) -> Iterator[None]:
        """Wait for the turn, and keep it alive."""
        while not self._take(target, owner):
            time.sleep(_POLL_S)
        ended = threading.Event()
        renewing = threading.Thread(target=self._renew, args=(owner, ended), daemon=True)
        renewing.start()
        try:
            yield
        finally:
            ended.set()
            renewing.join()
            self.end(owner)

    def end(self, owner: str) -> None:
        with self._database.updating() as connection:
            connection.execute(running_refits.delete().where(running_refits.c.owner == owner))

    def running(self) -> list[Target]:
        return self._targets(~self._is_over)

    def recover(self) -> None:
        """The timings of a refit that died are due again."""
        if not self._targets(self._is_over):
            return
        over = running_refits.delete().where(self._is_over)
        with self._database.writing() as connection:
            for row in connection.execute(over.returning(*running_refits.c[Target._fields])).all():
                mark_pending(connection, Target(*row))

    def _targets(self, test: sa.ColumnElement[bool]) -> list[Target]:
        query = sa.select(*running_refits.c[Target._fields]).where(test)
        return [Target(*row) for row in self._database.read(query)]

    def _take(self, target: Target, owner: str) -> bool:
        if target in self.running():
            return False
        own = matching(running_refits, **target._asdict())
        with self._database.writing() as connection:
            connection.execute(running_refits.delete().where(*own, self._is_over))
            if connection.scalar(sa.select(sa.exists().where(*own))):
                return False
            row = target._asdict() | {"owner": owner, "expires_at": self._database.now + TURN_S}
            connection.execute(running_refits.insert().values(row))
        return True

    def _renew(self, owner: str, ended: threading.Event) -> None:
        renewal = running_refits.update().where(running_refits.c.owner == owner)
        while not ended.wait(TURN_S / 5):
            with contextlib.suppress(UnavailableError), self._database.updating() as connection:
                connection.execute(renewal.values(expires_at=self._database.now + TURN_S))
