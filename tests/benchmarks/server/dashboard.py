"""How soon the dashboard redraws in a real browser, with an empty store and with a full one."""

import random
import statistics
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from rich.table import Table

from gemmwise.engine.stored import StoreEngine
from gemmwise.types.problem import Problem
from tests.benchmarks.server import filler
from tests.benchmarks.support.browser import open_chromium
from tests.benchmarks.support.reporting import new_table
from tests.benchmarks.support.server_process import serving

if TYPE_CHECKING:
    from playwright.sync_api import Page

TARGET_MS = 200
_VIEWS = ("explore", "sweep", "workload", "accuracy", "fleet")
_VISITS = 3
# Long enough for the requests that follow a redraw to end, as between a person's inputs.
_PAUSE_MS = 300

# Runs in the page. The clock stops once the frame that shows the answer has been painted.
_TIMED = """async ({label, value, fragment, awaited}) => {
  const frame = () => new Promise(requestAnimationFrame);
  const start = performance.now();
  if (fragment) {
    location.hash = fragment;
  } else {
    const field = document.querySelector(`[aria-label="${label}"]`);
    field.value = value;
    field.dispatchEvent(new Event(field.tagName === "SELECT" ? "change" : "input"));
  }
  const main = document.querySelector("main");
  do await frame();
  while (!main.querySelector("[role=alert]") && (
    main.querySelector("[aria-busy=true]") || !main.textContent.includes(awaited)));
  await new Promise((resolve) => setTimeout(resolve));
  const failure = main.querySelector("[role=alert]");
  if (failure) throw new Error(failure.textContent);
  return performance.now() - start;
}"""

Times = dict[str, list[float]]
"""Milliseconds, by what was done."""


def measure(rows: int, changes: int) -> tuple[Times, Times]:
    """For an empty store and a full one, which take turns. The shapes have timings in the full."""
    empty: Times = {}
    full: Times = {}
    with tempfile.TemporaryDirectory() as folder:
        with StoreEngine(f"{folder}/full.db") as engine:
            timed = filler.fill(engine, rows, failures=1)
        with (
            serving(Path(folder, "empty.db")) as first,
            serving(Path(folder, "full.db")) as second,
            open_chromium() as browser,
        ):
            pages = []
            for server, times in ((first, empty), (second, full)):
                page = browser.new_page(viewport={"width": 1440, "height": 900})
                page.goto(f"{server.url}/#/fleet")
                page.wait_for_selector(".panel")
                pages.append((page, times))
            for view in (*_VIEWS * _VISITS, "explore"):
                for page, times in pages:
                    _note(times, f"open {view}", page, view.title(), fragment=f"#/{view}")
            for problem in random.Random(0).sample(timed, min(changes, len(timed))):
                for page, times in pages:
                    _change_inputs(times, page, problem)
    return empty, full


def render(rows: int, empty: Times, full: Times) -> Table:
    headings = ("empty: median", "slowest", f"{rows:,} synthetic timings: median", "slowest")
    table = new_table("Dashboard", *headings, "target")
    for action in empty:
        figures = (f(each[action]) for each in (empty, full) for f in (statistics.median, max))
        target = "" if action.startswith("open") else f"{TARGET_MS} ms"
        table.add_row(action, *(f"{figure:.0f} ms" for figure in figures), target)
    return table


def _change_inputs(times: Times, page: "Page", problem: Problem) -> None:
    shape = f"{problem.m}x{problem.n}x{problem.k}"
    _note(times, "Explore: type a shape", page, shape, label="Shape (M N K)", value=shape)
    for gpu in ("H200_SXM", filler.GPU):
        _note(times, "Explore: pick a GPU", page, f"on {gpu}", label="GPU", value=gpu)


def _note(times: Times, action: str, page: "Page", awaited: str, **step: str) -> None:
    times.setdefault(action, []).append(page.evaluate(_TIMED, step | {"awaited": awaited}))
    page.wait_for_timeout(_PAUSE_MS)
