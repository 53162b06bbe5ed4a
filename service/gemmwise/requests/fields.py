"""The fields that many requests have."""

import json
from collections.abc import Callable, Collection
from typing import Annotated, Any, TypeVar

from gemmwise.formats.typed import read_flag, read_scaling, read_size
from gemmwise.hardware.gpus import Gpu
from gemmwise.requests.base import Field
from gemmwise.types import checks, options
from gemmwise.types.arguments import ProblemLike, as_problem
from gemmwise.types.errors import InputError
from gemmwise.types.layout import parse_layout
from gemmwise.types.precision import parse_precision
from gemmwise.types.quantisation import SCALINGS
from gemmwise.types.timing import CACHE_STATES, METHODS

T = TypeVar("T")


def whole(doc: str | None = None, low: int = 1, high: int = checks.MAX_SIZE) -> Field:
    def read(name: str, value: object) -> int:
        number = read_size(name, value) if isinstance(value, str) else value
        return checks.whole_number(name, number, low, high)

    return Field(read, doc, {"minimum": low} | ({"maximum": high} if high < checks.MAX_ID else {}))


def choice(names: Collection[str], doc: str) -> Field:
    return Field(lambda name, value: checks.one_of(name, value, names), doc, {"enum": list(names)})


def flag(doc: str) -> Field:
    def read(name: str, value: object) -> bool:
        return read_flag(name, value) if isinstance(value, str) else checks.flag(name, value)

    return Field(read, doc)


def text(doc: str | None = None, limit: int = 255) -> Field:
    return Field(lambda name, value: checks.printable(name, value, limit), doc)


def as_text(value: Any) -> Any:
    """Versions are often sent as numbers."""
    return json.dumps(value) if isinstance(value, int | float) else value


def version(doc: str) -> Field:
    return Field(lambda name, value: checks.printable(name, as_text(value)), doc)


def within(parent: str, read: Callable[[Any], T], value: object) -> T:
    """Read a nested object, locating its errors as `problem.m` or `timings[3].config`."""
    try:
        return read(value)
    except InputError as error:
        if error.field in (parent, "timing", "skippedproblem"):
            raise type(error)(parent, error.reason) from None
        raise error.within(parent) from None


def _option(shape: str) -> Field:
    def read(name: str, value: object) -> Any:
        return options.as_options(**{name: value}).to_dict().get(name)

    return Field(read, shape=shape)


GPU = Field(
    doc="A listed GPU's name, a CUDA device name or a short form such as `h100`, in any case.",
    schema={"examples": ["h100"]},
    shape="GpuName",
    write=lambda gpu: gpu.name if isinstance(gpu, Gpu) else gpu,
)
BACKEND = Field(
    doc="Whose kernels: a listed backend, such as `cutlass3`.", schema={"examples": ["triton"]}
)
PRECISION = Field(
    lambda _, value: str(parse_precision(value)),
    "A dtype (`bf16`, `fp8`), its letters (`TST`), or a quantised format: `w4a16`, `w4a16_fp16`, "
    "`mxfp4_w4a16`, `mxfp8`, `mxfp4` or `nvfp4`.",
    {"examples": ["bf16"]},
)
SCALING = Field(
    lambda name, value: checks.one_of(name, read_scaling(value), (*SCALINGS, "none")),
    "The scales of 8-bit inputs. `block` is for fp8: one for each 1x128 of A and 128x128 of B.",
    {"enum": [*SCALINGS, "none"]},
)
SCALE_BLOCK = whole("For `w4a16`: how many weights along k share a scale; 32, 64 or else 128.")
ZERO_POINTS = flag("For `w4a16`: whether each block has a zero point, as in AWQ.")
LAYOUT = Field(
    lambda _, value: str(parse_layout(value)),
    "`TN` is `x @ w.T`; `TT` is `a @ b`. Add `_COL_MAJOR` for a column-major output.",
    {"examples": ["TN"]},
)

AGpu = Annotated[Gpu | str | int, GPU]
Backend = Annotated[str, BACKEND]
Precision = Annotated[str, PRECISION]
Scaling = Annotated[str, SCALING]
ScaleBlock = Annotated[int, SCALE_BLOCK]
ZeroPoints = Annotated[bool, ZERO_POINTS]
Layout = Annotated[str, LAYOUT]
Method = Annotated[str, choice(METHODS, "How times are taken.")]
Cache = Annotated[str, choice(CACHE_STATES, "The state of the L2 cache at each run.")]
Offset = Annotated[int, whole("How many to skip.", 0, checks.MAX_ID)]
AProblem = Annotated[ProblemLike, Field(lambda _, value: as_problem(value), shape="Problem")]
Properties = Annotated[options.PropertiesLike, _option("Properties")]
Flags = Annotated[options.FlagsLike, _option("Flags")]
Constraints = Annotated[options.ConstraintsLike, _option("Constraints")]

EXAMPLE_PROBLEM = {"m": 4096, "n": 4096, "k": 4096, "precision": "bf16"}
EXAMPLE_CONFIG = {
    "kernel": "tma", "tile_m": 128, "tile_n": 256, "tile_k": 64, "stages": 3, "warps": 8,
}  # fmt: skip
