"""`gemmwise serve`."""

import ipaddress
import logging
import signal
import socket
import sys
from typing import Annotated

import typer

from gemmwise.cli import options
from gemmwise.errors import InputError, UnavailableError
from gemmwise.fleet import DEFAULT_LEASE_S

_SHUTDOWN_GRACE_S = 10


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    database: options.Database = None,
    auto_refit: Annotated[
        bool, typer.Option(envvar="GEMMWISE_AUTO_REFIT", help="Refit to new timings unasked.")
    ] = True,
    refit_after: Annotated[
        int,
        typer.Option(
            envvar="GEMMWISE_REFIT_AFTER",
            min=1,
            max=86_400,
            metavar="SECONDS",
            help="How long new timings must pause before that.",
        ),
    ] = 30,
    lease_seconds: Annotated[
        float,
        typer.Option(
            envvar="GEMMWISE_LEASE_SECONDS",
            min=1,
            max=3600,
            help="How long a silent worker keeps its work.",
        ),
    ] = DEFAULT_LEASE_S,
    explore: Annotated[
        bool,
        typer.Option(
            envvar="GEMMWISE_EXPLORE", help="Have idle workers measure what users ask about."
        ),
    ] = False,
) -> None:
    """Start the HTTP service."""
    import uvicorn

    from gemmwise.advisor import Advisor
    from gemmwise.api import create_app

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    # Uvicorn raises the signal again once it has stopped; the advisor must still get to close.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with (
        _bound(host, port) as listener,
        Advisor(database, lease_s=lease_seconds, explore=explore) as advisor,
    ):
        config = uvicorn.Config(
            create_app(advisor, refit_after if auto_refit else None),
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=_SHUTDOWN_GRACE_S,
        )
        listener.listen(config.backlog)
        address, port = listener.getsockname()[:2]
        if warning := exposure_warning(address):
            print(warning, file=sys.stderr)
        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        print(f"Gemmwise is serving at {url} (API docs: {url}/docs)", file=sys.stderr)
        print(f"Database: {advisor.store.database}", file=sys.stderr)
        uvicorn.Server(config).run([listener])


def exposure_warning(address: str) -> str | None:
    if ipaddress.ip_address(address).is_loopback:
        return None
    return (
        f"WARNING: listening on {address}, beyond this machine, with no authentication. Anyone who "
        "can reach the port can commit timings and so change every answer. Keep to a network "
        "that you trust, or put an authenticating proxy in front."
    )


def _bound(host: str, port: int) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (socket.gaierror, UnicodeError):
        raise InputError("--host", f"{host!r} is no address; give one like 127.0.0.1") from None
    family, kind, protocol, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
    # Asyncio turns off Nagle's 40 ms delay only on sockets that name their protocol.
    listener = socket.socket(family, kind, protocol)
    if sys.platform != "win32":
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind(address)
    except OSError as error:
        listener.close()
        raise UnavailableError(
            f"cannot listen on {host} port {port}: {error.strerror}; give another --host or --port"
        ) from None
    return listener
