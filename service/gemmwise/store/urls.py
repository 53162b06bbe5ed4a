"""What `--database` may say. No message here repeats it, since it may hold a password."""

import re

import platformdirs
import sqlalchemy as sa

from gemmwise.types.errors import InputError

_HINT = "give a file's path, sqlite:///gemmwise.db or postgresql://USER:PASSWORD@HOST/DATABASE"
_MEANT_FOR_POSTGRES = re.compile(r"^\s*postgres(ql)?(\+\w+)?:|(^|\s)(host|dbname|password)=")


def parse_url(text: str | None, field: str) -> sa.URL:
    """With the driver that Gemmwise uses. By default, the file in the user's data folder."""
    text = text or str(platformdirs.user_data_path("gemmwise", appauthor=False) / "gemmwise.db")
    if "://" not in text and not _MEANT_FOR_POSTGRES.search(text):
        return sa.URL.create("sqlite", database=text)
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise InputError(field, f"is not a database URL; {_HINT}") from None
    if url.get_backend_name() == "sqlite" and not url.host:
        return url.set(drivername="sqlite")
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise InputError(field, f"is neither an SQLite file nor a PostgreSQL database; {_HINT}")
    # The rest of such a password would be taken for the host, and shown.
    if text.count("@") > 1:
        raise InputError(field, "has more than one @; within a name or a password, write %40")
    return url.set(drivername="postgresql+psycopg")


def without_secrets(url: sa.URL) -> str:
    """The query may hold passwords too."""
    place = {name: value for name, value in url.query.items() if name in ("host", "port")}
    return url.set(drivername=url.get_backend_name(), query=place).render_as_string()
