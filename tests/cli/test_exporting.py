import json
import re
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

import gemmwise
from gemmwise import InputError, Problem
from gemmwise.cli import app
from gemmwise.cli.sources import read_entries
from gemmwise.formats.triton_knobs import to_config
from gemmwise.types.workloads import MAX_PROBLEMS

GPT2 = {"model_type": "gpt2", "n_embd": 768, "n_head": 12, "n_layer": 12, "vocab_size": 50257}
SHAPES = "4096x4096x4096 16x4096x4096 64x64x65536 1152x1000x768"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("config.json").write_text(json.dumps(GPT2))
    Path("tuned.csv").write_text("GemmTunableOp_Half_TN,tn_256_32_128\n\x1b[2Jnonsense\n")
    return lambda line: CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)


def configs_of(source):
    import triton

    names = {}
    exec(source, names)
    assert all(isinstance(config, triton.Config) for config in names["CONFIGS"])
    return names["CONFIGS"]


def test_a_table_reports_what_it_left_out(run):
    result = run(
        "export table tuned.csv config.json 8x8x8 --tokens 4 -p fp64 -g h100 --backend inductor"
    )
    assert "tuned.csv, line 2: skipped 1: " in result.stderr
    assert "Left out 8x8x8 DDD TN: precision: Inductor has no template" in result.stderr
    assert "\x1b" not in result.stderr
    document = json.loads(result.stdout)
    assert (len(document["rankings"]), len(document["refused"])) == (1, 6)


def test_a_servers_table_keeps_to_one_revision(run, client, url):
    problem = Problem(1, 64, 64)
    first, *_, last = client.rank(problem, "h100").configs
    timing = gemmwise.Timing(problem, last.config, 0.9 * first.runtime_s)
    client.commit(gemmwise.TimingBatch(gemmwise.Conditions("h100"), (timing,)))
    assert client.rank(problem, "h100").configs[0].basis == "measured"

    Path("many.txt").write_text("".join(f"{m + 1}x64x64\n" for m in range(MAX_PROBLEMS + 1)))
    run(f"export table many.txt 1000000x1000000x8 -g h100 -n 1 --url {url} -o table.json")
    table = gemmwise.read_table("table.json")
    assert (len(table.rankings), len(table.refused)) == (MAX_PROBLEMS + 1, 1)
    assert table.ranking(problem) == gemmwise.pin_table([problem], "h100", count=1).rankings[0]

    pinned = f"export triton-configs 1x64x64 -g h100 --url {url} --revision"
    assert run(f"{pinned} {table.revision}").stdout == run(pinned.partition("--url")[0]).stdout
    with pytest.raises(InputError, match=r"^revision: "):
        run(f"{pinned} unknown")


def test_configs_are_the_best_that_a_plain_kernel_can_take(run):
    import triton.language as tl

    source = run(f"export triton-configs {SHAPES} -g h100 -n 2").stdout
    backwards = " ".join(reversed(SHAPES.split()))
    assert source == run(f"export triton-configs {backwards} -g h100 -n 2").stdout
    ranking = gemmwise.rank((4096, 4096, 4096), "h100", count=None)
    assert f"GPU H100_SXM, backend triton, revision {ranking.revision}" in source

    configs = configs_of(source)
    assert 4 <= len(configs) == len(set(map(str, configs))) <= 8
    for config in configs:
        assert list(config.kwargs) == ["BLOCK_M", "BLOCK_N", "BLOCK_K", "GROUP_M"]
        tl.block_type(tl.float16, list(config.kwargs.values())[:3][1:])
        tl.block_type(tl.float32, list(config.kwargs.values())[:2])
    ours = {to_config(config.all_kwargs()) for config in configs}
    plain = (e.config for e in ranking.configs if re.fullmatch(r"tiled \S+ \S+ \S+", str(e.config)))
    assert next(config for config in plain if config.tile_n.bit_count() == 1) in ours


def test_a_long_k_is_split_only_for_a_kernel_that_can(run):
    command = "export triton-configs 64x64x65536 -g h100"
    assert len(configs_of(run(command).stdout)) == 3
    configs = configs_of(run(f"{command} --name tile_m=ROWS,swizzle= --name split_k=PARTS").stdout)
    assert list(configs[0].kwargs) == ["ROWS", "BLOCK_N", "BLOCK_K", "PARTS"]
    assert all(config.kwargs["PARTS"] > 1 for config in configs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--name tile_m", "as in tile_m=BM"),
        ("--name 'tile_m=x\": 1}'", "give an identifier"),
        ("--name rows=BM", "its keys are"),
        ("--name tile_m=BLOCK_N", "two things"),
        ("--kernel fancy", "give one of tiled"),
        ("--kernel tma -g a100", "no tma config"),
    ],
)
def test_bad_options_write_nothing(run, options, message):
    with pytest.raises(InputError, match=message):
        run(f"export triton-configs 64x64x64 -g h100 -o configs.py {options}")
    assert not Path("configs.py").exists()


def test_other_commands_read_the_same_files(run, url, client, capsys):
    assert "line 2: skipped 1" in run("workload tuned.csv -g h100").stderr
    assert "Skipped 8x8x8 fp8 TN" in run("workload tuned.csv 8x8x8 -p fp8 -g a100").stderr

    result = run(f"validate tuned.csv config.json --tokens 4 -g h100 -n 1 --url {url} --json")
    assert "line 2: skipped 1" in result.stderr
    assert json.loads(result.stdout)["state"] == "queued"

    entries = read_entries(["tuned.csv", "config.json"], {"tokens": [4]})
    assert (len(entries), entries[0]) == (6, (Problem(32, 256, 128, precision="fp16"), None))
    assert "line 2: skipped 1" in capsys.readouterr().err
    assert client.read_shapes(Path("tuned.csv")) == gemmwise.read_shapes(Path("tuned.csv"))


def test_a_server_takes_a_trace_that_is_longer_than_a_list_may_be(client):
    arguments = {"Input Dims": [[8, 32], [32, 16]], "Input type": ["c10::Half"] * 2}
    events = [{"name": "x" * 5 * 2**20}, {"ph": "X", "name": "aten::mm", "args": arguments}]
    [entry] = client.read_shapes(json.dumps({"traceEvents": events})).entries
    assert entry.problem == Problem(8, 16, 32, precision="fp16")
    with pytest.raises(gemmwise.TooLargeError, match="is no profiler trace"):
        client.read_shapes(json.dumps({"problems": events}))
