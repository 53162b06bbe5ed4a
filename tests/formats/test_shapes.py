import gzip
import json

import pytest

from gemmwise import Config, InputError, Problem
from gemmwise.formats.shapes import parse_shape, read_work
from gemmwise.formats.typed import parse_config

CONFIG = Config("tma", 64, 128, 32, 3, 4, split_k=2, swap_operands=True)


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


def test_a_config_is_read_as_it_prints():
    assert parse_config(str(CONFIG)) == parse_config(CONFIG.key) == CONFIG
