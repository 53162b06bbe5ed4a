"""The benchmark's tables."""

import statistics
from collections.abc import Sequence

from rich.console import Group, RenderableType

from tests.benchmarks.inductor.results import ARMS, BLOCK, Result
from tests.benchmarks.support.reporting import new_table


def render(results: Sequence[Result]) -> RenderableType:
    gemms = [result for result in results if result.subject != BLOCK]
    tables = [_by_shape(gemms), _summary(gemms)] if gemms else []
    tables += (_block(result) for result in results if result.subject == BLOCK)
    return Group(*tables, ", ".join(f"{k} {v}" for k, v in results[0].environment.items()))


def triton_speedup(result: Result) -> float | None:
    """Of our best kernel over stock's, cuBLAS aside. Decompose-K counts as a kernel."""
    stock, ours = (result.compiles[arm].best(is_vendor=False) for arm in ("stock", "autotune"))
    if not (stock and ours):
        return None
    return result.runtimes_s[stock.label] / result.runtimes_s[ours.label]


def chosen_speedup(result: Result, arm: str) -> float:
    """Of what the arm compiled in over what stock did, cuBLAS included."""
    return result.runtimes_s[_chosen(result, "stock")] / result.runtimes_s[_chosen(result, arm)]


def _chosen(result: Result, arm: str) -> str:
    best = result.compiles[arm].best()
    return best.label if best else result.compiles[arm].offered[0]


def _by_shape(results: Sequence[Result]) -> RenderableType:
    table = new_table(
        "Autotuning, s: compiling + timing", *ARMS, "best Triton", "ours", "pinned", "speed"
    )
    for result in results:
        compiles = (result.compiles[arm] for arm in ARMS)
        speedup, ours = triton_speedup(result), result.compiles["autotune"].best(is_vendor=False)
        table.add_row(
            result.subject,
            *(f"{each.compiling_s:.2f} + {each.timing_s:.2f}" for each in compiles),
            f"{speedup:.2f}x" if speedup else "-",
            ours.label if ours else "-",
            _chosen(result, "pin"),
            f"{chosen_speedup(result, 'pin'):.2f}x",
        )
    return table


def _summary(results: Sequence[Result]) -> RenderableType:
    table = new_table(f"Over {len(results)} GEMMs", *ARMS)

    def add(name: str, figure: str, form: str, of_stock: bool = False) -> None:
        def value(result: Result, arm: str) -> float:
            own, stock = (getattr(result.compiles[each], figure) for each in (arm, "stock"))
            return float(own / stock if of_stock else own)

        medians = (statistics.median(value(result, arm) for result in results) for arm in ARMS)
        table.add_row(name, *(format(median, form) for median in medians))

    add("median compiling, s", "compiling_s", ".2f")
    add("median timing, s", "timing_s", ".2f")
    add("median autotuning, of stock's", "tuning_s", ".3f", of_stock=True)
    add("the same, less the build of Triton's driver", "recurring_s", ".3f", of_stock=True)
    add("median whole compile, s", "whole_s", ".2f")
    add("median whole compile, of stock's", "whole_s", ".3f", of_stock=True)
    if speedups := list(filter(None, map(triton_speedup, results))):
        mean = statistics.geometric_mean(speedups)
        table.add_row("best Triton kernel's speed, geomean", "1.000", f"{mean:.3f}", "-")
    means = (statistics.geometric_mean(chosen_speedup(r, arm) for r in results) for arm in ARMS)
    table.add_row("chosen kernel's speed, geomean", *(f"{mean:.3f}" for mean in means))
    errors = (max(result.compiles[arm].error for result in results) for arm in ARMS)
    table.add_row("largest error against eager", *(f"{error:.1e}" for error in errors))
    return table


def _block(result: Result) -> RenderableType:
    table = new_table("Transformer block", *ARMS)
    compiles = [result.compiles[arm] for arm in ARMS]
    table.add_row("whole compile, s", *(f"{each.whole_s:.1f}" for each in compiles))
    table.add_row("autotuning, s", *(f"{each.tuning_s:.2f}" for each in compiles))
    table.add_row("run, ms", *(f"{result.runtimes_s[arm] * 1000:.3f}" for arm in ARMS))
    table.add_row("error against fp32", *(f"{each.error:.1e}" for each in compiles))
    table.add_row("difference from stock", *(f"{result.differences[arm]:.1e}" for arm in ARMS))
    return table
