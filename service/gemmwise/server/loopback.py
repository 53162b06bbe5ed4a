"""Keeps web pages out of a server that has no tokens, and so trusts whoever is on its machine."""

import functools
import ipaddress
import re
from collections.abc import Iterable, Mapping

from gemmwise.server.errors import Refusal
from gemmwise.types.checks import shown
from gemmwise.types.errors import InputError

_AUTHORITY = re.compile(r"(?P<name>[a-z0-9_.-]+|\[[0-9a-f:.]+\])(:[0-9]{1,5})?")


class LoopbackGuard:
    """Programs send a loopback Host and none of the other headers. Pages cannot forge them."""

    def __init__(self, allowed_hosts: Iterable[str]) -> None:
        self._allowed = {host.lower() for host in allowed_hosts}
        for host in self._allowed:
            if not _name_in(host):
                raise InputError(
                    "--allowed-host",
                    f"got {shown(host)}; give a name such as gemmwise.example.com, with no scheme",
                )

    def check(self, method: str, headers: Mapping[bytes, bytes]) -> None:
        # A page whose name has been rebound to this machine gives that name as the Host.
        host = headers.get(b"host", b"localhost").decode("latin-1").lower()
        if not (_is_loopback(host) or host in self._allowed or _name_in(host) in self._allowed):
            raise Refusal(
                403,
                f"Host: got {shown(host)}, but a server without tokens answers only to localhost; "
                "use that name, start it with --allowed-host, or run `gemmwise token create`",
            )
        if b"origin" in headers:
            origin = headers[b"origin"].decode("latin-1").lower()
            # A proxy may have replaced the Host.
            if origin.partition("://")[2] not in (host, *self._allowed):
                raise _foreign("Origin", origin)
        site = headers.get(b"sec-fetch-site", b"none")
        # An image or a frame sends no Origin. Following a link is harmless, unlike those.
        is_link = method == "GET" and headers.get(b"sec-fetch-dest") == b"document"
        if site not in (b"none", b"same-origin") and not is_link:
            raise _foreign("Sec-Fetch-Site", site.decode("latin-1"))


def _foreign(header: str, value: str) -> Refusal:
    return Refusal(
        403,
        f"{header}: got {shown(value)}, but a server without tokens takes no requests from other "
        "sites' pages; use its own pages, or a program such as curl",
    )


def _name_in(authority: str) -> str:
    found = _AUTHORITY.fullmatch(authority)
    return found["name"] if found else ""


@functools.lru_cache(maxsize=16)
def _is_loopback(authority: str) -> bool:
    """On any port, since a tunnel has its own."""
    name = _name_in(authority)
    try:
        return name == "localhost" or ipaddress.ip_address(name.strip("[]")).is_loopback
    except ValueError:
        return False
