import csv
import gzip
import io
import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemmwise import Config, InputError, Problem, TooLargeError, read_shapes
from gemmwise.cli.typed_config import parse_config
from gemmwise.formats.shape_lists import parse_shape
from gemmwise.formats.shapes import read_work, report_shapes
from gemmwise.formats.source import Facts, Source

CONFIG = Config("tma", 64, 128, 32, 3, 4, split_k=2, swap_operands=True)


def imported(data, max_bytes=2**31, **facts):
    return report_shapes(Source(io.BytesIO(data), "shapes", max_bytes), Facts(**facts))


@pytest.fixture
def read(tmp_path):
    def read(content, **defaults):
        path = tmp_path / "shapes"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_work(path, defaults)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "1x4096x128",
        "1 X 4,096 X 128",
        "1\N{MULTIPLICATION SIGN}4096\N{MULTIPLICATION SIGN}128",
        "(1, 4096, 128)",
        "1 4096.0 128",
        "K=128, m=1, N=4096",
        "m=1 n=4k k=128",
        "m=1,n=4,096,k=128",
        "1 4,096 128",
        "1, 4,096, 128",
        "1,4096,128",
        "1x4Kx0.125k",
        "1;4 096;128",
    ],
)
def test_shapes_as_people_type_them(text):
    assert parse_shape(text) == (1, 4096, 128)


@pytest.mark.parametrize(
    "text", ["", "4x4", "4x4x4x4", "0x4x4", "0.3kx4x4", "m=1 m=2 k=3", "4.096x4x4"]
)
def test_what_is_no_certain_shape_is_refused(text):
    with pytest.raises(InputError):
        parse_shape(text)


@pytest.mark.parametrize(
    "content",
    [
        "# layers\n1x4096x128\n\n2 8 16  # small\n1x4096x128\n",
        "m,n,k\n1,4096,128\n2,8,16",
        '\ufeffMy layers\r\n\r\nName;K;N;M\r\n"a;b";128;4096,0;1\r\nc;16;8;2\r\n'
        ";;;\r\nTotal;144;4104;3",
        'm\tn\tk\tprecision\n1\t"4,096"\t128\t\n2\t8\t16\tfp16\n'.encode("utf-16"),
        gzip.compress(b"shape,note\n1x4096x128,a\n2x8x16,b\n", mtime=0),
        '[{"m": 1, "n": 4096, "k": 128}, [2, 8, 16]]',
        '{"M": 1, "N": 4096, "K": 128}\n{"m": 2, "n": 8, "k": 16}\n',
    ],
    ids=["lines", "csv", "spreadsheet", "utf-16", "gzip", "json", "json lines"],
)
def test_every_form_of_list_reads_alike(read, content):
    expected = [Problem(1, 4096, 128, precision="fp16"), Problem(2, 8, 16, precision="fp16")]
    assert read(content, precision="fp16", layout=None) == [(p, None) for p in expected]


def test_the_file_outranks_the_defaults(read):
    [(problem, _)] = read("m,n,k,Dtype,bias\n8,8,8,tf32,TRUE", precision="fp16", layout="TT")
    assert problem == Problem(8, 8, 8, precision="tf32", layout="TT", bias=True)


def test_a_discovery_set_keeps_its_configs(read):
    entry = {"problem": Problem(8, 8, 8).to_dict(), "config": CONFIG.to_dict()}
    assert read(json.dumps({"entries": [entry]}), precision="fp16") == [(Problem(8, 8, 8), CONFIG)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("title\nm,n,k\n1,2,3\n1,x,3\n", "line 4: n: got 'x'"),
        ("m,n,k\n#REF!,2,3\n1,2,3\n", "line 2: m"),
        ("m,n,k\n1,4,096,3\n", "line 2.*more cells"),
        ("m,n,k,M\n1,2,3,4\n", "two columns for m"),
        ('[{"m": 1, "n": 2}]', "entry 1: k: is missing"),
        ('{"entries": [', "not valid JSON"),
        ("", "holds no problems"),
    ],
)
def test_a_bad_list_is_refused_with_its_place(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("text", ["1,024,512", "128,256 4096", "1,128,256,512", "1 024 512"])
def test_separators_that_may_mark_thousands_are_named(text):
    with pytest.raises(InputError, match=r"^shape: .* may separate sizes or mark thousands"):
        read_shapes(text)


def test_three_sizes_between_commas_are_not_one():
    assert parse_shape("128,256,512") == (128, 256, 512)


@given(
    st.tuples(*[st.integers(1, 2**31 - 1) | st.integers(1, 2000)] * 3),
    st.sampled_from(["x", " \N{MULTIPLICATION SIGN} ", " ", ", ", ";", "\t"]),
    st.sampled_from(["{}", "{:,}", "{:_}"]),
)
def test_any_sizes_read_back(sizes, separator, style):
    assert parse_shape(separator.join(map(style.format, sizes))) == sizes


@given(st.text('0123456789,. x:k=mn;[]{}"\n#', max_size=24))
def test_any_text_is_read_or_refused(text):
    try:
        assert read_shapes(text).entries
    except InputError as error:
        assert error.reason


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("16x64x32:2\n8 8 8\n16 64 32 # again\n", [None, None]),
        ("Layer;M;N;K;Count\nAttention;;;;\nqkv;16;64;32;3,0\n;8;8;8;\n", ["qkv", None]),
        ("layer,name,shape\n" + "7,qkv,16x64x32\n" * 3 + "8,o,8x8x8", ["qkv", "o"]),
        ('[{"name": "qkv", "m": 16, "n": 64, "k": 32, "repeat": 3}, "8x8x8"]', ["qkv", None]),
        ('{"problems": [{"problem": [16, 64, 32], "repeat": 3}, [8, 8, 8]]}', [None, None]),
    ],
)
def test_names_and_repeats(content, names):
    entries = read_shapes(content, layout="TT").entries
    assert [(each.problem, each.repeat) for each in entries] == [
        (Problem(16, 64, 32, layout="TT"), 3),
        (Problem(8, 8, 8, layout="TT"), 1),
    ]
    assert [each.name for each in entries] == names


