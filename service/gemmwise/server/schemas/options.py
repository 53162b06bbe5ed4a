"""The documentation of a request's options. `gemmwise.types.options` checks them."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, create_model

from gemmwise.types.checks import MAX_SIZE
from gemmwise.types.config import MAX_VALUE, RASTERS, SPLIT_K_KINDS
from gemmwise.types.options import constraints, flags, formula, properties

_CLOSED = ConfigDict(extra="forbid")


def _among(names: tuple[str, ...]) -> Any:
    return Literal[names]


def _number(low: int, high: int = MAX_SIZE) -> Any:
    return Annotated[int, Field(ge=low, le=high)]


def _model(name: str, description: str, types: dict[str, Any]) -> Any:
    fields: dict[str, Any] = {field: (kind | None, None) for field, kind in types.items()}
    return create_model(name, __config__=_CLOSED, __doc__=description, **fields)


def _listed(kind: Any) -> Any:
    return Annotated[list[kind], Field(min_length=1, max_length=constraints.MAX_ALLOWED)]


_VALUE = _number(1, MAX_VALUE)
_BOUNDS = _model("Bounds", "Both ends are included.", {"min": _VALUE, "max": _VALUE})

Properties: Any = _model(
    "Properties",
    "What the kernel can do. `GET /v1/backends` shows each backend's own values.",
    dict.fromkeys(properties.PROPERTIES, bool)
    | {name: _among(names) for name, names in properties.ENUMS.items()}
    | {name: _number(*ends) for name, ends in properties.NUMBERS.items()},
)
Constraints: Any = _model(
    "Constraints",
    "Bounds or allowed values for a config's fields, and limits on what it occupies.",
    dict.fromkeys(constraints.CONFIG_FIELDS, _BOUNDS | _listed(_VALUE))
    | dict.fromkeys(constraints.CAPS, _number(1))
    | {
        "kernel": _listed(str),
        "swap_operands": _listed(bool),
        "raster": _listed(_among(RASTERS)),
        "split_k_kind": _listed(_among(SPLIT_K_KINDS)),
        "shared_memory": Annotated[
            str,
            Field(
                max_length=formula.MAX_LENGTH,
                description=f"A CTA's bytes, as arithmetic on {', '.join(formula.VARIABLES)}.",
                examples=["stages * (tile_m * a_bytes + tile_n * b_bytes) * tile_k + 1024"],
            ),
        ],
    },
)
Flags: Any = Annotated[
    list[_among(flags.FLAGS)] | _number(0, 2 ** len(flags.FLAGS) - 1),  # type: ignore[misc]
    Field(description="How to search: names, or their bit mask."),
]
