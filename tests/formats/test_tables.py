"""Tables as people print and head them, of shapes and of timings. The times are fixtures."""

import contextlib
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gemmwise import Config, InputError, Problem, read_shapes
from gemmwise.formats.recognition import READERS, timings_format
from gemmwise.formats.source import Facts, Found, Note, Source
from gemmwise.formats.triton_knobs import parse_names
from gemmwise.types.reports import Skipped

TWO = [Problem(24, 512, 128), Problem(2000, 96, 4096)]
KNOBS = "BLOCK_SIZE_M,BLOCK_SIZE_N,BLOCK_SIZE_K,GROUP_SIZE_M,num_stages,num_warps"
HEADER, ROW = f"M,N,K,{KNOBS},time_ms", "24,512,128,32,64,16,4,2,8,0.03"
CONFIG = Config("tiled", 32, 64, 16, 2, 8, swizzle=4)
PRINTED = {
    "markdown": "| M | N | K |\n|--:|--:|--:|\n| 24 | 512 | 128 |\n| **2000** | 96 | `4096` |\n",
    "markdown without borders": "```\nM | K | N\n-- | -- | --\n24|128|512\n2,000|4096|96\n```",
    "tabulate": (
        "Layer name       M    N     K  Remark\n------------  ----  ---  ----  ---------\n"
        "q proj          24  512   128\n              2000   96  4096  very slow\n"
    ),
    "grid": (
        "+------+-----+------+\n|    M |   N |    K |\n+======+=====+======+\n"
        "|   24 | 512 |  128 |\n+------+-----+------+\n| 2000 |  96 | 4096 |\n+------+-----+------+"
    ),
    "rich": "┃ \x1b[1mM\x1b[0m ┃ N ┃ K ┃\n┡━━━╇━━━╇━━━┩\n│ 24 │ 512 │ 128 │\n│ 2000 │ 96 │ 4096 │",
    "perf_report": (
        "matmul-performance:\n        M      N       K  cuBLAS (TFLOPS)  Torch (native)\n"
        "0    24.0  512.0   128.0         1.500000        1.250000\n"
        "1  2000.0   96.0  4096.0       210.000000      190.500000\n"
    ),
    "two perf_reports": (
        "small:\n      M      N      K  Triton\n0  24.0  512.0  128.0     1.5\n"
        "large:\n        M       K     N  Triton\n0  2000.0  4096.0  96.0   210.0\n"
    ),
    "pandas, trimmed": "M N K ours\n0 24 512 128 1.5\n1 2000 96 4096 2.5\n",
    "pandas": "       M    N     K dtype\n17    24  512   128  bf16\n3   2000   96  4096  bf16",
    "pandas csv": ",m,n,k\n0,24,512,128\n1,2000,96,4096\n",
    "tritonbench": (
        "       (M, N, K)    aten_matmul-latency    ours-speedup\n"
        "----------------  ---------------------  --------------\n"
        "  (24, 512, 128)      0.005100 (±2.10%)\n"
        "(2000, 96, 4096)     0.021300 (±10.52%)         1.02113\n"
        "         average                 0.0132         1.02113\n"
    ),
    "tritonbench csv": "(M, K, N);ours-tflops\n(24, 128, 512);1.5\n(2000, 4096, 96);200",
    "a tuple between commas": "name,shape,tflops\na,(24, 512, 128),1\nb,[2000, 96, 4096],2",
    "numpy": "# M,K,N\n24,128,512\n2000,4096,96\n",
    "numpy's own numbers": "# K M N\n1.28e+02 2.4e+01 5.12e+02\n4.096e+03 2.0e+03 9.6e+01\n",
    "numpy's own delimiter": "# batch,M,K,N\n1 24 128 512\n1 2000 4096 96\n",
    "an order in a comment": "# shapes, as M x K x N\n24x128x512  # small\n# N, K, M\n96 4096 2000",
    "a comment that gives no order": "# K is long, M and N vary\n24x512x128\n2000x96x4096",
    "no header": "q proj\t24\t512\t128\nk\t2,000\t96\t4096\n",
    "no header, typed": "qkv: 24x512x128 bf16 TN\nfc1,2000,96,4096\n",
    "a second header": "m,n,k\n24,512,128\n\nK;M;N\n4096;2000;96\n",
    "a second, commented header": "m,n,k\n24,512,128\n# K,M,N\n4096,2000,96\n",
    "other names": "M (tokens),in_features,out_features\n24,128,512\n2000,4096,96",
    "an axis in a remark": "Tokens (M),Hidden (K),Out (N)\n24,128,512\n2000,4096,96",
    "a comment like a header": "# llama M N K\n24x512x128\n2000 96 4096:1",
    "subtotals": "op,m,n,k\na,24,512,128\nTotal,24,512,128\nb,2000,96,4096\nTotal,2000,96,4096",
    "numpy under a title": "Run 3\n# M,K,N\nup 24 128 512\n2000,4096,96",
    "no header, quoted": '"a","24","512","128"\n"b","2000","96","4096"',
    "units": "Sizes,,\nm,n,k\nrows,columns,depth\n24,512,128\n2000,96,4096\nmean,,",
    "json": '[{"M": 24, "N": 512, "K": 128, "tflops": 1}, {"shape": [2000, 96, 4096], "id": 1}]',
    "json, under any key": '{"gemms": [[24, 512, 128], {"m": 2000, "n": 96, "k": 4096}], "id": []}',
    "json beside its model": '{"hidden_size": 128, "shapes": [[24, 512, 128], [2000, 96, 4096]]}',
    "pandas' split json": '{"columns": ["M", "K", "N"], "data": [[24,128,512], [2000,4096,96]]}',
    "polars": "│ M ┆ K ┆ N │\n│ i64 ┆ i64 ┆ i64 │\n│ 24 ┆ 128 ┆ 512 │\n│ 2000 ┆ 4096 ┆ 96 │",
    "numpy, printed": "[[  24  512  128]\n [2000   96 4096]]",
    "a list in Python": "shapes = [\n    (24, 128, 512),  # M, K, N\n    (2000, 4096, 96),\n]",
    "a list of named sizes": "- M: 24, K: 128, N: 512\n- M: 2000, K: 4096, N: 96",
    "behind a launcher": "[rank0]: M,K,N\n[rank0]: 24,128,512\n[rank0]: 2000,4096,96",
    "json, wrapped": '{"dtype": "bf16", "shapes": [[24, 512, 128], "2000x96x4096"]}',
}  # fmt: skip


