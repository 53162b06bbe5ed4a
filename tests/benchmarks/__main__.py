"""`gemmwise bench`: the figures in docs/benchmarks.md."""

import typer

from tests.benchmarks.commands.cutlass import cutlass_compiling, cutlass_set
from tests.benchmarks.commands.dashboard import dashboard
from tests.benchmarks.commands.importing import import_log
from tests.benchmarks.commands.inductor import inductor
from tests.benchmarks.commands.kernels import compiling, kernels, launch, measure, sweep
from tests.benchmarks.commands.metrics import metrics
from tests.benchmarks.commands.model import custom, discovery, ranking, speed, table, uploads
from tests.benchmarks.commands.serving import faults, service, serving

app = typer.Typer(
    help="Benchmarks. `sweep`, `kernels`, `measure`, `launch` and `inductor` need a GPU."
)
_OF_THE_MODEL = ranking, discovery, uploads, table, custom, metrics, speed
for command in (*_OF_THE_MODEL, serving, service, faults, dashboard, inductor):
    app.command()(command)
app.command()(cutlass_compiling)
app.command()(cutlass_set)
app.command("import")(import_log)
for of_kernels in (compiling, sweep, kernels, measure, launch):
    app.command()(of_kernels)
