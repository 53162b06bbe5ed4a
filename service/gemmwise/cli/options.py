"""Options that several commands share."""

from typing import Annotated

import typer

from gemmwise.errors import InputError

Gpu = Annotated[str, typer.Option("--gpu", "-g", help="h100, a100, 4090, a CUDA device name, ...")]
Backend = Annotated[str, typer.Option(help="Whose kernels the configs are for.")]
Precision = Annotated[
    str, typer.Option("--precision", "--dtype", "-p", help="bf16, fp16, fp8, ... or letters: TST.")
]
Layout = Annotated[str, typer.Option(help="TN is x @ w.T; TT is a @ b.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, as the HTTP API does.")]
Url = Annotated[str | None, typer.Option(envvar="GEMMWISE_URL", help="Use this Gemmwise server.")]
Database = Annotated[
    str | None,
    typer.Option(
        envvar="GEMMWISE_DATABASE_URL",
        help="An SQLite file or a database URL.",
        show_default="gemmwise.db in your data folder",
    ),
]


def chosen_url(context: typer.Context) -> str | None:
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