def problems(content, **options):
    return [each.problem for each in read_shapes(content, **options).entries]


def imported(content, **facts):
    given = {"gpu": "h100", "backend": "triton", "precision": "bf16", "layout": "TN"} | facts
    source, facts = Source(io.BytesIO(content.encode()), "t"), Facts(**given)
    findings = list(READERS[timings_format(source, facts)](source, facts))
    return [[each for each in findings if type(each) is kind] for kind in (Found, Skipped, Note)]


def timings(content, **facts):
    found, skipped, _ = imported(content, **facts)
    assert not skipped
    return [each.timing for each in found]


@pytest.mark.parametrize("form", PRINTED)
def test_a_printed_table_reads_like_a_clean_one(form):
    assert problems(PRINTED[form]) == TWO


@pytest.mark.parametrize(
    ("headings", "cells", "fields"),
    [
        *((name, "6", {"batch": 6}) for name in ("B", "batch_count", "Batch Size", "bs")),
        *((name, "fp32", {"precision": "fp32"}) for name in ("type", "Data Type", "in_dtype")),
        ("type", "attention", {}),
        ("Layer type", "attention", {}),
        ("Type", "HGEMM", {"precision": "fp16"}),
        ("dtype", "FP8 E5M2", {"precision": "e5m2"}),
        ("dtype,out_dtype", "torch.float8_e4m3fn,half", {"precision": "QQHSH"}),
        ("a_type,b_type,d_type,compute_type", "f16_r,f16_r,f32_r,f32_r", {"precision": "HSS"}),
        ("dtype,computeType", "CUDA_R_32F,CUBLAS_COMPUTE_32F_FAST_TF32", {"precision": "tf32"}),
        ("dtype,accum", "fp16,fp16", {"precision": "HHH"}),
        ("has_bias,activation_type", "1.0,relu", {"bias": True, "activation": "relu"}),
        ("ldc", "520", {"ldd": 520}),
        ("batch,grouped_gemm,sparsity,group", "NaN,0,none,attention", {}),
    ],
)  # fmt: skip
def test_the_usual_headings(headings, cells, fields):
    expected = Problem(24, 512, 128, **fields)
    assert problems(f"{headings},M,N,K\n{cells},24,512,128") == [expected]
    [timing] = timings(f"{headings},{HEADER}\n{cells},{ROW}")
    assert (timing.problem, timing.config) == (expected, CONFIG)


