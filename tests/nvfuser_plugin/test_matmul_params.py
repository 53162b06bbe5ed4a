"""MatmulParams in answers, against nvFuser's rules."""

import dataclasses
import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gemmwise
from gemmwise import Config, Problem
from gemmwise.cli import app
from gemmwise.types.serialization import to_json

AMPERE = Config(
    *("ampere", 128, 128, 32, 3, 4, 1, False, 1),
    *(64, 64, 32, 16, 16, 16, 1, 1, "along_m", "none"),
)
HOPPER = Config(
    *("hopper", 128, 256, 64, 4, 8, 1, False, 1),
    *(64, 256, 64, 64, 256, 16, 2, 1, "along_m", "none"),
)
SQUARE = Problem(4096, 4096, 4096)
sizes = st.integers(0, 14).flatmap(lambda power: st.integers(1, 2**power))


def params_of(config, problem=SQUARE, options=None, **changes):
    gpu = "h100" if config.kernel == "hopper" else "a100"
    candidates = [dataclasses.replace(config, **changes)]
    ranking = gemmwise.rank(problem, gpu, backend="nvfuser", candidates=candidates, **options or {})
    assert not ranking.rejected
    return ranking.configs[0].matmul_params


def check_rules(p, problem, gpu):
    family, *instruction = p.mma_macro.split("_")
    instruction = tuple(map(int, instruction))
    (cta_m, cta_n, cta_k), (warp_m, warp_n, warp_k) = p.cta_tile, p.warp_tile
    stages, warp_tiles = p.smem_circular_buffer_stage, cta_m // warp_m * (cta_n // warp_n)
    assert cta_k == warp_k and cta_m % warp_m == cta_n % warp_n == 0
    assert not any(side % part for side, part in zip(p.warp_tile, instruction, strict=True))
    assert 1 <= p.smem_circular_buffer_prefetch_gap <= stages
    assert stages <= math.ceil(math.ceil(problem.k / p.splitk_factor) / cta_k)
    assert p.circular_buffer_smem_write == (stages >= 2)
    for vector, matrix in zip(p.supported_vec_size, (problem.a, problem.b, problem.d), strict=True):
        assert matrix.contiguous_extent % vector == 0 and vector * matrix.dtype.bytes <= 16

    operands, sums = stages * (cta_m + cta_n) * cta_k * 2, cta_m * cta_n * 4 * p.use_smem_epilogue
    needed = max(operands, sums) if p.promote_prologue_smem_reuse else operands + sums
    assert needed <= gpu.smem_per_block_kib * 1024
    assert p.use_smem_epilogue or not p.promote_prologue_smem_reuse

    tiles = math.ceil(problem.m / cta_m), math.ceil(problem.n / cta_n)
    along, across = tiles if p.cta_order == "RowMajor" else tiles[::-1]
    grid = along * p.grid_swizzle_factor, math.ceil(across / p.grid_swizzle_factor), 1
    assert not any(side % part for side, part in zip(grid, p.cluster_dims, strict=True))
    if gpu.arch == 90:
        assert (family, instruction[::2], p.async_gmem_load_operands) == ("Hopper", (64, 16), True)
        assert max(cta_m, cta_n) <= 256 and warp_tiles <= 7 and math.prod(p.cluster_dims) <= 8
    else:
        assert p.mma_macro in ("Ampere_16_8_16", "Ampere_16_16_16")
        assert warp_tiles <= 32 and p.cluster_dims == (1, 1, 1)
        assert min(p.supported_vec_size[:2]) >= 2 if p.async_gmem_load_operands else stages <= 2


@settings(max_examples=30)
@given(
    st.sampled_from(["a100", "l40s", "h100"]),
    st.tuples(sizes, sizes, sizes),
    st.sampled_from(["TST", "HSS"]),
    st.sampled_from(["TN", "TT", "NN", "NT_COL"]),
)
def test_every_entry_obeys_nvfusers_rules(gpu, shape, precision, layout):
    gpu = gemmwise.find_gpu(gpu)
    step = 8 if gpu.arch == 90 else 1
    problem = Problem(*(step * size for size in shape), precision=precision, layout=layout)
    for entry in gemmwise.rank(problem, gpu, backend="nvfuser", count=100).configs:
        check_rules(entry.matmul_params, problem, gpu)


