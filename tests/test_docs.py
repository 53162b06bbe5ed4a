"""The manual's examples run."""

import re
import shlex
from pathlib import Path

from gemmwise.formats.timings_file import parse_timings

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_python_examples(url, monkeypatch):
    monkeypatch.setenv("GEMMWISE_URL", url)
    names = {}
    exec("".join(blocks("api.md", "python")), names)
    assert names["ranking"].configs[0].config == names["best"].config


def test_the_rank_and_estimate_examples(run_gemmwise):
    results = [
        run_gemmwise(*shlex.split(line)[1:]) for line in blocks("cli.md", "sh")[0].splitlines()
    ]
    assert [(result.returncode, result.stderr) for result in results] == [(0, "")] * 3


def test_the_workload_range_and_definition_examples(run_gemmwise, database):
    commands = ("workload", "range", "gpus", "backends")
    lines = [shlex.split(line)[1:] for line in "".join(blocks("cli.md", "sh")).splitlines()]
    results = [run_gemmwise(*w, GEMMWISE_DATABASE_URL=database) for w in lines if w[0] in commands]
    assert [(result.returncode, result.stderr) for result in results] == [(0, "")] * 5


def test_the_timings_file_example():
    [example] = blocks("storage.md", "json")
    assert len(parse_timings(example.encode(), "example").timings) == 3
