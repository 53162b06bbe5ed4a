"""Access tokens, as digests. A revoked one keeps its row, so its name is never used again."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from gemmwise.store.database import Repository
from gemmwise.store.schema import in_utc, tokens


@dataclass(frozen=True)
class Token:
    name: str
    scopes: tuple[str, ...]
    created_at: datetime
    revoked_at: datetime | None


class Tokens(Repository):
    def add(self, name: str, scopes: Sequence[str], digest: bytes) -> Token | None:
        """None if the name is taken."""
        row = {"name": name, "scopes": scopes, "digest": digest, "created_at": datetime.now(UTC)}
        with self._database.writing() as connection:
            if connection.scalar(sa.select(sa.exists().where(tokens.c.name == name))):
                return None
            return _token(connection.execute(tokens.insert().values(row).returning(tokens)).one())

    def revoke(self, name: str) -> Token | None:
        """None if there is no such token. One that was revoked before keeps its date."""
        named = tokens.c.name == name
        revocation = tokens.update().where(named, tokens.c.revoked_at.is_(None))
        with self._database.updating() as connection:
            connection.execute(revocation.values(revoked_at=datetime.now(UTC)))
            row = connection.execute(tokens.select().where(named)).first()
        return None if row is None else _token(row)

    def by_digest(self) -> dict[bytes, Token]:
        """Oldest first."""
        rows = self._database.read(tokens.select().order_by(tokens.c.id))
        return {row.digest: _token(row) for row in rows}

    def stamp(self) -> tuple[object, ...]:
        """Changes whenever a token is made or revoked."""
        count = sa.func.count
        query = sa.select(count(), count(tokens.c.revoked_at), sa.func.max(tokens.c.created_at))
        with self._database.reading() as connection:
            return tuple(connection.execute(query).one())


def _token(row: sa.Row[Any]) -> Token:
    revoked_at = row.revoked_at and in_utc(row.revoked_at)
    return Token(row.name, tuple(row.scopes), in_utc(row.created_at), revoked_at)
