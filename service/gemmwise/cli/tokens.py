"""`gemmwise token`: make, list and revoke access tokens, straight on the database."""

import sys
from typing import Annotated

import typer

from gemmwise.cli import options, output
from gemmwise.types.serialization import to_json

app = typer.Typer(help="Make, list and revoke access tokens.", no_args_is_help=True)
Name = Annotated[
    str, typer.Argument(help="Up to 64 letters, digits, _, - and ., and never used before.")
]


@app.command()
def create(
    name: Name,
    scope: Annotated[
        list[str], typer.Option(help="read, write, worker or admin. Repeat it, or use commas.")
    ],
    database: options.Database = None,
    as_json: options.AsJson = False,
) -> None:
    """Make a token and print its secret, this once. From then on, every client needs a token."""
    from gemmwise.engine.stored import StoreEngine

    with StoreEngine(database) as engine:
        token, secret = engine.tokens.create(name, ",".join(scope).split(","))
        where = engine.store.database
    if as_json:
        output.print_json(to_json(token) | {"secret": secret})
        return
    print(
        f"Made the token {token.name} ({', '.join(token.scopes)}) in {where}.\n"
        "Its secret cannot be shown again. Give it to clients as GEMMWISE_TOKEN.",
        file=sys.stderr,
    )
    print(secret)


@app.command("list")
def list_tokens(database: options.Database = None, as_json: options.AsJson = False) -> None:
    """List the tokens, with the revoked ones."""
    from gemmwise.engine.stored import StoreEngine

    with StoreEngine(database, create=False) as engine:
        tokens, where = engine.tokens.all(), engine.store.database
    if as_json:
        output.print_json({"tokens": tokens})
    elif not tokens:
        print(f"{where} has no tokens, so its servers listen on loopback only and ask for none.")
    else:
        rows = [["name", "scopes", "created (UTC)", "revoked (UTC)"]]
        for token in tokens:
            revoked = output.moment(token.revoked_at) if token.revoked_at else ""
            created = output.moment(token.created_at)
            rows.append([token.name, ",".join(token.scopes), created, revoked])
        output.print_table(rows, "<<<<")


@app.command()
def revoke(name: Name, database: options.Database = None, as_json: options.AsJson = False) -> None:
    """Revoke a token. Running servers refuse it within about a second."""
    from gemmwise.engine.stored import StoreEngine

    with StoreEngine(database, create=False) as engine:
        token = engine.tokens.revoke(name)
        was_last = all(each.revoked_at for each in engine.tokens.all())
    if as_json:
        output.print_json(token)
        return
    print(
        f"Revoked {token.name}. Its timings still count; to withdraw them: "
        f"gemmwise retract --source token:{token.name}"
    )
    if was_last:
        print("No live token is left, so servers refuse everyone until you make one.")
