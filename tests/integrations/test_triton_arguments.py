"""The problem that the pruner reads from a launch."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gemmwise import InputError, Problem
from gemmwise.integrations.triton.arguments import Arguments, described, kernel_of
from gemmwise.integrations.triton.body import Body
from gemmwise.integrations.triton.launch import config_of, unnamed_knobs

M, N, K = 48, 256, 4128


def t(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


def descriptor(*shape):
    return SimpleNamespace(base=t(1), shape=shape, strides=[shape[1], 1], block_shape=[1, 1])


def read(launch, names=None, **given):
    return Arguments(described(launch), names or {}).problem(given)


ABC = {"a_ptr": t(M, K), "b_ptr": t(N, K).T, "c_ptr": t(M, N)}
SIZES = {"M": M, "N": N, "K": K}
EXPERTS = ABC | {"b_ptr": t(8, N, K), "c_ptr": t(M, 2, N), "N": N, "K": K, "EM": 200}


@pytest.mark.parametrize(
    ("launch", "fields"),
    [
        (ABC, {}),
        (ABC | {"size_m": np.int64(M), "n": N, "K_DIM": K, "bias_ptr": None}, {}),
        ({"X": t(M, K), "W": t(N, K), "B": t(N), "Y": t(M, N)} | SIZES, {}),
        ({"x": t(M, K), "y": t(K, N), "z": t(M, N), "bias": t(N)}, {"layout": "TT", "bias": True}),
        ({"input_ptr": t(6, 8, K), "weight_ptr": t(N, K), "output_ptr": t(6, 8, N)}, {}),
        (ABC | SIZES | {"a_ptr": t(6, 8, K), "c_ptr": t(6, 8, N)}, {}),
        ({"A": t(5, M, K), "B": t(5, K, N), "C": t(5, M, N)}, {"batch": 5, "layout": "TT"}),
        (ABC | SIZES | {"B": 5}, {"batch": 5}),
        (ABC | {"a_ptr": t(M, 2 * K)[:, :K]}, {"lda": 2 * K}),
        (ABC | SIZES | {"b_ptr": t(N * K), "stride_bk": N, "stride_bn": 1}, {"layout": "TT"}),
        ({"a_desc": descriptor(M, K), "b_desc": descriptor(N, K), "c": descriptor(M, N)}, {}),
    ],
)
def test_the_usual_signatures_need_no_help(launch, fields):
    assert read(launch) == Problem(M, N, K, **fields)


def test_strides_or_custom_settle_which_way_a_square_b_lies():
    square = {"a": t(M, N), "c": t(M, N)}
    assert read(square | {"b": t(N, N)}).layout == "TT_ROW_MAJOR"
    for b in ({"b": t(N, N), "stride_bn": N}, {"w": t(N, N)}, {"b": descriptor(N, N)}):
        assert read(square | b).layout == "TN_ROW_MAJOR"


@pytest.mark.parametrize(
    ("dtypes", "more", "precision"),
    [
        ("float32 float32 float32", {}, "SFS"),
        ("float32 float32 float32", {"ALLOW_TF32": False}, "SSS"),
        ("float32 float32 float32", {"input_precision": "ieee"}, "SSS"),
        ("int8 int8 bfloat16", {}, "BIT"),
        ("float16 float8_e4m3fn float16", {}, "HBHSH"),
        ("float8_e4m3fn float8_e4m3fn float8_e4m3fn", {}, "QQTST"),
    ],
)
def test_precisions(dtypes, more, precision):
    pairs = zip(ABC.items(), dtypes.split(), strict=True)
    launch = {name: tensor.to(getattr(torch, dtype)) for (name, tensor), dtype in pairs}
    assert read(launch | more).precision == precision


@settings(max_examples=50)
@given(st.tuples(*[st.integers(2, 40)] * 3), st.tuples(*[st.booleans()] * 3), st.integers(0, 9))
def test_any_dense_or_padded_operands_are_read_as_they_lie(sizes, orders, padding):
    (m, n, k), launch = sizes, dict(zip("MNK", sizes, strict=True))
    for name, (rows, columns), by_rows in zip("abd", ((m, k), (k, n), (m, n)), orders, strict=True):
        lines, extent = (rows, columns) if by_rows else (columns, rows)
        padded = t(lines, extent + padding)[:, :extent]
        launch[name] = padded if by_rows else padded.T
    problem = read(launch)
    for name, by_rows in zip("abd", orders, strict=True):
        matrix = getattr(problem, name)
        assert (matrix.row_major, matrix.ld) == (by_rows, max(launch[name].stride()))


def test_names_and_given_fields_cover_the_rest():
    odd = {"tokens": t(M, K), "table": t(N, K), "logits": t(M, N), "live": 7}
    names = {"a": "tokens", "b": "table", "d": "logits", "m": "live"}
    assert read(odd, names) == Problem(7, N, K)
    assert read({}, m=1, n=2, k=3, precision="bf16", layout="TN") == Problem(1, 2, 3)
    assert read(EXPERTS, m=12, batch=8) == Problem(12, N, K, batch=8)


@pytest.mark.parametrize(
    ("launch", "names", "fields", "cause"),
    [
        (ABC | SIZES | {"m": 1}, {}, "m", "M and m could each be m"),
        ({"p": t(M, K)} | SIZES, {}, "a b d", "no tensor is known to be A"),
        ({"p": t(M, K), "q": t(N, K), "out": t(M, N)}, {}, "a b", "no tensor is known to be B"),
        ({"a": t(9), "b": t(9), "c": t(9)}, {}, "m n k", "nor the tensors' shapes"),
        (ABC | SIZES, {"m": "rows", "d": "logits"}, "d m", "no integer rows"),
    ],
)
def test_every_missing_name_is_found_at_once(launch, names, fields, cause):
    unnamed = Arguments(described(launch), names).unnamed({})
    assert list(unnamed) == fields.split() and cause in str(unnamed)


def test_so_is_every_missing_knob():
    fields = {"BM": 16, "TILE_M": 16, "GROUP_M": 8, "GROUP_SIZE": 64}
    assert unnamed_knobs(fields, {}, {"split_k": "PARTS"}) == {
        "tile_m": "BM and TILE_M could each be tile_m",
        "tile_n": "no knob is known to be it",
        "tile_k": "no knob is known to be it",
        "split_k": "there is no knob PARTS",
    }


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        (ABC | {"a_ptr": t(M, 2 * K)[:, ::2]}, "columns of a_ptr are dense"),
        (EXPERTS, "mixture of experts"),
    ],
)
def test_what_the_model_cannot_price_is_explained(launch, message):
    with pytest.raises(InputError, match=message):
        read(launch)


@pytest.mark.parametrize(
    ("more", "layout"),
    [
        ({"w": t(N, K)}, "TN"),
        ({"w": t(2 * N, K)}, "TN"),
        ({"w": t(K, N)}, "TT"),
        ({"w": t(K, 2 * N)} | SIZES, "TT"),
        ({"w": t(2 * N, K)} | SIZES | {"N": 2 * N}, "TN"),
    ],
)
def test_a_gate_and_up_are_one_product_of_twice_the_width(more, layout):
    arguments = Arguments(described({"x": t(M, K), "out": t(M, N)} | more), {})
    assert not arguments.unnamed({})
    assert arguments.problem({}, accumulators=2) == Problem(M, 2 * N, K, layout=layout)


def test_descriptors_and_a_count_of_sms_tell_the_kernel():
    launches = (ABC, {"a": descriptor(M, K)}, {"a": descriptor(M, K), "NUM_SMS": 132})
    kernels = [kernel_of(described(launch), Body()) for launch in launches]
    assert kernels == ["tiled", "tma", "persistent"]


def test_a_quantised_kernels_arguments_are_not_taken_for_knobs():
    fields = {"BM": 16, "BN": 64, "num_warps": 4, "num_stages": 3}
    config = config_of(fields, {"BLOCK_K": 32, "block_n": 128, "group_size": 64}, {}, "tiled")
    assert (config.tile_n, config.tile_k, config.swizzle, config.knobs) == (64, 32, 8, ())
