"""Who is calling, and whether they may."""

from collections.abc import Iterable, Mapping

from fastapi import Request
from starlette.types import Scope

from gemmwise.engine.shared_read import SharedRead
from gemmwise.engine.tokens import GRANTED_BY, PREFIX, Keyring, digest_of
from gemmwise.requests.base import Caller
from gemmwise.server.errors import Refusal
from gemmwise.server.loopback import LoopbackGuard
from gemmwise.server.rules import Rule
from gemmwise.store import Token
from gemmwise.types.reports import TOKEN_SOURCE

_TOKEN = "gemmwise.token"
_REMEMBERED_UNKNOWN = 4096


def caller_of(request: Request) -> Caller:
    """Until there are tokens, everyone is an admin, and is known by their address."""
    if token := request.scope.get(_TOKEN):
        return Caller(f"{TOKEN_SOURCE}{token.name}", tuple(token.scopes))
    return Caller(f"address:{request.client.host if request.client else 'unknown'}")


class Access:
    def __init__(self, keyring: Keyring, allowed_hosts: Iterable[str]) -> None:
        self._keyring = keyring
        self._guard = LoopbackGuard(allowed_hosts)
        self._unknown: set[bytes] = set()
        self.catch_up = SharedRead(keyring.refresh)

    async def check(self, request: Scope, headers: Mapping[bytes, bytes], rule: Rule) -> None:
        """Raise unless the caller may use the route."""
        if rule.scope is None:
            return
        scheme, _, secret = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
        secret = secret.strip() if scheme.lower() == "bearer" else ""
        digest = digest_of(secret)
        token = digest and (self._keyring.find(digest) or await self._find_new(digest))
        if not self._keyring.is_required:
            self._guard.check(request["method"], headers)
            return
        fix = f"`gemmwise token create NAME --scope {rule.scope}` on the server makes one"
        if not secret:
            problem = "is missing; send `Authorization: Bearer TOKEN`, or set GEMMWISE_TOKEN"
            raise _refusal(401, f"{problem}; {fix}")
        if not token:
            known = "is not one of this server's" if digest else f"is not a whole {PREFIX} token"
            raise _refusal(401, f"{known}; copy it again, or {fix}", "invalid_token")
        request[_TOKEN] = token
        if token.revoked_at:
            raise _refusal(401, f"{token.name} was revoked; use another; {fix}", "invalid_token")
        if GRANTED_BY[rule.scope].isdisjoint(token.scopes):
            raise _refusal(
                403,
                f"{token.name} has the scope {' and '.join(token.scopes)}, but {rule.method} "
                f"{rule.route} needs {rule.scope}; use another; {fix}",
                "insufficient_scope",
            )

    async def _find_new(self, digest: bytes) -> Token | None:
        """A token works as soon as it is made. One that was not there then never will be."""
        if digest in self._unknown:
            return None
        await self.catch_up()
        if (token := self._keyring.find(digest)) is None:
            if len(self._unknown) >= _REMEMBERED_UNKNOWN:
                self._unknown.clear()
            self._unknown.add(digest)
        return token


def _refusal(status: int, reason: str, code: str | None = None) -> Refusal:
    """With the challenge of RFC 6750."""
    challenge = 'Bearer realm="gemmwise"' + (f', error="{code}"' if code else "")
    return Refusal(status, f"token: {reason}", {"WWW-Authenticate": challenge})
