import gzip
import io
from types import SimpleNamespace

import pytest

from gemmwise import Conditions, Config, InputError, Problem, Timing
from gemmwise.formats import timings_table
from gemmwise.formats.recognition import timings_format
from gemmwise.formats.source import Facts, Found, Note, Source
from gemmwise.types.reports import Skipped

CONDITIONS = Conditions("H100_SXM", method="events")
FACTS = {"gpu": "H100_SXM", "backend": "triton", "method": "events", "cache": "cold"}
FACTS |= {"precision": "bf16", "layout": "TN"}
HEADER = "m,n,k,kernel,tile_m,tile_n,tile_k,stages,warps,runtime_us"
ROW = "8,4096,64,tma,16,32,64,3,4"
PROBLEM, CONFIG = Problem(8, 4096, 64), Config("tma", 16, 32, 64, 3, 4)
CLEAN = f"{HEADER}\n{ROW},68.352\n8,4096,64,,,,,,,1250.5\n"


def read(content, **facts):
    data = content.encode() if isinstance(content, str) else content
    findings = list(timings_table.read(Source(io.BytesIO(data), "t.csv"), Facts(**FACTS | facts)))
    found = [each for each in findings if isinstance(each, Found)]
    return SimpleNamespace(
        conditions={each.conditions for each in found},
        timings=tuple(each.timing for each in found),
        line_numbers=tuple(each.line for each in found),
        skipped=[each for each in findings if isinstance(each, Skipped)],
        notes=[each.text for each in findings if isinstance(each, Note)],
    )


def microseconds(table):
    return pytest.approx([timing.runtime_s * 1e6 for timing in table.timings])


def column_of(times, delimiter):
    lines = [HEADER.split(","), *([*ROW.split(","), f'"{time}"'] for time in times)]
    return "\n".join(map(delimiter.join, lines))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        gzip.compress(CLEAN.encode(), mtime=0),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "\ufeffMy sweep\r\n;;\r\n" + CLEAN.replace(",", ";").replace(".", ",") + "Total;;9\r\n",
        CLEAN.replace("4096", '"4,096"').replace("1250.5", '"1,250.50"') + HEADER,
        CLEAN.replace("runtime_us", "Runtime (\N{MICRO SIGN}s)").replace(
            ",,,,,,,", ",cuBLAS,,,,,,"
        ),
        "Runtime_MS,num_warps,num_stages,BLOCK_K,BLOCK_N,BLOCK_M,Kernel,shape\n"
        "6.8352E-02,4.0,3,64,32,16,TMA,8x4096x64\n1.2505,,,,,,vendor,8x4096x64",
    ],
    ids=["clean", "gzip", "utf-16", "european", "thousands", "units", "other names"],
)
def test_every_form_of_table_reads_alike(content):
    table = read(content)
    assert (table.conditions, table.skipped) == ({CONDITIONS}, [])
    assert [(t.problem, t.config) for t in table.timings] == [
        (PROBLEM, CONFIG),
        (PROBLEM, None),
    ]
    assert microseconds(table) == [68.352, 1250.5]


def test_optional_columns_and_defaults():
    table = read(
        f"{HEADER},failure,knobs.UNROLL,swap_operands,precision,note\n"
        f"{ROW},inf,out of registers,2,TRUE,fp16,\n{ROW},5,,,0.0,,fast\n",
        precision="tf32",
    )
    knobbed = Config("tma", 16, 32, 64, 3, 4, swap_operands=True, knobs={"UNROLL": 2})
    assert table.timings == (
        Timing(Problem(8, 4096, 64, precision="fp16"), knobbed, failure="out of registers"),
        Timing(Problem(8, 4096, 64, precision="tf32"), CONFIG, 5e-6),
    )
    assert table.notes == ["These columns were not read: 'note'."]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (f"{ROW},nan", "time: got 'nan'"),
        (f"{ROW},-3", "time: got -3"),
        (ROW, "time: got ''"),
        (f"{ROW},68,352", "more cells"),
        ("8,#REF!,64,tma,16,32,64,3,4,1", "n: got '#REF!'"),
        ("8,4096,64,tma,16,32,64,,4,1", "stages: is missing"),
        ("8,4096,64,,16,32,64,3,4,1", "kernel: is empty"),
    ],
)
def test_a_bad_row_is_skipped_with_its_line(row, reason):
    table = read(f"title\n{HEADER}\n{ROW},1\n\n{row}\n{ROW},2\n")
    [skipped] = table.skipped
    assert (table.line_numbers, skipped.line) == ((3, 6), 5)
    assert reason in skipped.reason


