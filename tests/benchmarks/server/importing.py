"""Imports a large, generated Inductor log with the command, through a real server."""

import itertools
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.table import Table

import gemmwise
from gemmwise.types.errors import GemmwiseError
from gemmwise.types.problem import Problem
from tests.benchmarks.support.reporting import new_table
from tests.benchmarks.support.server_process import peak_resident_bytes, serving

_MB = 10**6
_GPU = "h100"
_RANKS = 8
_CHOICES = 9
_TRAINING = (
    "[rank{rank}]:2026-01-14 08:44:05,359 INFO step {step}: loss 2.3125, grad_norm 0.4182, "
    "memory 61.20GiB (77.32%), 9,120 tokens/s\n"
)


@dataclass(frozen=True)
class Outcome:
    share: float
    size: int
    timings: int
    seconds: float
    again_seconds: float
    idle_server_bytes: int | None
    server_bytes: int | None
    command_bytes: int | None


def measure(megabytes: float, share: float, shapes: int) -> Outcome:
    """`share` of the log's bytes are AUTOTUNE blocks, and the rest a training run's lines."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "train.log")
        timings = _write_log(log, int(megabytes * _MB), share, shapes)
        with serving(Path(folder, "gemmwise.db")) as server:
            idle = server.peak_resident_bytes()
            seconds, command_bytes = _import(log, server.url, timings)
            again_seconds, _ = _import(log, server.url, 0)
            peaks = idle, server.peak_resident_bytes(), command_bytes
            return Outcome(share, log.stat().st_size, timings, seconds, again_seconds, *peaks)


def render(outcomes: Sequence[Outcome]) -> Table:
    table = new_table(
        "Blocks' share", "log MB", "timings", "seconds", "MB/s", "seconds again",
        "idle server MB", "server's peak MB", "command's peak MB",
    )  # fmt: skip
    for each in outcomes:
        peaks = each.idle_server_bytes, each.server_bytes, each.command_bytes
        table.add_row(
            f"{each.share:.0%}",
            f"{each.size / _MB:,.0f}",
            f"{each.timings:,}",
            f"{each.seconds:.1f}",
            f"{each.size / _MB / each.seconds:.1f}",
            f"{each.again_seconds:.1f}",
            *(f"{peak / _MB:,.0f}" if peak else "" for peak in peaks),
        )
    return table


def _import(log: Path, url: str, expected: int) -> tuple[float, int | None]:
    """The seconds that the command took, and its peak memory."""
    command = [sys.executable, "-m", "gemmwise", "import", str(log), "--gpu", _GPU, "--json"]
    answer, start, peak = log.with_suffix(".json"), time.perf_counter(), None
    with answer.open("w") as out, subprocess.Popen([*command, "--url", url], stdout=out) as process:
        while process.poll() is None:
            peak = peak_resident_bytes(process.pid) or peak
            time.sleep(0.05)
    seconds = time.perf_counter() - start
    if process.returncode:
        raise GemmwiseError(f"the import ended with code {process.returncode}")
    report = json.loads(answer.read_text())
    if (added := report["accepted"] + report["vendor"]) != expected:
        raise GemmwiseError(f"the import added {added:,} timings, not {expected:,}")
    return seconds, peak


def _write_log(path: Path, size: int, share: float, shapes: int) -> int:
    """Gives the number of timings."""
    blocks, written, in_blocks, timings = _blocks(shapes), 0, 0, 0
    with path.open("w") as file:
        for step in itertools.count():
            if written >= size:
                break
            if in_blocks <= share * written:
                lines = next(blocks)
                text = "".join(f"[rank{step % _RANKS}]:{line}\n" for line in lines)
                in_blocks, timings = in_blocks + len(text), timings + _CHOICES + 1
            else:
                text = _TRAINING.format(rank=step % _RANKS, step=step)
            written += file.write(text)
    return timings


def _blocks(shapes: int) -> Iterator[list[str]]:
    """The times are the model's own estimates with noise, since they must be plausible."""
    dice = random.Random(0)
    sizes = [dice.choices(range(512, 8193, 64), k=3) for _ in range(shapes)]
    problems = [Problem(m, n, k) for m, n, k in sizes]
    rankings = (gemmwise.rank(each, _GPU, backend="inductor", count=100) for each in problems)
    for ranking in itertools.cycle(rankings):
        tiled = [entry for entry in ranking.configs if entry.config.kernel == "tiled"][:_CHOICES]
        choices = [(tiled[0].runtime_s, "mm", "")]
        for number, entry in enumerate(tiled):
            config = entry.config
            parameters = (
                f"ACC_TYPE='tl.float32', ALLOW_TF32=False, BLOCK_K={config.tile_k}, "
                f"BLOCK_M={config.tile_m}, BLOCK_N={config.tile_n}, EVEN_K=True, GROUP_M=8, "
                f"USE_FAST_ACCUM=False, num_stages={config.stages}, num_warps={config.warps}"
            )
            choices.append((entry.runtime_s, f"triton_mm_{number}", parameters))
        timed = sorted((s * 1000 * dice.uniform(1, 1.1), name, text) for s, name, text in choices)
        m, n, k = ranking.problem.m, ranking.problem.n, ranking.problem.k
        yield [
            f"AUTOTUNE mm({m}x{k}, {k}x{n})",
            f"strides: [{k}, 1], [1, {k}]",
            "dtypes: torch.bfloat16, torch.bfloat16",
            *(f"  {name} {ms:.4f} ms {timed[0][0] / ms:.1%} {text}" for ms, name, text in timed),
            "SingleProcess AUTOTUNE benchmarking takes 0.8 seconds for 20 choices",
        ]