def test_a_batch_size_beside_a_sequence_length_may_be_part_of_m():
    with pytest.raises(InputError, match="bs=ignore"):
        read_shapes("bs,seq_len,M,N,K\n8,512,4096,64,64")


def test_a_shape_may_have_a_batch():
    assert problems("B=6 M=24 N=512 K=128 dtype=bf16") == [Problem(24, 512, 128, 6)]
    assert problems("(B, M, N, K)\n(6, 24, 512, 128)") == [Problem(24, 512, 128, 6)]


@pytest.mark.parametrize(
    "heading", ["Runs", "calls", "# of Calls", "num_layers", "Occurrences", "calls_per_step"]
)
def test_the_usual_headings_of_a_repeat(heading):
    entries = read_shapes(f"Layer\tM\tN\tK\t{heading}\nup\t8\t8\t8\t40\nout\t8\t8\t8\t1").entries
    assert [(each.name, each.repeat) for each in entries] == [("up", 40), ("out", 1)]


@pytest.mark.parametrize(
    ("heading", "cell", "field", "fields"),
    [
        ("G", "6", "batch", {"batch": 6}),
        ("num_experts", "6", "batch", {"batch": 6}),
        ("quantization", "fp8", "dtype", {"precision": "fp8"}),
        ("memory order", "NT", "layout", {"layout": "NT"}),
        ("epilogue", "relu", "activation", {"activation": "relu"}),
        ("Input", "fp16", "dtype", {"precision": "fp16"}),
        ("op", "NT", "layout", {"layout": "NT"}),
        ("Format", "NT", "layout", {"layout": "NT"}),
        ("routine", "sgemm", "dtype", {"precision": "fp32"}),
        ("precison", "fp16", "precision", {"precision": "fp16"}),
        ("B", "fp16", "dtype", {"precision": "fp16"}),
    ],
)
def test_a_column_that_may_change_the_problem_is_asked_about(heading, cell, field, fields):
    table = f"m,n,k,{heading}\n8,8,8,\n24,512,128,{cell}"
    with pytest.raises(InputError, match=f"line 3: .*`columns`.* {heading}=ignore"):
        read_shapes(table)
    assert problems(table, columns={heading: field})[1] == Problem(24, 512, 128, **fields)
    assert problems(table, columns={heading.upper(): "ignore"})[1] == TWO[0]


@pytest.mark.parametrize("headings", ["id,weight", "id,count per layer", "layers,calls"])
def test_a_column_that_may_repeat_a_layer_is_asked_about(headings):
    table, last = f"m,n,k,{headings}\n8,8,8,1,40", headings.partition(",")[2]
    with pytest.raises(InputError, match=f"{last}=ignore"):
        read_shapes(table)
    assert read_shapes(table + "x", columns={last: "repeat"}).entries[0].repeat == 40


def test_a_title_may_give_the_dtype_or_the_gpu():
    table = "matmul-fp16:\nM N K\n8 8 8\n## fp8\nM N K\n8 8 8\n# try fp32 next\n8 8 16"
    assert [each.types.name for each in problems(table)] == ["fp16", "fp8", "fp8"]
    assert "'## fp8' gives the precision" in " ".join(read_shapes(table).notes)
    assert {each.types.name for each in problems(table, precision="bf16")} == {"bf16"}
    [found], _, _ = imported(f"# GPU: NVIDIA L40S\n# dtype: fp16\n{HEADER}\n{ROW}")
    assert (found.conditions.gpu, found.timing.problem.types.name) == ("NVIDIA L40S", "fp16")


