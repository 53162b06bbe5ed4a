"""The benchmarks' commands, on small inputs."""

import re

import pytest


def test_speed_is_shown_beside_the_peers(run_bench):
    result = run_bench("speed", "64x4096x1024", "2048x2048x2048")
    ours, peer, ratio = map(float, re.search(r"mean +(\S+) +(\S+) +(\S+)", result.stdout).groups())
    assert ratio == pytest.approx(ours / peer, rel=0.05, abs=0.01)


def test_a_table_is_scored_and_a_bad_row_is_named(run_bench, tmp_path):
    path = tmp_path / "timings.csv"
    rows = [
        "m,n,k,kernel,tile_m,tile_n,tile_k,stages,warps,runtime_us",
        "4096,4096,4096,tiled,128,128,32,3,4,1000",
        "4096,4096,4096,tiled,16,16,16,2,1,750",
    ]
    command = ("table", path, "--gpu", "a100", "--backend", "inductor")
    path.write_text("\n".join(rows))
    assert re.search(r"as shipped +1 +2 +0\.750", run_bench(*command).stdout)

    path.write_text("\n".join([*rows, "64,64,64,tiled,16,16,16,2,1,soon"]))
    refused = run_bench(*command)
    assert refused.returncode == 2 and "line 4" in refused.stderr


def test_the_commands_load_without_the_extras(run_bench):
    """`make calibrations` installs none."""
    result = run_bench("shipping", "--help", PYTHONPROFILEIMPORTTIME="1")
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0 and "typer" in loaded
    assert not loaded & {"torch", "triton", "pynvml", "psycopg", "playwright", "pytest"}
