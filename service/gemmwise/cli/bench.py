"""`gemmwise bench`: the figures in docs/benchmarks.md."""

import typer

from gemmwise.cli.bench_cutlass import cutlass_compiling, cutlass_set
from gemmwise.cli.bench_dashboard import dashboard
from gemmwise.cli.bench_import import import_log
from gemmwise.cli.bench_inductor import inductor
from gemmwise.cli.bench_kernels import compiling, kernels, launch, measure, sweep
from gemmwise.cli.bench_metrics import metrics
from gemmwise.cli.bench_model import custom, discovery, ranking, speed, table, uploads
from gemmwise.cli.bench_serving import faults, service, serving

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