def test_a_discovery_set_uses_each_problem_once():
    entries = [{"problem": [8, 8, 8], "config": CONFIG.to_dict() | {"stages": n}} for n in (2, 3)]
    assert [each.repeat for each in read_shapes(json.dumps({"entries": entries})).entries] == [1]


@pytest.mark.parametrize(
    "content",
    [gzip.compress(b" " * (2**22 + 1)), "".join(f"{m}x8x8\n" for m in range(1, 10_002))],
    ids=["unpacked", "distinct"],
)
def test_too_long_a_list_is_refused(content):
    with pytest.raises(TooLargeError):
        read_shapes(content)


def test_a_config_is_read_as_it_prints():
    assert parse_config(str(CONFIG)) == parse_config(CONFIG.key) == CONFIG


def test_tritonbench_gives_a_bias_by_its_length():
    entries = read_shapes("M,K,N,Bias\n8,32,16,16\n8,32,24,\n").entries
    assert [each.problem for each in entries] == [Problem(8, 16, 32, bias=True), Problem(8, 24, 32)]


@given(
    st.lists(st.tuples(*[st.integers(1, 10**6)] * 4), min_size=1, max_size=4, unique=True),
    st.permutations(["m", "n", "k", "repeat", "remark"]),
    st.sampled_from([str.lower, str.upper, str.title]),
    st.sampled_from([(",", "{}"), (",", "{:,}"), (",", "{}.0"), (";", "{},00"), ("\t", "{}")]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]),
    st.sampled_from([[], [["Größen, M x N"], []]]),
    st.booleans(),
)
def test_a_sheet_reads_alike_however_it_is_saved(rows, order, case, style, encoding, title, packed):
    text, (delimiter, number) = io.StringIO(), style
    cells = [
        dict(zip(("m", "n", "k", "repeat"), map(number.format, row), strict=True)) for row in rows
    ]
    body = [[each.get(column, 'a;"b",c') for column in order] for each in cells]
    csv.writer(text, delimiter=delimiter).writerows([*title, map(case, order), *body])
    data = text.getvalue().encode(encoding)
    listed = read_shapes(gzip.compress(data) if packed else data)
    expected = Counter()
    for *sizes, repeat in rows:
        expected[Problem(*sizes)] += repeat
    assert (listed.format, {e.problem: e.repeat for e in listed.entries}) == ("csv", expected)


@pytest.mark.parametrize("content", [b"8x8x8\n", b"m,n,k\n8,8,8\n", b'[{"m": 8, "n": 8, "k": 8}]'])
def test_an_import_asks_for_what_a_list_does_not_state(content):
    for missing, given_fact in (("precision", {"layout": "TT"}), ("layout", {"precision": "fp16"})):
        with pytest.raises(InputError) as raised:
            imported(content, **given_fact)
        assert raised.value.field == missing
    [entry] = imported(content, precision="fp16", layout="TT").shapes
    assert entry.problem == Problem(8, 8, 8, precision="fp16", layout="TT")


def test_an_import_skips_a_tables_bad_rows():
    rows = b"m,n,k,dtype,layout\n8,8,8,fp16,TT\n" + b"8,x,8,fp16,TT\n" * 1500
    listed = imported(rows)
    assert len(listed.shapes) == 1
    assert (listed.skipped[0].line, listed.skipped[0].reason[:10]) == (3, "n: got 'x'")
    assert (len(listed.skipped), sum(each.count for each in listed.skipped)) == (1000, 1500)
