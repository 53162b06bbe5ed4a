"""`make bench`: the figures in docs/benchmarks.md."""

import sys

import typer

from gemmwise.types.errors import GemmwiseError, InputError
from tests.benchmarks.cutlass.commands import cutlass_compiling, cutlass_set
from tests.benchmarks.faults.commands import faults
from tests.benchmarks.inductor.commands import inductor
from tests.benchmarks.kernels import commands as ours
from tests.benchmarks.metrics.commands import metrics
from tests.benchmarks.model import commands as model
from tests.benchmarks.moe import commands as moe
from tests.benchmarks.nvfuser.commands import nvfuser_duel, nvfuser_sweep
from tests.benchmarks.server.commands import dashboard, import_log, scaling, service, serving

_GROUPS = {
    "The model": (
        *(model.ranking, model.unseen, model.discovery, model.uploads, model.table),
        *(model.custom, model.vendor, model.methods, model.speed, metrics),
        *(model.shipping, model.vendor_fit, model.methods_fit),
    ),
    "The server": (serving, service, scaling, faults, dashboard, import_log),
    "Kernels, without a GPU": (ours.compiling, cutlass_compiling, cutlass_set),
    "Kernels, on a GPU": (
        *(ours.sweep, ours.kernels, ours.matmul, ours.quantised, ours.measure, ours.launch),
        inductor,
    ),
    "nvFuser, on a GPU": (nvfuser_sweep, nvfuser_duel),
    "Mixtures of experts": moe.COMMANDS,
}

app = typer.Typer(
    help='Benchmarks. Run one with: make bench ARGS="COMMAND --help"',
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for group, commands in _GROUPS.items():
    for command in commands:
        app.command("import" if command is import_log else None, rich_help_panel=group)(command)

if __name__ == "__main__":
    try:
        app()
    except (GemmwiseError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