def test_a_failure_may_be_explained_in_another_column():
    table = f"{HEADER},status,message\n{ROW.removesuffix('0.03')},failed,out of resources"
    assert timings(table)[0].failure


def test_transposes_are_read_once_their_convention_is_known():
    table = "[0]:transA,transB,m,n,k,lda,dtype\nT,N,512,24,128,136,fp8\nfalse,true,512,24,128,,fp8"
    with pytest.raises(InputError, match=r"BLAS's, of column-major matrices\?.*row_major"):
        read_shapes(table, layout="TN")
    assert problems(table, columns={"transA": "column_major"}) == [
        Problem(24, 512, 128, precision="fp8", ldb=136),
        Problem(24, 512, 128, precision="fp8", layout="NT"),
    ]
    in_torch = problems("m,n,k,trans\n24,512,128,NT", columns={"trans": "row_major"})
    assert in_torch == TWO[:1]


def test_any_column_can_be_named_by_its_heading_or_its_number():
    assert problems("rows,N,K\n24,512,128", columns={"rows": "m"}) == TWO[:1]
    assert problems("tokens,M,N,K\n24,1,512,128", columns={"tokens": "m"}) == TWO[:1]
    with pytest.raises(InputError, match="1=batch"):
        read_shapes("6 24 512 128")
    columns = parse_names("columns", "1=batch, 2=m,3=n,4=k")
    assert problems("6 24 512 128", columns=columns) == [Problem(24, 512, 128, 6)]
    [timing] = timings("6 24 512 128 7", columns=columns | {"5": "time_us"})
    assert (timing.config, timing.runtime_s) == (None, 7e-6)
    assert parse_names("columns", "(M, N, K)=shape,a=b=ignore") == {
        "(M, N, K)": "shape",
        "a=b": "ignore",
    }
    with pytest.raises(InputError, match="cannot read 'B' as 'bacth'"):
        read_shapes("8x8x8", columns={"B": "bacth"})


def test_a_layer_may_have_the_name_of_a_total_or_a_comment():
    rows = (
        "sum,8,64,64\n#3 proj,16,64,64\nmean,32,64,64\ntotal,8,64,64\n# off,1,2,3\nSum,64,256,256"
    )
    listed = read_shapes(f"name,M,N,K\n{rows}")
    assert [each.name for each in listed.entries] == ["sum", "#3 proj", "mean", "total"]
    assert "6 ('# off 1 2 3'), 7 ('Sum 64 256 256')" in listed.notes[-1]


def test_what_is_assumed_or_not_read_is_stated():
    notes = " ".join(read_shapes("My fp16 run\nm,n,k,time_us,,type\n8,8,8,3,x,mlp").notes)
    for words in ("bf16 is assumed", "TN is assumed", "holds times", "1 ('My fp16 run')"):
        assert words in notes
    assert "'time_us', 'column 5', 'type'" in notes
    assert read_shapes("m,n,k,dtype,\n8,8,8,fp16,", layout="TT").notes == ()
    assert "read as m, k, n" in " ".join(read_shapes(PRINTED["numpy"]).notes)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("name,m,n,k\nGr\xf6\xdfe,8,8,8".encode("cp1252"), "line 2: is not UTF-8"),
        ('name,m,n,k\n"a,8,8,8\nb,8,8,8', "line 2: has bad quotes"),
        ("step 1, loss 2, rate 3", "give m, n and k"),
        ('```json\n{"m": 8, "n": 8, "k": 8}\n```', "after a code fence"),
        pytest.param("m,n,k\n" + "-a\n" * 20_001, "too many lines that are no rows", id="prose"),
        ("8 8 8 T N", "'T', whose meaning is unknown"),
        ("m,n,k,out_dtype\n8,8,8,fp16", "the option `precision`"),
        ("I! cuBLAS (v13.0) function cublasGemmEx called:", "is cuBLAS's log"),
        ("Name  Self CPU %  Self CPU\naten::mm  1%  2us", "the profiler's printed table"),
        ('{"format": "gemmwise-table", "version": 1}', "holds results"),
    ],
)
def test_a_refusal_names_the_cause(content, words):
    with pytest.raises(InputError, match=words):
        read_shapes(content)


