"""Lets one process at a time refit a target, however many share the database."""

import contextlib
import threading
import time
from collections.abc import Iterator

import sqlalchemy as sa

from gemmwise.store import pending
from gemmwise.store.database import Database
from gemmwise.store.schema import Target, matching, running_refits
from gemmwise.types.errors import UnavailableError

TURN_S = 20.0
"""How long a turn outlives a process that died holding it."""
_POLL_S = 0.25


class RefitTurns:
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
                pending.mark(connection, Target(*row))

    def _targets(self, test: sa.ColumnElement[bool]) -> list[Target]:
        query = sa.select(*running_refits.c[Target._fields]).where(test)
        with self._database.reading() as connection:
            return [Target(*row) for row in connection.execute(query)]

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
