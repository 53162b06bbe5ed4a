import gzip
import io
import warnings
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gemmwise import InputError, Problem, read_shapes
from gemmwise.formats.shapes import report_shapes
from gemmwise.formats.source import Facts, Source

TUNED = """\
Validator,PT_VERSION,2.11.0
Validator,GCN_ARCH_NAME,gfx942:sramecc+:xnack-
GemmTunableOp_BFloat16_TN,tn_6144_16_4096_ld_4096_4096_6144,Gemm_Hipblaslt_1,0.0123
GemmAndBiasTunableOp_Half_TN,tn_768_8_512_ld_512_640_800,Default,0.01
GemmStridedBatchedTunableOp_tf32_NN,nn_64_128_32_B_12_ld_64_32_64,Default,0.02
GemmTunableOp_c10::complex<float>_NT,nt_64_128_32,Default,0.02
ScaledGemmTunableOp_Float8_e5m2_Float8_e4m3fn_BFloat16_TN,tn_96_32_64_ld_64_64_96_rw_1_bias_BFloat16
ScaledGemmTunableOp_Float8_e4m3fnuz_Float8_e4m3fnuz_Float8_e4m3fnuz_TN,tn_96_32_64_ld_64_64_96_rw_0_bias_None
GemmTunableOp_BFloat16_TN,tn_6144_16_4096_ld_4096_4096_6144
"""
PROBLEMS = [
    Problem(16, 6144, 4096),
    Problem(8, 768, 512, precision="fp16", lda=640, ldd=800, bias=True),
    Problem(128, 64, 32, batch=12, precision="tf32", layout="TT"),
    Problem(128, 64, 32, precision="complex64", layout="NT"),
    Problem(32, 96, 64, precision="RQTST", scaling="row", bias=True, fast_accum=False),
    Problem(32, 96, 64, precision="QQQSQ", scaling="tensor", fast_accum=False),
]
SIZES = st.integers(2, 40)


def line_of(m, n, k, a, b, batch, a_pad, b_pad):
    """In the form of torch's GemmCommon.h; `a` and `b` are BLAS's letters for our operands."""
    lda, ldb = (m if a == "t" else k) + a_pad, (k if b == "t" else n) + b_pad
    op, sizes = ("GemmStridedBatched", f"_B_{batch}") if batch > 1 else ("Gemm", "")
    return f"{op}TunableOp_Half_{(b + a).upper()},{b}{a}_{n}_{m}_{k}{sizes}_ld_{ldb}_{lda}_{n}"


@pytest.mark.parametrize(
    "content",
    [
        TUNED,
        gzip.compress(TUNED.replace("\n", "\r\n").encode("utf-16")),
        TUNED.replace(",", ";").replace("0.0", "0,0"),
        "".join('"' + line.replace(",", '","') + '"\n' for line in TUNED.splitlines()),
        "".join(f"[rank0]: {line}\n" for line in TUNED.splitlines()),
    ],
    ids=["plain", "gzipped utf-16", "semicolons", "quoted", "prefixed"],
)
def test_every_kind_of_entry(content):
    data = content.encode() if isinstance(content, str) else content
    listed = report_shapes(Source(io.BytesIO(data), "shapes"), Facts())
    assert [(each.problem, each.repeat) for each in listed.shapes] == [(p, 1) for p in PROBLEMS]
    assert (listed.format, listed.skipped) == ("tunableop", ())


@given(SIZES, SIZES, SIZES, *[st.sampled_from("nt")] * 2, st.integers(1, 3), st.booleans())
def test_an_entry_is_the_call_that_torch_replays_for_it(m, n, k, a, b, batch, is_padded):
    line = line_of(m, n, k, a, b, batch, 64 * is_padded, 128 * is_padded)
    calls = mock.Mock()

    def on_meta(*sizes, dtype, device):
        return torch.empty(*sizes, dtype=dtype, device="meta")

    with (
        mock.patch.multiple(torch, rand=on_meta, randn=on_meta, mm=calls, bmm=calls),
        mock.patch.object(torch.backends.cuda, "matmul"),
        mock.patch.object(torch.cuda, "set_device"),
        warnings.catch_warnings(action="error"),
    ):
        torch.cuda.tunable._process_single_offline_gemm(line, 0)
    [entry] = read_shapes(line).entries
    for tensor, ours in zip(calls.call_args.args, (entry.problem.a, entry.problem.b), strict=True):
        assert tensor.stride()[-2:] == ((ours.ld, 1) if ours.row_major else (1, ours.ld))
        # The replay allocates too few lines for some padded operands.
        assert is_padded or tensor.shape[-2:] == (ours.rows, ours.columns)
    assert entry.problem.batch == batch


def test_what_cannot_be_read_is_skipped_with_its_line():
    lines = {
        "GemmTunableOp_unknown_TN,tn_8_8_8": "dtype",
        "GemmTunableOp_Half_TN,tn_8_8": "parameters",
        "GemmTunableOp_Half_TN,tn_8_8_64_ld_64_6_8": "leading dimension of 6",
        "GemmTunableOp_Half_TN,tn_8_0_8": "m: got 0",
        "GemmStridedBatchedTunableOp_Half_TN,tn_8_8_8": "parameters",
        "ScaledGemmTunableOp_Float8_e4m3fn_TN,tn_8_8_8": "types of A, B and the output",
        "ConvTunableOp_Half_TN,tn_8_8_8": "op",
        "Traceback": "no TunableOp entry",
    }
    listed = read_shapes(TUNED + "\n".join(lines))
    assert len(listed.entries) == len(PROBLEMS)
    for line, (skipped, words) in enumerate(zip(listed.skipped, lines.values(), strict=True), 10):
        assert (skipped.line, words in skipped.reason) == (line, True)


def test_a_file_of_validators_alone_says_so():
    with pytest.raises(InputError, match="TunableOp file without GEMMs"):
        read_shapes("Validator,PT_VERSION,2.11.0\n")
