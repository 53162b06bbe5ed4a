"""JSON answers."""

from typing import Any

from fastapi.responses import JSONResponse

from gemmwise.types.serialization import to_text


class Json(JSONResponse):
    """Takes the vocabulary's dataclasses as they are. ASCII, so that any text can be echoed."""

    def render(self, content: Any) -> bytes:
        return to_text(content).encode()
