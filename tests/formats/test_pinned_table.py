import dataclasses
import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gemmwise
from gemmwise import InputError, Problem, read_table, write_table
from gemmwise.formats.pinned_table import table_text

PROBLEMS = [
    Problem(16, 4096, 4096, bias=True),
    Problem(512, 768, 768, precision="fp16", layout="TT"),
    Problem(64, 64, 64, groups=(16, 48), group_axis="m"),
    Problem(64, 64, 64, precision="fp8"),
]
# Later releases must go on reading this, so it is never regenerated.
VERSION_1 = """{"format": "gemmwise-table", "version": 1, "gpu": "H100_SXM", "backend": "inductor",
"revision": "abc", "method": "profiler", "cache": "cold", "rankings": [
{"problem": {"m": 8, "n": 16, "k": 32, "batch": 1, "precision": "TST", "layout": "TN_ROW_MAJOR"},
 "configs": [{"config": {"kernel": "tiled", "tile_m": 16, "tile_n": 16, "tile_k": 32, "stages": 2,
 "warps": 1}, "runtime_s": 2e-06, "runtime_range_s": [1e-06, 3e-06], "basis": "measured"}],
 "vendor": {"runtime_s": 1e-06, "basis": "calibrated"}, "prefer_vendor": true}], "refused": []}"""


@pytest.fixture(scope="module")
def table():
    return gemmwise.pin_table(PROBLEMS, "a100", count=2)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "table.json"

    def read(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path)

    return read


def test_a_table_holds_the_rankings_of_exactly_its_problems(table):
    for problem in PROBLEMS[:3]:
        asked, pinned = gemmwise.rank(problem, "a100", count=2), table.ranking(problem)
        assert [e.config for e in pinned.configs] == [e.config for e in asked.configs]
        assert pinned.configs[0].runtime_s == pytest.approx(asked.configs[0].runtime_s, rel=1e-3)
        assert (pinned.prefer_vendor, pinned.revision) == (asked.prefer_vendor, table.revision)
    assert table.ranking((16, 4096, 4096)) is None
    [refused] = table.refused
    assert (refused.problem, "no fp8" in refused.reason) == (PROBLEMS[3], True)


def test_the_file_reads_back_and_has_a_line_for_each_problem(table, tmp_path, read):
    write_table(table, tmp_path / "table.json")
    text = (tmp_path / "table.json").read_text()
    assert read(text) == read(gzip.compress(text.encode("utf-16"))) == table
    lines = [json.loads(line.rstrip(",")) for line in text.splitlines() if '"problem"' in line]
    assert lines == json.loads(text)["rankings"] + json.loads(text)["refused"]


@settings(max_examples=10)
@given(st.permutations(PROBLEMS * 2))
def test_order_and_repeats_change_no_byte(table, problems):
    assert table_text(gemmwise.pin_table(problems, "a100", count=2)) == table_text(table)


def test_version_1_opens_with_fields_that_were_added_later(read):
    table = read(VERSION_1.replace('"basis"', '"later": 1, "basis"'))
    ranking = table.ranking((8, 16, 32))
    assert (ranking.backend, ranking.prefer_vendor) == ("inductor", True)
    assert str(ranking.configs[0].config) == "tiled 16x16x32 stages=2 warps=1"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "version 2, and this release reads up to 1; upgrade"),
        ('"version": 1', '"version": "x"', "version: got 'x'"),
        ("gemmwise-table", "other", "is no pinned table"),
        ('"refused": []}', "", "not valid JSON"),
        ('"revision": "abc",', "", "revision: got None"),
        ("2e-06", "NaN", r"rankings\[0\]\.configs\[0\]\.runtime_s: got nan"),
        ('"tile_m": 16', '"tile_m": 0', r"rankings\[0\]\.configs\[0\]\.tile_m"),
    ],
)
def test_a_bad_table_is_refused_with_its_place(read, old, new, message):
    with pytest.raises(InputError, match=rf"table\.json: .*{message}"):
        read(VERSION_1.replace(old, new))


def test_a_problem_that_a_merge_left_twice_is_refused(table, read):
    with pytest.raises(InputError, match="twice"):
        read(table_text(dataclasses.replace(table, rankings=table.rankings * 2)))


@pytest.mark.parametrize(
    ("problems", "options", "message"),
    [
        (PROBLEMS[3:], {}, "^problems: none can run.*no fp8"),
        ([], {}, "^problems: is empty"),
        ([(8, 8, 8), (8, 0, 8)], {}, r"^problems\[1\]\.n"),
        (PROBLEMS, {"backend": "nonesuch"}, "^backend"),
        (PROBLEMS, {"count": 33}, "^count"),
    ],
)
def test_a_bad_question_makes_no_table(problems, options, message):
    with pytest.raises(InputError, match=message):
        gemmwise.pin_table(problems, "a100", **options)
