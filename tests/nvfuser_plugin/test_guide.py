"""docs/nvfuser.md, against nvFuser's headers. The `built` fixture runs its commands."""

import dataclasses
import re
from pathlib import Path

import pytest

import gemmwise

GUIDE = (Path(__file__).parents[2] / "docs" / "nvfuser.md").read_text()
FIELD = re.compile(r"^ +(?!return|using)(?:}|const \w+\*|\w+) (\w+)(?: = .*)?;$", re.MULTILINE)
FUNCTION = re.compile(r"^ {0,2}(?!return)(?:[\w:<>]+ )+(\w+)\(", re.MULTILINE)
CLASS = re.compile(r"^class (\w+)", re.MULTILINE)


def names(cell):
    return re.findall(r"`([^`]+)`", cell)


def table(*heading):
    """The names in each cell of each row."""
    start = f"| {' | '.join(heading)} |"
    lines = GUIDE[GUIDE.index(start) :].split("\n\n")[0].splitlines()[2:]
    return [[names(cell) for cell in line.split("|")[1:]] for line in lines]


def column(rows, index):
    return {name for row in rows for name in row[index]}


def fields(kind):
    return {field.name for field in dataclasses.fields(kind)}


def test_every_field_of_matmul_params_is_mapped(headers):
    declared = set(FIELD.findall((headers / "matmul_heuristic.h").read_text()))
    rows = table("nvFuser", "`matmul_params`")
    assert column(rows, 0) - {"RowMajor", "ColumnMajor"} == declared - {"other", "attr_hash"}
    assert column(rows, 1) == fields(gemmwise.MatmulParams)


def test_every_field_of_the_plug_ins_interface_is_mapped(headers):
    declared = set(FIELD.findall((headers / "matmul_heuristic_plugin_api.h").read_text()))
    config = table("`KernelConfig`", "`matmul_params`")
    problem = table("`ProblemDescription`", "`Problem`")
    assert column(config + problem, 0) == declared
    assert column(config, 1) <= fields(gemmwise.MatmulParams)
    assert column(problem, 1) <= fields(gemmwise.Problem)


@pytest.mark.parametrize("header", ["matmul.h", "matmul_heuristic.h", "matmul_heuristic_plugin.h"])
def test_every_function_and_class_is_mapped(header, headers):
    source, rows = (headers / header).read_text(), table("nvFuser", "Ours")
    declared = {*FUNCTION.findall(source), *CLASS.findall(source)}
    assert len(declared) >= 3 and declared <= column(rows, 0)
    assert {name.removeprefix("gemmwise.") for name in column(rows, 1)} <= {*gemmwise.__all__}


def test_the_layouts_have_the_headers_numbers(headers):
    source = (headers / "matmul_heuristic_plugin_api.h").read_text()
    rows = re.findall(r"^\| (\d) \| `(\w\w)` \| ([\w ]+) \| `(\w\w)`", GUIDE, re.MULTILINE)
    assert [(name, number) for number, name, *_ in rows] == re.findall(r"(\w\w) = (\d),", source)
    for *_, k_innermost, layout in rows:
        problem = gemmwise.Problem(1, 2, 3, layout=layout)
        assert (problem.a.contiguous_extent == 3) == ("A" in k_innermost)
        assert (problem.b.contiguous_extent == 3) == ("B" in k_innermost)


def test_the_python_example(capsys):
    exec(GUIDE.split("```python\n")[1].split("```")[0], {})
    assert capsys.readouterr().out.startswith("Hopper_64_")
