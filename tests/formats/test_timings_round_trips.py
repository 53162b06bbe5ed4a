"""Tables, JSON and Triton's cache give back the timings that they were made from."""

import csv
import gzip
import io
import json
import math
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gemmwise import Conditions, Config, InputError, Problem, Timing, TooLargeError
from gemmwise.formats import source as sources
from gemmwise.formats.recognition import READERS, timings_format
from gemmwise.formats.source import Facts, Found, Source
from gemmwise.formats.timings_export import write_csv
from gemmwise.types.reports import Skipped, StoredTiming
from gemmwise.types.serialization import to_json

sizes, small = st.integers(1, 2**31 - 1), st.integers(1, 512)
texts = st.text(st.characters(exclude_categories=["Cs"], min_codepoint=1), min_size=1, max_size=9)
texts |= st.sampled_from(["=1+1", "a;=1", "@x", "-1", " a", "'a", '"a"', "a\rb", "#a"])
problems = st.builds(
    Problem, sizes, sizes, sizes, precision=st.sampled_from(["TST", "QQTST"]),
    layout=st.sampled_from(["TN", "NT_COL_MAJOR"]), bias=st.booleans(), fast_accum=st.booleans(),
) | st.just(Problem(6, 8, 8, lda=16, groups=(6, 0), group_axis="m", activation="gelu"))  # fmt: skip
plain_configs = st.builds(Config, st.just("tiled"), small, small, small, small, small)
configs = st.builds(
    Config, st.sampled_from(["tma", "tiled"]), small, small, small, small, small,
    split_k=small, swap_operands=st.booleans(), raster=st.sampled_from([None, "along_m"]),
    knobs=st.dictionaries(st.sampled_from(["UNROLL", "x"]), st.integers(-2, 2)),
)  # fmt: skip
runs = st.builds(Timing, problems, st.none() | configs, st.floats(1e-9, 1e3))
timings = runs | st.builds(Timing, problems, st.none() | configs, failure=texts)
conditions = st.builds(
    Conditions, st.sampled_from(["H100_SXM", "OURS"]), st.sampled_from(["triton", "mine"]),
    st.sampled_from(["events", "graph"]), st.sampled_from(["cold", "warm"]), texts,
    st.dictionaries(texts, texts, max_size=2), st.sampled_from([None, "busy"]),
)  # fmt: skip
encodings = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])


def read(data, form, **facts):
    source, facts = Source(io.BytesIO(data), "file"), Facts(**facts)
    assert timings_format(source, facts) == form
    findings = list(READERS[form](source, facts))
    assert not [each for each in findings if isinstance(each, Skipped)]
    return [(each.conditions, each.timing) for each in findings if isinstance(each, Found)]


@settings(max_examples=30)
@given(st.lists(st.tuples(conditions, timings), min_size=1, max_size=3), texts)
def test_an_export_reads_back_exactly_and_holds_no_formula(rows, source):
    stored = [
        StoredTiming(
            1, t.problem, t.config, t.runtime_s, t.failure, **vars(under), source=source,
            committed_at=datetime.now(UTC),
        )
        for under, t in rows
    ]  # fmt: skip
    file = io.StringIO(newline="")
    assert write_csv(file, stored) == len(rows)
    assert read(file.getvalue().encode("ascii"), "timings_csv") == rows
    cells = [cell for row in csv.reader(file.getvalue().splitlines()) for cell in row]
    assert not [cell for cell in cells if cell.startswith(tuple("=+-@\t\r ")) or ";" in cell]


@settings(max_examples=30)
@given(
    st.lists(st.tuples(small, plain_configs, st.integers(1, 10**7)), min_size=1, max_size=4),
    st.sampled_from([",.", ";,", "\t,", "\t."]),
    st.permutations(range(9)),
    st.sampled_from([str.upper, str.lower, str.title]),
    encodings,
)
def test_a_spreadsheets_table_reads_like_a_clean_one(rows, marks, order, case, encoding):
    delimiter, decimal = marks
    header = "m,n,k,BLOCK_SIZE_M,BLOCK_N,block k,num_stages,num warps,time (us)"
    table = [case(header).split(",")]
    for m, c, hundredths in rows:
        time = f"{hundredths / 100:.2f}".replace(".", decimal)
        table.append([m, 64, 4096, c.tile_m, c.tile_n, c.tile_k, c.stages, c.warps, time])
    file = io.StringIO()
    shuffled = ([row[place] for place in order] for row in table)
    csv.writer(file, delimiter=delimiter).writerows([["My sweep"], [""] * 9, *shuffled, [""] * 9])
    data = gzip.compress(file.getvalue().encode(encoding))
    found = read(data, "timings_csv", gpu="h100", backend="mine", precision="bf16", layout="TN")
    assert [(t.problem, t.config, round(t.runtime_s * 1e8)) for _, t in found] == [
        (Problem(m, 64, 4096), config, hundredths) for m, config, hundredths in rows
    ]