@pytest.mark.parametrize(
    "table",
    [
        "m,n,k,dtype,latency_ms,tflops\n24,512,128,bf16,0.0051,0.6",
        "M,N,K,Triton (us),cuBLAS (us)\n24,512,128,9,5.1",
        "M,N,K,library,timeUs,% of peak\n24,512,128,cuBLAS 12.4,5.1,3",
        "M,N,K,impl,us/iter\n24,512,128,F.linear,5.1",
        "M,N,K,provider,time\n24,512,128,torch.matmul,5.1 us",
        "M,N,K,kernel,us\n24,512,128,nvjet_tst_64x8_64x16_4x1_v_bz_TNT,5.1",
        PRINTED["tritonbench"].partition("\n(2000")[0],
    ],
)
def test_times_without_configs_are_cublas(table):
    [timing] = timings(table, unit="ms")
    assert (timing.problem, timing.config) == (TWO[0], None)
    assert timing.runtime_s == pytest.approx(5.1e-6)


@pytest.mark.parametrize(
    "cell",
    [
        "BLOCK_SIZE_M: 32, BLOCK_SIZE_N: 64, BLOCK_SIZE_K: 16, GROUP_SIZE_M: 4, num_warps: 8, "
        "num_ctas: 1, num_stages: 2, maxnreg: None",
        "Config({'BM': 32, 'BN': 64, 'BK': 16, 'GROUP_M': 4}, num_stages=2, num_warps=8)",
        str(CONFIG),
        CONFIG.key.replace('"', '""'),
    ],
)
def test_a_config_may_be_in_one_cell(cell):
    table = f'M,N,K,config,time_ms\n24,512,128,"{cell}",0.03\n24,512,128,cuBLAS,0.02'
    assert [each.config for each in timings(table)] == [CONFIG, None]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (f"{HEADER}\n{ROW}\n24,512,128,,,16,4,2,8,0.05", "tile_m: is missing"),
        ("m,n,k,config,ms\n8,8,8,cublas,1\n8,8,8,mine_v2,1", "'mine_v2', which is not cuBLAS"),
        ("m,n,k,provider,ms\n8,8,8,cublas,1\n8,8,8,triton,1", "'triton', which is not cuBLAS"),
        ("m,n,k,backend,ms\n8,8,8,cublas,1\n8,8,8,triton,1", "'triton', which is not cuBLAS"),
        (f"{HEADER},status\n{ROW},ok\n{ROW},0", "as correct, as failure"),
        (f"{HEADER},status\n{ROW},ok\n{ROW},skipped", "'skipped', so its time is not used"),
    ],
)
def test_a_time_whose_kernel_is_in_doubt_is_skipped(table, words):
    [_], [skipped], _ = imported(table)
    assert (skipped.line, words in skipped.reason) == (3, True)


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("m,n,k,triton_ms\n8,8,8,1", "if 'triton_ms' is cuBLAS's time"),
        ("m,n,k,TM,TN,ms\n8,8,8,64,64,1", "column 'TM'.*what the time means"),
        (f"{HEADER},flush_l2\n{ROW},False", "column 'flush_l2'.*what the time means"),
        ("m,n,k,total_ms,calls\n8,8,8,1,50", "if 'total_ms' is"),
        ("m,n,k,elapsed_s,mean_us\n8,8,8,2,20", "if 'elapsed_s' or 'mean_us' is"),
        ("m,n,k,name,ms\n8,8,8,cublas,1\n8,8,8,triton,2", "line 3: column 'name'"),
        (f"{HEADER},platform\n{ROW},H100\n{ROW},NVIDIA A100", "line 3: column 'platform'"),
        (f"{HEADER},numerics\n{ROW},ok\n{ROW},FAILED", "line 3: column 'numerics'"),
        (f"{HEADER},returncode\n{ROW},1", "column 'returncode'"),
    ],
)
def test_what_may_change_a_times_meaning_is_asked_about(table, words):
    with pytest.raises(InputError, match=words):
        imported(table)


