"""Requests whose body is a file."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any, BinaryIO, ClassVar

from gemmwise.formats.headings import checked_columns
from gemmwise.formats.source import PER_SECOND, Facts
from gemmwise.formats.triton_knobs import checked_names, parse_names
from gemmwise.formats.typed import parse_counts
from gemmwise.hardware.gpus import Gpu
from gemmwise.requests import fields
from gemmwise.requests.base import Field, R, Request, Route
from gemmwise.types import plans, shapes
from gemmwise.types.errors import InputError
from gemmwise.types.reports import ImportReport
from gemmwise.types.shapes import Content
from gemmwise.types.workloads import MAX_PROBLEMS


def _pairs(check: Callable[[Any], Mapping[str, str]], doc: str) -> Field:
    """A mapping in Python, and `a=b,c=d` in a query."""
    return Field(
        lambda name, value: check(parse_names(name, value) if isinstance(value, str) else value),
        doc,
        write=lambda mapping: ",".join(map("=".join, mapping.items())),
    )


Tokens = Annotated[
    Iterable[int],
    Field(
        lambda name, n: shapes.token_counts(parse_counts(name, n) if isinstance(n, str) else n),
        f"For a model: up to {shapes.MAX_TOKEN_COUNTS} counts of tokens in a forward pass.",
        {"examples": ["1,512"]},
        write=lambda counts: ",".join(map(str, counts)),
    ),
]
TensorParallel = Annotated[int, fields.whole("For a model: how many GPUs share each layer.")]
ExpertParallel = Annotated[
    int,
    fields.whole("For a model: among how many GPUs its experts are divided, each keeping some."),
]
Like = Annotated[str, fields.text("For a model: a known `model_type` that has the same layers.")]
Columns = Annotated[
    Mapping[str, str],
    _pairs(checked_columns, "For a table: what its headings mean, as in `B=batch,type=ignore`."),
]
Key = Annotated[str, Field(doc="For Triton's autotuner: what its key holds, as in `m,n,k`.")]


@dataclass(kw_only=True)
class FileRequest(Request[R]):
    precision: fields.Precision | None = None
    layout: fields.Layout | None = None
    scaling: fields.Scaling | None = None
    scale_block: fields.ScaleBlock | None = None
    zero_points: fields.ZeroPoints = False
    tokens: Tokens | None = None
    tensor_parallel: TensorParallel = 1
    expert_parallel: ExpertParallel = 1
    like: Like | None = None
    columns: Columns | None = None
    key: Key | None = None

    content_type: ClassVar[str] = "application/octet-stream"
    max_bytes: ClassVar[int]
    """Of what is sent to a server."""
    file_field: ClassVar[str]
    """What errors call the file."""
    file_doc: ClassVar[str]
    file_example: ClassVar[str]

    def file(self) -> Content | BinaryIO:
        raise NotImplementedError

    def facts(self) -> Facts:
        given = self.values()
        if given.get("gpu") is not None:
            given["gpu"] = str(fields.GPU.write(given["gpu"]))
        return Facts(**given)


@dataclass
class ReadShapesRequest(FileRequest[shapes.ShapeList]):
    """The GEMMs in a typed shape, a table, a log, a TunableOp file, a `torch.profiler` trace,
    CUTLASS's files or a Hugging Face `config.json`. In Python, give a file's bytes or its `Path`;
    or a model's folder as a `Path`, or its id.

    `precision` and `layout` apply where it gives none, and are otherwise bf16 and TN. For a model
    they outrank its own, and `tokens` and the parallelism apply. `scaling`, `scale_block` and
    `zero_points` apply to the problems that can have them, where it is silent about them.
    """

    content: Content | BinaryIO

    routes = (Route("POST", "/v1/shapes", "read", "analyse", name="list_shapes"),)
    max_bytes = shapes.MAX_SENT_BYTES
    file_field = "shapes"
    file_doc = (
        f"At most {shapes.MAX_BYTES >> 20} MiB, {shapes.MAX_ROWS:,} rows and "
        f"{shapes.MAX_ENTRIES:,} distinct ones. A trace or a log may have {max_bytes >> 20} MiB, "
        f"and unpack to {shapes.MAX_SENT_TRACE_BYTES >> 30} GiB."
    )
    file_example = "layer,m,n,k,repeat\nqkv,16,6144,4096,32\n"

    def file(self) -> Content | BinaryIO:
        return self.content


def _gpus(name: str, given: object) -> list[Any]:
    if isinstance(given, str):
        given = [each for part in given.split(",") if (each := part.strip())]
    gpus = list(given) if isinstance(given, Iterable) else [given]
    if not 1 <= len(gpus) <= plans.MAX_GPUS:
        raise InputError(name, f"has {len(gpus):,} names; give 1 to {plans.MAX_GPUS}")
    return gpus


@dataclass
class PlanRequest(FileRequest[plans.Plan]):
    """A model, or any list of shapes, priced layer by layer on each of several GPUs.

    It reads what `/v1/shapes` reads. Where a GPU lacks a model's format, it prices what the serving
    engines run there. Layers that cannot run are listed as skipped. It says whether the weights
    fit, and gives all of this as a CSV that it can read again.
    """

    content: Content | BinaryIO
    gpus: Annotated[
        Iterable[Gpu | str | int] | Gpu | str,
        Field(
            _gpus,
            f"Up to {plans.MAX_GPUS}, each with up to {plans.MAX_PASSES} counts of `tokens`.",
            {"examples": ["h100,b200"]},
            write=lambda gpus: ",".join(str(fields.GPU.write(gpu)) for gpu in gpus),
        ),
    ]
    _: KW_ONLY
    backend: fields.Backend = "triton"
    method: fields.Method = "profiler"
    cache: fields.Cache = "cold"

    routes = (Route("POST", "/v1/plans", "read", "analyse"),)
    size_field = file_field = ReadShapesRequest.file_field
    max_bytes = ReadShapesRequest.max_bytes
    file_doc = f"As for `/v1/shapes`, with up to {MAX_PROBLEMS:,} distinct problems."
    file_example = ReadShapesRequest.file_example

    def file(self) -> Content | BinaryIO:
        return self.content

    def facts(self) -> Facts:
        return Facts(**{name: getattr(self, name) for name in FileRequest.fields()})


@dataclass
class ImportFileRequest(FileRequest[ImportReport]):
    """Commit a file's timings, or list its shapes. Bad rows are skipped, and none is stored twice.

    The format is recognised from the content. The other fields supply only what the file lacks.
    """

    path: str | os.PathLike[str] | BinaryIO
    gpu: Annotated[
        Gpu | str | int | None, fields.GPU.about("Checked against any GPU that the file names.")
    ] = None
    _: KW_ONLY
    backend: Annotated[str | None, Field(doc="Whose kernels were timed.")] = None
    bias: Annotated[bool | None, fields.flag("Whether a log's addmm added a row or a matrix.")] = (
        None
    )
    unit: Annotated[str | None, fields.choice(PER_SECOND, "Of a table's times.")] = None
    method: fields.Method | None = None
    cache: fields.Cache | None = None
    kernel: Annotated[str | None, Field(doc="The kernel's family, such as `tiled`.")] = None
    names: Annotated[
        Mapping[str, str] | None,
        _pairs(checked_names, "Unusual names of knobs: `tile_m=ROWS,...`."),
    ] = None

    wait_s = math.inf
    routes = (Route("POST", "/v1/imports", "write", "learn", errors=(409,)),)
    max_bytes = 2**31
    file_field = "body"
    file_doc = f"At most {max_bytes >> 20:,} MiB, as sent and unpacked."
    file_example = (
        "m,n,k,precision,layout,kernel,tile_m,tile_n,tile_k,stages,warps,runtime_us\n"
        "4096,4096,4096,bf16,TN,tma,128,256,64,3,8,190\n"
    )

    def file(self) -> Content | BinaryIO:
        return Path(self.path) if isinstance(self.path, str) else self.path