@settings(max_examples=30)
@given(
    st.lists(runs | st.builds(Timing, problems, configs, failure=st.just("hung")), min_size=1),
    st.sampled_from(["lines", "flat", "list", "body"]),
    encodings,
)
def test_json_reads_back(some, shape, encoding):
    rows = [{"config": None} | to_json(timing) for timing in some]
    if shape == "flat":
        rows = [row.pop("problem") | (row.pop("config") or {"config": None}) | row for row in rows]
    text = {
        "list": json.dumps(rows),
        "body": json.dumps({"gpu": "h100", "timings": rows}, indent=1),
    }.get(shape, (",\n" if shape == "flat" else "\n").join(map(json.dumps, rows)))
    gpu = None if shape == "body" else "h100"
    found = read(text.encode(encoding), "timings_json", gpu=gpu, backend="triton")
    assert found == [(Conditions("h100"), timing) for timing in some]


def cache_file(key, rows):
    entries = [
        [
            {
                "kwargs": {"BM": c.tile_m, "BN": c.tile_n, "BK": c.tile_k},
                **{"num_warps": c.warps, "num_stages": c.stages, "num_ctas": 1, "maxnreg": None},
            },
            [ms, ms / 2, ms * 2],
        ]
        for c, ms in rows
    ]
    return json.dumps({"key": key, "configs_timings": entries})


CACHE_FACTS = {"gpu": "h100", "backend": "mine", "layout": "TT"}


@settings(max_examples=25)
@given(
    st.lists(st.tuples(plain_configs, st.floats(1e-3, 1e3) | st.just(math.inf)), max_size=4),
    st.permutations([("m", 8), ("n", 32), ("_", True)]),
    encodings,
)
def test_tritons_cache_reads_back(rows, key, encoding):
    names, values = zip(*key, strict=True)
    data = cache_file([*values, "torch.float16", "torch.float16"], rows).encode(encoding)
    facts = CACHE_FACTS | {"key": f"{','.join(names)},k=4k", "precision": "bf16"}
    problem = Problem(8, 32, 4096, precision="fp16", layout="TT")
    assert [
        (t.problem, t.config, t.runtime_s or math.inf)
        for _, t in read(data, "triton_cache", **facts)
    ] == [(problem, config, ms / 1000) for config, ms in rows]


@pytest.mark.parametrize(
    ("dtype", "facts", "message"),
    [
        ("float16", {}, r"`key` .* its key is \[8, 32, 64, "),
        ("float32", {"key": "m,n,k"}, "the option `precision`"),
        ("float32", {"key": "m,n,k", "precision": "fp8"}, "but the kernel was given"),
        ("float16", {"key": "m,n,k,_"}, "names 4 values, but the file has 3"),
        ("float16", {"key": "m,n,n"}, "name m, n and k once each"),
    ],
)
def test_what_tritons_cache_leaves_open_is_asked_for(dtype, facts, message):
    with pytest.raises(InputError, match=message):
        read(
            cache_file([8, 32, 64, f"torch.{dtype}"], []).encode(),
            "triton_cache",
            **CACHE_FACTS | facts,
        )


def test_the_output_type_is_the_keys_third_tensor():
    def precision(*dtypes, **facts):
        key = [8, 32, 64, *(f"torch.{dtype}" for dtype in dtypes)]
        data = cache_file(key, [(Config("tiled", 16, 16, 32, 2, 4), 1.0)]).encode()
        return read(data, "triton_cache", key="m,n,k", **CACHE_FACTS, **facts)[0][
            1
        ].problem.precision

    operands = ["float8_e4m3fn", "float8_e5m2"]
    assert precision(*operands, "float16", precision="bf16") == "QRHSH"
    assert precision(*operands, "float32", "float16", precision="QRHSH") == "QRHSH"
    with pytest.raises(InputError, match="but the kernel was given"):
        precision(*operands, "float32", "float16", precision="fp8")


@settings(max_examples=25)
@given(st.text("a\r\n\N{GREEK SMALL LETTER MU}\N{ROCKET}"), encodings, st.integers(4, 9))
def test_text_is_the_same_however_it_is_cut(tail, encoding, size):
    text = "m,n,k " * 100 + tail
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sources, "_CHUNK_BYTES", size)
        halves = (text.encode(encoding)[:99], text.encode(encoding)[99:])
        chunks = Source(io.BytesIO(b"".join(map(gzip.compress, halves))), "t").chunks()
        assert "".join(chunks) == text.replace("\r\n", "\n").replace("\r", "\n")


def test_a_bomb_is_refused_without_being_held():
    chunks = Source(io.BytesIO(gzip.compress(b"a" * 2**22)), "t", 2**21).chunks()
    assert len(next(chunks)) <= 2**19
    with pytest.raises(TooLargeError, match="unpacks to more than 2 MiB"):
        list(chunks)


@pytest.mark.parametrize("version", ["3.10", "007", "1E5", "1/2", "TRUE"])
def test_text_that_a_spreadsheet_would_take_for_a_value_is_exported_as_a_string(version):
    under = Conditions("H100_SXM", kernel_version=version)
    timing = Timing(Problem(8, 8, 8), None, 1e-5)
    stored = StoredTiming(
        1, timing.problem, None, 1e-5, None, under.gpu, under.backend, version, under.method,
        under.cache, {}, "file:a", datetime.now(UTC),
    )  # fmt: skip
    write_csv(file := io.StringIO(newline=""), [stored])
    [row] = csv.DictReader(file.getvalue().splitlines())
    assert row["kernel_version"] == f'"{version}"'
    assert read(file.getvalue().encode(), "timings_csv") == [(under, timing)]
