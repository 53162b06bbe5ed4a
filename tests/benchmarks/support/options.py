"""The option that chooses the kinds of database."""

from typing import Annotated

import typer

from gemmwise.types.checks import one_of
from gemmwise.types.errors import GemmwiseError
from tests.benchmarks.support.databases import INSTALL_HINT, KINDS, find_programs

Databases = Annotated[
    list[str] | None,
    typer.Option(
        metavar="sqlite|postgresql",
        help="The kind of throwaway database; may be repeated.",
        show_default="both",
    ),
]


def database_kinds(named: list[str] | None) -> list[str]:

    kinds = list(dict.fromkeys(one_of("--database", name, tuple(KINDS)) for name in named or KINDS))
    # Now, rather than after minutes of SQLite.
    if "postgresql" in kinds and find_programs() is None:
        raise GemmwiseError(f"{INSTALL_HINT}; or give --database sqlite")
    return kinds