@pytest.mark.parametrize(
    ("times", "delimiter", "expected"),
    [
        (["1.234"], ",", [1.234]),
        (["1,234"], ";", [1.234]),
        (["1.234", "0.5"], ";", [1.234, 0.5]),
        (["1.234", "7,5", "2.000,25"], ";", [1234, 7.5, 2000.25]),
        (["1 782,873"], ";", [1782.873]),
        (["1,234", "7.5"], ",", [1234, 7.5]),
        (["1,234", "1 000,5"], "\t", [1.234, 1000.5]),
    ],
)
def test_the_column_settles_what_a_point_or_comma_means(times, delimiter, expected):
    assert microseconds(read(column_of(times, delimiter))) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (column_of(["950", "1.234"], ";"), "line 3: time: got '1.234', whose point"),
        (column_of(["1,234"], ","), "line 2: .* whose comma"),
        (column_of(["1.5", "2,5", "1.234"], ","), "line 4: .* whose point"),
        (CLEAN.replace("runtime_us", "runtime"), "the option `unit`"),
        (CLEAN.replace("runtime_us", "runtime_us,runtime_s"), "exactly one"),
        (CLEAN.replace("kernel", "name"), "the option `kernel`"),
        (f"{HEADER},swizle\n{ROW},1,4", "swizle=swizzle or swizle=ignore"),
        (f"{HEADER},BLOCK_M\n{ROW},1,16", "two columns for tile_m"),
        (HEADER, "holds no timings"),
        (f"{ROW},1", "has no header"),
    ],
)
def test_what_could_make_every_row_wrong_is_refused(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_gzip_cut_inside_a_number_is_refused():
    whole = gzip.compress(CLEAN.encode(), compresslevel=0)
    with pytest.raises(InputError, match="ends early"):
        read(whole[: whole.index(b"50.5")])


def test_every_missing_fact_is_asked_for_at_once():
    with pytest.raises(InputError, match=r"`gpu`.*`precision`.*`layout`.*`backend`.*`unit`"):
        read(CLEAN.replace("_us", ""), **dict.fromkeys(FACTS))


def test_an_option_never_overrides_a_cell():
    table = read(f"{HEADER},dtype,layout,backend\n{ROW},5,fp16,TT,ours\n{ROW},5,,,\n", unit="ms")
    assert [timing.problem for timing in table.timings] == [
        Problem(8, 4096, 64, precision="fp16", layout="TT"),
        PROBLEM,
    ]
    assert {each.backend for each in table.conditions} == {"ours", "triton"}
    assert microseconds(table) == [5, 5]


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("Latency [ms]", "0.005"),
        ("time", "5 \N{MICRO SIGN}s"),
        ("time,unit", "5000,ns"),
        ("time,runtime in microseconds", "1768380245,5"),
    ],
)
def test_the_unit_may_be_anywhere(heading, cells):
    content = f"{HEADER.replace('runtime_us', heading)}\n{ROW},{cells}"
    assert microseconds(read(content)) == [5]


def test_lines_are_counted_across_quoted_line_breaks():
    table = read(f'title\n{HEADER},failure\n{ROW},1\n{ROW},,"two\nlines"\n{ROW},2\n')
    assert (table.line_numbers, table.timings[1].failure) == ((3, 4, 6), "two\nlines")


@pytest.mark.parametrize(
    "heading",
    [
        "Laufzeit (\N{MICRO SIGN}s)", "Dur\xe9e en \N{MICRO SIGN}s", '"Latency, us"', "mean_us",
        "Execution time [us]", "elapsed_time_us", "triton_us",
    ],
)  # fmt: skip
def test_other_headings_of_the_time(heading):
    content = CLEAN.replace("runtime_us", heading)
    assert timings_format(Source(io.BytesIO(content.encode()), "t.csv"), Facts()) == "timings_csv"
    assert microseconds(read(content)) == [68.352, 1250.5]


def test_a_time_of_unknown_meaning_is_named_and_not_taken_for_a_list_of_shapes():
    content = CLEAN.replace("runtime_us", "Compile (\N{MICRO SIGN}s)")
    assert timings_format(Source(io.BytesIO(content.encode()), "t.csv"), Facts()) == "timings_csv"
    with pytest.raises(InputError, match=r"if 'Compile .*' is the kernel's time"):
        read(content)


def test_a_german_spreadsheet_has_its_own_thousands_truths_and_sum():
    header, row = f"bias,{HEADER}".replace(",", ";"), ROW.replace(",", ";").replace("4096", "4.096")
    table = read(f"{header}\nWAHR;{row};68,35\nFALSCH;{row};1.250,5\nSumme{';' * 10}1.318,85\n")
    assert [t.problem for t in table.timings] == [Problem(8, 4096, 64, bias=True), PROBLEM]
    assert (microseconds(table), table.skipped) == ([68.35, 1250.5], [])
    [skipped] = read(f"{header}\nWAHR;{row};68\n").skipped
    assert "decimals or thousands" in skipped.reason


def test_a_row_that_the_file_cuts_off_is_not_taken_for_cublas():
    whole = f"runtime_us,{HEADER.removesuffix(',runtime_us')}\n68.352,{ROW}\n70.1,{ROW}"
    assert [timing.config for timing in read(whole).timings] == [CONFIG, CONFIG]
    cut = read(whole[: whole.rindex(",tma")])
    assert [timing.config for timing in cut.timings] == [CONFIG]
    assert [each.line for each in cut.skipped] == [3]
