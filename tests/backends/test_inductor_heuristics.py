"""Our lists of configs against those of the installed Inductor, which a child process asks."""

import os
import pickle
import random
import subprocess
import sys
from importlib.metadata import version

import pytest

from gemmwise import Config, Problem, find_gpu
from gemmwise.backends.inductor.operation import decompose_k, is_deep, k_splits
from gemmwise.backends.inductor.releases import release_of
from gemmwise.backends.inductor.space import exhaustive
from tests.benchmarks.model.inductor_defaults import listed_configs

RELEASE = release_of(version("torch"))
ASK_INDUCTOR = """
import pathlib, pickle, sys
from torch._inductor import config, utils
from gemmwise_kernels.inductor.render import Lowering, heuristic_of

def listed(problem, gpu, space):
    config.max_autotune_gemm_search_space = space
    utils.get_k_splits.cache_clear()
    lowering = Lowering(problem, gpu)
    inputs, templates, name, _ = lowering.offer
    with lowering.active():
        return [
            (t.name, {key: int(value) for key, value in options.to_kwargs().items()
                      if key.startswith(("BLOCK", "num_", "GROUP", "k_split"))})
            for t in templates if "contiguous" not in t.name and "blackwell" not in t.name
            for options in heuristic_of(t, name).get_template_configs(inputs, name)
        ]

path = pathlib.Path(sys.argv[1])
path.write_bytes(pickle.dumps([
    {space: listed(*case, space) for space in ("DEFAULT", "EXHAUSTIVE")}
    for case in pickle.loads(path.read_bytes())
]))
"""


def seeded_cases():
    rng, h100 = random.Random(0), find_gpu("h100")
    kinds = [
        {}, {"bias": True}, {"batch": 3}, {"batch": 3, "beta": True}, {"precision": "int8"},
        {"precision": "tf32", "layout": "NT"}, {"precision": "fp8", "scaling": "row"},
        {"precision": "fp8", "bias": True},
    ]  # fmt: skip
    for fields in kinds * 2:
        multiple = 16 if fields.get("precision") == "fp8" else rng.choice([1, 8, 8])
        m, n, k = (multiple * int(2 ** rng.uniform(1, 7)) for _ in range(3))
        yield Problem(m, n, k, **fields), h100
    for sizes in [(32, 48, 1536), (20, 64, 30_000), (8, 8, 1_441_440), (16, 16, 10_007)]:
        yield Problem(*sizes), h100
    yield Problem(256, 256, 524_288), h100
    yield Problem(16, 16, 2 * 20_011), h100
    for precision in ("bf16", "fp8", "int8"):
        yield Problem(4096, 4096, 4096, precision=precision), h100
    for name in ("a100", "b200", "5090"):
        yield Problem(24, 1024, 40), find_gpu(name)


CASES = list(seeded_cases())


def as_config(template, options):
    if template == "decompose_k":
        return decompose_k(options["k_split"])
    numbers = [options[key] for key in ("BLOCK_M", "BLOCK_N", "BLOCK_K", "num_stages", "num_warps")]
    kernel = "persistent" if "tma" in template else "tiled"
    return Config(kernel, *numbers, swizzle=options["GROUP_M"])


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    path = tmp_path_factory.mktemp("inductor") / "cases.pickle"
    path.write_bytes(pickle.dumps(CASES))
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": "0"}
    subprocess.run([sys.executable, "-c", ASK_INDUCTOR, path], env=environment, check=True)
    return [
        {space: [as_config(*choice) for choice in choices] for space, choices in lists.items()}
        for lists in pickle.loads(path.read_bytes())
    ]


def test_the_default_list_is_inductors(theirs):
    for (problem, gpu), lists in zip(CASES, theirs, strict=True):
        ours = listed_configs(problem, gpu, RELEASE, tma=True)
        assert sorted(ours, key=str) == sorted(lists["DEFAULT"], key=str), problem


def test_the_exhaustive_space_is_inductors(theirs):
    for (problem, gpu), lists in zip(CASES, theirs, strict=True):
        ours = list(map(decompose_k, k_splits(problem, RELEASE)))
        # For the deepest problems, older releases withhold the templates that we still rank.
        if RELEASE >= (2, 15) or not is_deep(problem, times=2):
            ours += exhaustive(problem, gpu)
        assert sorted(ours, key=str) == sorted(lists["EXHAUSTIVE"], key=str), problem