@pytest.mark.parametrize(
    ("heading", "fine", "failed"),
    [
        ("correct", "True", "False"),
        ("passed", "1", "0"),
        ("verification", "✅", "❌"),
        ("status", "OK", "OOM"),
        ("failure", "False", "True"),
        ("failure", "none", "out of resources"),
        ("error", "0.002", "CompilationError"),
    ],
)
def test_a_status_is_read(heading, fine, failed):
    found = timings(f"{HEADER},{heading}\n{ROW},{fine}\n{ROW},{failed}")
    assert [(each.runtime_s, bool(each.failure)) for each in found] == [
        (pytest.approx(3e-5), False), (None, True),
    ]  # fmt: skip


def test_a_device_is_a_gpu_only_if_it_has_a_name():
    found, _, _ = imported(f"device,{HEADER}\ncuda:1,{ROW}\nNVIDIA L40S,{ROW}")
    assert [each.conditions.gpu for each in found] == ["h100", "NVIDIA L40S"]


def test_a_second_header_has_its_own_order():
    found = timings(f"{HEADER}\n{ROW}\n{HEADER.replace('M,N,K,', 'M,K,N,', 1)}\n{ROW}")
    assert [each.problem for each in found] == [TWO[0], Problem(24, 128, 512)]


def test_each_json_row_has_its_own_keys():
    config = dict(zip(KNOBS.split(","), (32, 64, 16, 4, 2, 8), strict=True))
    row = {"M": 24, "N": 512, "K": 128, "config": config, "time_ms": 0.03}
    rows = [row, row | {"B": 6, "remark": "late"}, row | {"config": None}, row | {"time_ms": 1e999}]
    found, _, notes = imported("\n".join(map(json.dumps, rows)))
    assert [(t.problem.batch, t.config, bool(t.failure)) for _, _, t in found] == [
        (1, CONFIG, False), (6, CONFIG, False), (1, None, False), (1, CONFIG, True),
    ]  # fmt: skip
    assert Note("These columns were not read: 'remark'.") in notes


@pytest.mark.parametrize(
    "line", ['{"batch": 6, "m": 24, "n": 512, "k": 12', "[24, 512, 12", "done in 1 2 3"]
)
def test_a_line_that_is_not_json_is_never_a_shape(line):
    with pytest.raises(InputError, match="line 2: row: is not valid JSON"):
        read_shapes(f'{{"m": 8, "n": 8, "k": 8}}\n{line}')
    row = json.dumps({"m": 24, "n": 512, "k": 128, "time_ms": 0.03})
    found, [skipped], _ = imported(f"{row}\n{line}")
    assert (len(found), skipped.line) == (1, 2) and "not valid JSON" in skipped.reason


@pytest.mark.parametrize(
    ("line", "name", "fields"),
    [
        ("B:6 M:24 N:512 K:128", None, {"batch": 6}),
        ("qkv: 24x512x128 dtype:fp16", "qkv", {"precision": "fp16"}),
        ("aten::mm 24x512x128", "aten::mm", {}),
        ("layer:3 24x512x128", "layer:3", {}),
    ],
)
def test_a_colon_after_a_heading_gives_that_field(line, name, fields):
    [entry] = read_shapes(line).entries
    assert (entry.name, entry.problem) == (name, Problem(24, 512, 128, **fields))


@settings(max_examples=300)
@given(st.sampled_from([*PRINTED.values(), f"{HEADER},config\n{ROW},BM=1"]), st.data())
def test_any_edit_is_read_or_refused_cleanly(table, data):
    start = data.draw(st.integers(0, len(table)))
    insert = data.draw(st.text('0 1,;|\t"#()[]{}x=-\n\0\x0cmk', max_size=4))
    edited = table[:start] + insert + table[start + data.draw(st.integers(0, 9)) :]
    source, facts = Source(io.BytesIO(edited.encode()), "t"), Facts()
    with contextlib.suppress(InputError):
        assert problems(edited)
    with contextlib.suppress(InputError):
        if timings_format(source, facts):
            assert any(imported(edited, unit="ms"))