def test_the_params_of_a_config_of_each_architecture():
    assert dataclasses.astuple(params_of(AMPERE)) == (
        *("Ampere_16_16_16", (128, 128, 32), (64, 64, 32), True, True, 3, 1, (8, 8, 8), True),
        *("RowMajor", 1, True, True, 1, (1, 1, 1)),
    )
    assert dataclasses.astuple(params_of(HOPPER)) == (
        *("Hopper_64_256_16", (128, 256, 64), (64, 256, 64), True, False, 4, 1, (8, 8, 8), True),
        *("RowMajor", 1, True, True, 1, (2, 1, 1)),
    )


def test_a_short_k_or_a_split_shortens_the_pipeline():
    split = params_of(AMPERE, Problem(64, 64, 256), split_k=4, split_k_kind="in_place")
    assert (split.splitk_factor, split.smem_circular_buffer_stage) == (4, 2)
    single = params_of(AMPERE, Problem(64, 64, 32))
    assert not (single.circular_buffer_smem_write or single.async_gmem_load_operands)
    assert not params_of(AMPERE, tile_k=16, warp_k=16).circular_buffer_smem_read


def test_vectors_follow_the_sizes_the_strides_and_what_the_epilogue_reads():
    assert params_of(AMPERE, Problem(64, 66, 512, lda=516)).supported_vec_size == (4, 8, 2)
    reads_fp32 = Problem(64, 64, 512, precision="HHSSH", beta=True)
    assert params_of(AMPERE, reads_fp32).supported_vec_size == (8, 8, 4)
    assert not params_of(AMPERE, Problem(64, 64, 511), stages=2).async_gmem_load_operands


def test_the_epilogue_takes_only_shared_memory_that_costs_no_occupancy():
    def epilogue(config, **changes):
        params = params_of(config, **changes)
        return params.use_smem_epilogue, params.promote_prologue_smem_reuse

    assert epilogue(AMPERE) == (True, True)
    assert epilogue(AMPERE, warp_m=32, warp_n=32, warps=16) == (True, False)
    assert epilogue(AMPERE, tile_m=256, tile_n=256, warps=16) == (False, False)
    alone = {"constraints": {"max_concurrent_ctas": 1}}
    assert epilogue(AMPERE, options=alone) == (True, False)
    assert epilogue(HOPPER, tile_n=64, warp_n=32, instr_n=32, warps=16) == (False, False)


def test_a_cluster_lies_along_the_launch_grid():
    turned = params_of(HOPPER, raster="along_n")
    assert (turned.cta_order, turned.cluster_dims) == ("ColumnMajor", (1, 2, 1))
    folded = params_of(HOPPER, raster="along_n", swizzle=32)
    assert (folded.grid_swizzle_factor, folded.cluster_dims) == (32, (1, 1, 1))


def test_the_server_the_client_and_json_agree(client, capsys):
    local = gemmwise.rank(SQUARE, "h100", backend="nvfuser")
    assert client.rank(SQUARE, "h100", backend="nvfuser") == local
    words = "rank 4096x4096x4096 --gpu h100 --backend nvfuser --json"
    app(words.split(), standalone_mode=False)
    assert json.loads(capsys.readouterr().out) == to_json(local)

    client.put_backend("ours", base="nvfuser", constraints={"stages": [3]})
    [ours] = client.rank(SQUARE, "h100", backend="ours", count=1).configs
    assert ours.matmul_params.smem_circular_buffer_stage == 3
    [ranked] = client.rank_workload([SQUARE], "h100", backend="nvfuser").entries
    assert ranked.ranking.configs == local.configs


@pytest.mark.parametrize("backend", ["triton", "cutlass3"])
def test_other_backends_leave_them_out(backend):
    assert "matmul_params" not in to_json(gemmwise.rank(SQUARE, "h100", backend=backend).configs[0])


def test_a_pinned_table_keeps_them(tmp_path):
    table, path = gemmwise.pin_table([SQUARE], "h100", backend="nvfuser"), tmp_path / "table.json"
    gemmwise.write_table(table, path)
    assert gemmwise.read_table(path) == table
    path.write_text(path.read_text().replace('"cta_tile": [', '"cta_tile": [1, '))
    with pytest.raises(gemmwise.InputError, match=r"matmul_params\.cta_tile"):
        gemmwise.read_table(path)
