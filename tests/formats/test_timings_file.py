import dataclasses
import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemmwise import (
    Conditions,
    Config,
    ConflictError,
    InputError,
    Problem,
    Timing,
    TimingBatch,
    TooLargeError,
)
from gemmwise.formats.source import Facts, Source
from gemmwise.formats.timings_file import (
    TimingsWriter,
    parse_timings,
    read,
    read_timings,
    write_timings,
)

CONDITIONS = Conditions("H100_SXM", kernel_version="1", environment={"triton": "3.6.0"})
CONFIGS = [Config("tma", 64, 64, 64, stages, 4) for stages in (2, 3, 4)]
LINES = [
    (Timing(Problem(1, 2, 3), CONFIGS[0], 1.5e-5), Timing(Problem(1, 2, 3), None, 2.25e-5)),
    (Timing(Problem(4, 5, 6), CONFIGS[1], failure="wrong\nrésult"),),
    (Timing(Problem(7, 8, 9), CONFIGS[2], 0.1234567), Timing(Problem(7, 8, 9), CONFIGS[0], 3.0)),
]
BATCH = TimingBatch(CONDITIONS, sum(LINES, ()))
VERSION_1 = (
    b'{"format":"gemmwise-timings","version":1,"conditions":{"gpu":"H100_SXM","backend":"triton",'
    b'"method":"profiler","cache":"cold","kernel_version":"1","environment":{"triton":"3.6.0"}}}\n'
    b'{"problem":{"m":1,"n":2,"k":3},"new_configs":[{"kernel":"tma","tile_m":64,"tile_n":64,'
    b'"tile_k":64,"stages":2,"warps":4}],"configs":[0,null],"results":[1.5e-05,2.25e-05]}\n'
)


@pytest.fixture(params=["run.jsonl", "run.jsonl.gz"])
def path(request, tmp_path):
    return tmp_path / request.param


def test_a_batch_comes_back_and_always_as_the_same_bytes(path):
    write_timings(path, BATCH)
    twin = path.with_name("twin" + path.name)
    write_timings(twin, read_timings(path))
    assert read_timings(path) == BATCH
    assert twin.read_bytes() == path.read_bytes()
    assert path.read_bytes().startswith(b"\x1f\x8b") == (path.suffix == ".gz")


@pytest.mark.parametrize(
    "data",
    [
        VERSION_1,
        VERSION_1.rstrip(),
        VERSION_1.replace(b"\n", b"\r\n"),
        VERSION_1.decode().encode("utf-16"),
        gzip.compress(VERSION_1, mtime=0) + bytes(100),
    ],
    ids=["plain", "no last newline", "crlf", "utf-16", "gzip and zeros"],
)
def test_version_1_stays_readable(data):
    assert parse_timings(data, "file") == TimingBatch(CONDITIONS, LINES[0])
    assert len(list(read(Source(io.BytesIO(data), "file"), Facts()))) == len(LINES[0])


def test_a_kill_at_any_byte_loses_only_the_last_line(path):
    with TimingsWriter(path, CONDITIONS) as writer:
        writer.append(LINES[0] + LINES[1])
        safe = path.stat().st_size
        writer.append(LINES[2])
    whole = path.read_bytes()
    for size in range(safe, len(whole)):
        path.write_bytes(whole[:size])
        with TimingsWriter(path, CONDITIONS) as writer:
            held = read_timings(path).timings
            assert {*LINES[0], *LINES[1]} <= {*held}
            writer.append([t for t in LINES[2] if t not in held])
        assert read_timings(path) == BATCH


def test_resuming_under_other_conditions_is_refused_with_the_reason(path):
    write_timings(path, BATCH)
    other = dataclasses.replace(CONDITIONS, environment={"triton": "3.7.0"})
    with pytest.raises(ConflictError, match=r"triton was '3\.6\.0' and is now '3\.7\.0'"):
        TimingsWriter(path, other).__enter__()
    assert read_timings(path) == BATCH


def test_a_file_of_something_else_is_never_overwritten(path):
    path.write_text("my notes")
    with pytest.raises(InputError, match="not a timings file"):
        TimingsWriter(path, CONDITIONS).__enter__()
    assert path.read_text() == "my notes"


def test_two_writers_cannot_share_a_file(path):
    with TimingsWriter(path, CONDITIONS), pytest.raises(ConflictError, match="another process"):
        TimingsWriter(path, CONDITIONS).__enter__()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (VERSION_1.replace(b'"version":1', b'"version":2'), "version 2.*upgrade"),
        (VERSION_1.replace(b"1.5e-05", b"NaN"), "line 2: runtime_s"),
        (VERSION_1.replace(b"[0,null]", b"[-1,null]"), "line 2: configs"),
        (VERSION_1 + b"garbage\n", "line 3"),
        (VERSION_1 * 2, "line 3.*second header"),
        (gzip.compress(VERSION_1, mtime=0)[:-8] + b"12345678", "damaged"),
    ],
    ids=["newer", "nan", "index", "garbage", "joined", "checksum"],
)
def test_damage_is_refused_with_its_place(data, message):
    with pytest.raises(InputError, match=message):
        parse_timings(data, "file")


def test_unpacking_is_bounded():
    with pytest.raises(TooLargeError):
        list(read(Source(io.BytesIO(gzip.compress(bytes(2**21))), "file", 2**20), Facts()))


@given(st.integers(0, len(VERSION_1)), st.integers(0, 12), st.text('0-1e[]{}",:nul', max_size=4))
def test_any_edit_is_read_or_refused_cleanly(start, length, insert):
    data = VERSION_1[:start] + insert.encode() + VERSION_1[start + length :]
    try:
        assert len(parse_timings(data, "file").timings) <= len(LINES[0])
    except InputError as error:
        assert error.field.startswith("file")
