"""The dashboard's pages and static files. They read only the public API."""

import base64
import hashlib
import re
from pathlib import Path, PurePath

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route
from starlette.staticfiles import StaticFiles

_FOLDER = Path(__file__).parent
_FILES = StaticFiles(directory=_FOLDER / "static")
_POLICY = (
    "default-src 'none'; script-src 'self'{hashes}; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": _POLICY.format(hashes=""),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def routes() -> list[Route]:
    return [
        _page("/", "index.html"),
        _page("/docs", "docs.html"),
        Route("/static/{path:path}", _static_file),
    ]


def _page(path: str, name: str) -> Route:
    markup = (_FOLDER / name).read_text(encoding="utf-8")
    # An import map can only be inline, so it is allowed by its hash.
    maps = re.findall(r'<script type="importmap">(.*?)</script>', markup, re.DOTALL)
    digests = (base64.b64encode(hashlib.sha256(each.encode()).digest()).decode() for each in maps)
    policy = _POLICY.format(hashes="".join(f" 'sha256-{digest}'" for digest in digests))

    async def show(_: Request) -> Response:
        return HTMLResponse(markup, headers=_HEADERS | {"Content-Security-Policy": policy})

    return Route(path, show)


async def _static_file(request: Request) -> Response:
    path = PurePath(request.path_params["path"])
    response = await _FILES.get_response(str(path), request.scope)
    response.headers.update(_HEADERS)
    # Browsers refuse a module of any other type, and some systems' tables give them one.
    if path.suffix in (".js", ".mjs"):
        response.headers["Content-Type"] = "text/javascript; charset=utf-8"
    if path.parts[0] == "vendor":  # Their folders carry their versions.
        response.headers["Cache-Control"] = "max-age=31536000, immutable"
    return response
