"""nvFuser's measurer, and the plug-in in real nvFuser."""

import importlib.util
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import gemmwise
from gemmwise import Config, GemmwiseError, Problem, find_gpu
from gemmwise_kernels.nvfuser import scheduling
from gemmwise_kernels.nvfuser.measurer import NvfuserMeasurer, obstacles
from tests.benchmarks.nvfuser import duel

GUIDE = (Path(__file__).parents[2] / "docs" / "nvfuser.md").read_text()
# nvFuser alone runs it on one SM.
DEEP = Problem(64, 64, 32768)


def best(problem, gpu, count):
    ranking = gemmwise.rank(problem, gpu, backend="nvfuser", count=count)
    return [entry.config for entry in ranking.configs]


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"bias": True}, "bias"),
        ({"precision": "TSS"}, "precision"),
        ({"layout": "TN_COL"}, "layout"),
        ({"ldd": 128}, "ldd"),
        ({"precision": "fp16", "layout": "NT", "batch": 3}, None),
    ],
)
def test_what_is_not_built_is_named(changes, field):
    assert [name for name, _ in obstacles(replace(DEEP, **changes))] == [field] * bool(field)


def test_another_architecture_or_a_missing_nvfuser_is_named(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setitem(sys.modules, "nvfuser_direct", None)
    scheduling.nvfuser.cache_clear()
    for gpu, cause in (("a100", "only on sm90"), ("h100", "cannot import nvFuser")):
        with pytest.raises(GemmwiseError, match=cause):
            NvfuserMeasurer(torch.device("cpu"), find_gpu(gpu), "nvfuser", None)


@pytest.fixture(scope="module")
def measurer():
    if not importlib.util.find_spec("nvfuser_direct"):
        pytest.skip("needs nvFuser")
    with NvfuserMeasurer.open("nvfuser") as opened:
        yield opened


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("problem", "method"),
    [
        (Problem(7, 520, 1032), "profiler"),
        (Problem(264, 520, 1032, batch=3, precision="fp16", layout="NT"), "profiler"),
        (Problem(1024, 2048, 40, layout="TT"), "profiler"),
        (Problem(128, 128, 8192, layout="NN"), "graph"),
    ],
    ids=str,
)
def test_configs_and_nvfusers_own_choice_are_right_and_timed(problem, method, measurer):
    configs = best(problem, measurer.gpu, 3)
    [(_, timings)] = measurer.measure_all({problem: configs}, method)
    timed = {timing.config for timing in timings if timing.runtime_s}
    assert timed == {*configs, measurer.own_choice(problem), None}


@pytest.mark.gpu
def test_a_split_is_right_while_other_work_crowds_the_memory(measurer):
    """With a TMA store, this one's output is wrong in about one launch of 400."""
    problem = Problem(2048, 2048, 512)
    split = Config(
        *("hopper", 64, 16, 64, 8, 4, 2, False, 1),
        *(64, 16, 64, 64, 16, 16, 2, 1, "along_m", "in_place"),
    )
    checker = measurer.checker(problem)
    [loaded] = measurer._load(problem, [split], checker)
    wrong, ballast = torch.zeros(1, dtype=torch.int64).cuda(), torch.empty(2**28).cuda()
    other = torch.cuda.Stream()
    for _ in range(4000):
        with torch.cuda.stream(other):
            ballast.add_(1)
        loaded.write_output()
        checker.tally(wrong)
    assert int(wrong) == 0


@pytest.mark.gpu
def test_the_manuals_steps_make_real_nvfuser_faster(measurer, tmp_path):
    if measurer.gpu.name != "H100_SXM":
        pytest.skip("needs the GPU that the plug-in is calibrated for")
    build, settings = (block.split("```")[0] for block in GUIDE.split("```sh\n")[1:3])
    command = f'gemmwise() {{ "{sys.executable}" -m gemmwise "$@" >&2; }}\n{build}{settings}env -0'
    modules = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    printed = subprocess.check_output(
        ["sh", "-ec", command], cwd=tmp_path, env=os.environ | modules
    )
    variables = (line.partition("=") for line in printed.decode().split("\0"))
    manual = {name: value for name, _, value in variables if name.startswith("NVFUSER_")}

    [(alone, plugged)] = duel.run([DEEP], manual)
    assert alone.wrong_elements == plugged.wrong_elements == 0
    assert plugged.kernel != alone.kernel and plugged.cold_s < 0.8 * alone.cold_s
