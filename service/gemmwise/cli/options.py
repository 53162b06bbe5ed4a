"""Options that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import gemmwise
from gemmwise.types.errors import InputError

if TYPE_CHECKING:
    from gemmwise.cli.direct import Direct

Gpu = Annotated[str, typer.Option("--gpu", "-g", help="h100, a100, 4090, a CUDA device name, ...")]
Backend = Annotated[str, typer.Option(help="Whose kernels the configs are for.")]
Precision = Annotated[
    str, typer.Option("--precision", "--dtype", "-p", help="bf16, fp16, fp8, ... or letters: TST.")
]
Layout = Annotated[str, typer.Option(help="TN is x @ w.T; TT is a @ b.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, as the HTTP API does.")]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", help="The file to write.", show_default="standard output"),
]
Url = Annotated[str | None, typer.Option(envvar="GEMMWISE_URL", help="Use this Gemmwise server.")]
ServerUrl = Annotated[
    str | None,
    typer.Option(envvar="GEMMWISE_URL", help="The server.", show_default="http://127.0.0.1:8000"),
]
LogFormat = Annotated[
    str, typer.Option(envvar="GEMMWISE_LOG_FORMAT", metavar="text|json", help="Of the log.")
]
Database = Annotated[
    str | None,
    typer.Option(
        envvar="GEMMWISE_DATABASE_URL",
        help="An SQLite file or a database URL.",
        show_default="gemmwise.db in your data folder",
    ),
]


@contextmanager
def opened(context: typer.Context) -> Iterator["gemmwise.Client | Direct"]:
    """The server that a command's options name, or else the database."""
    if url := _chosen_url(context):
        with gemmwise.Client(url) as client:
            yield client
        return

    from gemmwise.cli.direct import Direct
    from gemmwise.engine import Engine

    with Engine(context.params["database"]) as engine:
        yield Direct(engine)


def _chosen_url(context: typer.Context) -> str | None:
    """The server to use, or None for the database. An option outranks the environment."""
    url: str | None = context.params["url"]
    if not _is_typed(context, "database"):
        return url
    if _is_typed(context, "url"):
        raise InputError("--url", "cannot go with --database; give one of them")
    return None


def _is_typed(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"
