"""Options that several commands share."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import gemmwise
from gemmwise.cli.output import one_line
from gemmwise.types.errors import GemmwiseError, InputError

if TYPE_CHECKING:
    from gemmwise.requests.api import Api

Gpu = Annotated[str, typer.Option("--gpu", "-g", help="h100, a100, 4090, a CUDA device name, ...")]
Backend = Annotated[
    str, typer.Option(help="Whose kernels the configs are for; see `gemmwise backends list`.")
]
Precision = Annotated[
    str, typer.Option("--precision", "--dtype", "-p", help="bf16, fp16, fp8, ... or letters: TST.")
]
Layout = Annotated[str, typer.Option(help="TN is x @ w.T; TT is a @ b.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, as the HTTP API does.")]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", help="The file to write.", show_default="standard output"),
]
Url = Annotated[
    str | None,
    typer.Option(envvar="GEMMWISE_URL", help="Use this server, with the token in GEMMWISE_TOKEN."),
]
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
        help="An SQLite file or a database URL. It outranks GEMMWISE_URL only when it is typed.",
        show_default="gemmwise.db in your data folder",
    ),
]


Shipped = Annotated[
    bool,
    typer.Option("--shipped", help="Answer from the shipped model, with no server or database."),
]


@contextmanager
def opened(context: typer.Context) -> Iterator["Api"]:
    """The server that a command's options name, or else the database."""
    if url := _chosen_url(context):
        with gemmwise.Client(url) as client:
            yield client
        return

    from gemmwise.engine.in_process import InProcess
    from gemmwise.engine.stored import StoreEngine

    with StoreEngine(context.params["database"]) as engine:
        yield InProcess(engine)
        engine.calibrating.wait()  # No server is left to run the refits that it started.


@contextmanager
def consulted(context: typer.Context) -> Iterator["Api"]:
    """The server, or else a database that has something to add, or else the shipped model."""
    is_shipped = context.params.get("shipped")
    for name in ("url", "database"):
        if is_shipped and _is_typed(context, name):
            raise InputError("--shipped", f"cannot go with --{name}; give one of them")
    if not is_shipped and (url := _chosen_url(context)):
        with gemmwise.Client(url) as client:
            yield client
        return

    from gemmwise.engine.in_process import SHIPPED, InProcess

    if is_shipped or not _has_database(context):
        yield SHIPPED
        return

    from gemmwise.engine.stored import StoreEngine

    try:
        engine = StoreEngine(context.params["database"], create=False)
    except GemmwiseError as error:
        error.add_note("--shipped answers without a database")
        raise
    with engine:
        if not engine.is_blank():
            note = f"Using {engine.store.database}; --shipped answers from the shipped model alone."
            print(one_line(note), file=sys.stderr)
        yield InProcess(engine)


def _has_database(context: typer.Context) -> bool:
    """Only a typed one must exist. Telling loads no SQL, which takes longer than an answer."""
    given: str = (context.params["database"] or "").removeprefix("sqlite:///")
    if _is_typed(context, "database") or "://" in given or "?" in given:
        return True
    try:
        return Path(given or _default_database()).exists()
    except ModuleNotFoundError:  # As on a node that has only what measuring needs.
        return False


def _default_database() -> Path:
    import platformdirs

    return platformdirs.user_data_path("gemmwise", appauthor=False) / "gemmwise.db"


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
