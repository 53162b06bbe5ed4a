"""`gemmwise nvfuser`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from gemmwise.types.checks import file_name

app = typer.Typer(help="Choose nvFuser's matmul parameters.", no_args_is_help=True)


@app.command()
def build_plugin(
    output: Annotated[Path, typer.Option("--output", "-o", help="The library to write.")] = Path(
        "libgemmwise_nvfuser.so"
    ),
    include: Annotated[
        Path | None,
        typer.Option(help="nvFuser's package, include folder or clone; else the installed one."),
    ] = None,
) -> None:
    """Build the library for NVFUSER_MATMUL_HEURISTIC_PLUGIN.

    It needs the headers of libcurl and of nlohmann's JSON library, and obeys CXX and CXXFLAGS.
    """
    from gemmwise.integrations.nvfuser import building

    header = building.find_header(include)
    building.build_plugin(header, output)
    print(file_name(f"Built {output} against {header}"), file=sys.stderr)
    print(f"export NVFUSER_MATMUL_HEURISTIC_PLUGIN={file_name(shlex.quote(str(output.resolve())))}")
