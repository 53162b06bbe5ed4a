"""Commands that change what a store serves: through a server, or straight on its database."""

from typing import Annotated

import typer

from gemmwise.cli import options, output
from gemmwise.types.reports import CalibrationHistory


def calibrate(
    context: typer.Context,
    gpu: options.Gpu,
    backend: options.Backend = "triton",
    url: options.Url = None,
    database: options.Database = None,
    as_json: options.AsJson = False,
) -> None:
    """Refit the model to the stored timings, and serve the fit if it is no worse."""
    with options.open_store(context) as api:
        report = api.calibrate(gpu, backend=backend)
    if as_json:
        output.print_json(report)
        return
    verdict = "Promoted" if report.promoted else "Kept"
    print(f"{verdict} revision {report.revision} of {report.backend} on {report.gpu}")
    print(f"{report.timings:,} stored timings: {report.reason}")
    for name, score in report.scores.items():
        print(f"  {name}: {round(score, 4):,g}")


def revisions(
    context: typer.Context,
    gpu: options.Gpu,
    backend: options.Backend = "triton",
    url: options.Url = None,
    database: options.Database = None,
    as_json: options.AsJson = False,
) -> None:
    """List the calibrations, with the latest refits and rollbacks."""
    with options.open_store(context) as api:
        history = api.calibrations(gpu, backend=backend)
    (output.print_json if as_json else _print_history)(history)


def rollback(
    context: typer.Context,
    gpu: options.Gpu,
    revision: Annotated[
        str | None, typer.Argument(help="A revision, or `shipped`.", show_default="the one before")
    ] = None,
    backend: options.Backend = "triton",
    url: options.Url = None,
    database: options.Database = None,
    as_json: options.AsJson = False,
) -> None:
    """Serve an earlier calibration again, and pause automatic refits until `calibrate`."""
    with options.open_store(context) as api:
        done = api.roll_back(gpu, revision, backend=backend)
    if as_json:
        output.print_json(done)
        return
    change = "as before" if done.replaced == done.revision else f"in place of {done.replaced}"
    print(f"Serving revision {done.revision} of {done.backend} on {done.gpu}, {change}")
    print("Automatic refits of it are paused until `gemmwise calibrate`.")


def retract(
    context: typer.Context,
    source: Annotated[str | None, typer.Option(help="Such as token:ci or file:a.jsonl.")] = None,
    worker: Annotated[str | None, typer.Option(help="A worker's name.")] = None,
    import_id: Annotated[str | None, typer.Option(help="As the import reported it.")] = None,
    url: options.Url = None,
    database: options.Database = None,
    as_json: options.AsJson = False,
) -> None:
    """Withdraw one import, or all that a source or a worker has sent, and refit without it."""
    with options.open_store(context) as api:
        done = api.retract(source=source, worker=worker, import_id=import_id)
    if as_json:
        output.print_json(done)
        return
    print(f"Retracted {done.timings:,} timings")
    for each in done.refits:
        print(f"For its refit, see: gemmwise revisions --gpu {each.gpu} --backend {each.backend}")


def _print_history(history: CalibrationHistory) -> None:
    rows = [["revision", "kernel version", "timings", "made (UTC)", "state"]]
    for each in history.calibrations:
        made = output.moment(each.created_at) if each.created_at else "shipped"
        state = "served, held by a rollback" if each.held else "served" * each.served
        state = state or "saw retracted timings" * each.tainted
        rows.append([each.revision, each.kernel_version, f"{each.timings:,}", made, state])
    output.print_table(rows, "<<><<")
    events = [
        (each.rolled_back_at, f"rolled back from {each.replaced} to {each.revision}")
        for each in history.rollbacks
    ]
    for refit in history.refits:
        kind = "automatic refit" if refit.automatic else "refit"
        verdict = "promoted" if refit.promoted else "kept"
        events.append((refit.ended_at, f"{kind} {verdict} {refit.revision}: {refit.reason}"))
    if events:
        print()
    for moment, text in sorted(events, reverse=True):
        print(f"{output.moment(moment)}  {text}")
