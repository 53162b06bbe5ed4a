"""Makes and revokes access tokens, and holds them in memory so that no request reads one."""

import hashlib
import re
import secrets
import threading
from collections.abc import Collection

from gemmwise.store import Store, Token
from gemmwise.types.checks import nearest, one_of, short_name
from gemmwise.types.errors import ConflictError, InputError, NotFoundError

GRANTED_BY = {
    "read": {"read", "write", "admin"},
    "write": {"write", "admin"},
    "worker": {"worker", "admin"},
    "admin": {"admin"},
}
"""For each scope, those that include it."""

PREFIX = "gemmwise_"
_RANDOM_BYTES = 32
_SECRET = re.compile(f"{PREFIX}[0-9a-f]{{{2 * _RANDOM_BYTES}}}")


def digest_of(secret: str) -> bytes | None:
    """None for what cannot be a token. With 256 random bits, it needs no salt or slow hash."""
    return hashlib.sha256(secret.encode()).digest() if _SECRET.fullmatch(secret) else None


class Keyring:
    def __init__(self, store: Store) -> None:
        self._stored = store.tokens
        self._lock = threading.Lock()
        self._stamp: object = None
        self._known: dict[bytes, Token] = {}
        self.is_required = False
        """Whether there has ever been a token. Nothing makes it false again."""
        self.refresh()

    def refresh(self) -> None:
        """Catch up with what other processes have made or revoked."""
        with self._lock:
            if (stamp := self._stored.stamp()) != self._stamp:
                self._known, self._stamp = self._stored.by_digest(), stamp
                self.is_required |= bool(self._known)

    def find(self, digest: bytes) -> Token | None:
        return self._known.get(digest)

    def all(self) -> tuple[Token, ...]:
        """Oldest first, with the revoked ones."""
        return tuple(self._known.values())

    def create(self, name: str, scopes: Collection[str]) -> tuple[Token, str]:
        """The token and its secret, which is kept nowhere."""
        name = _checked(name)
        chosen = {one_of("scope", scope, GRANTED_BY) for scope in scopes}
        if not chosen:
            raise InputError("scope", f"is missing; give one or more of {', '.join(GRANTED_BY)}")
        secret = PREFIX + secrets.token_hex(_RANDOM_BYTES)
        digest = digest_of(secret)
        assert digest is not None
        token = self._stored.add(name, [scope for scope in GRANTED_BY if scope in chosen], digest)
        if token is None:
            raise ConflictError(
                "name", f"{name} is taken, and stays so once revoked; give another name"
            )
        self.refresh()
        return token, secret

    def revoke(self, name: str) -> Token:
        token = self._stored.revoke(name := _checked(name))
        self.refresh()
        if token is None:
            near = nearest(name, (each.name for each in self.all()))
            fix = f"the nearest are {', '.join(near)}" if near else "this database has none"
            raise NotFoundError("name", f"there is no token {name}; {fix}")
        return token


def _checked(name: str) -> str:
    if PREFIX in name and len(name) > 64:
        raise InputError("name", "got a secret; give its name, from `gemmwise token list`")
    return short_name("name", name)
