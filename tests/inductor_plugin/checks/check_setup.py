"""Switching it on and off, the graph cache's key, and where answers come from."""

import contextvars
import json
import os
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest
import torch
from check_choices import best, linear, templates
from compiling import H100, cache_key, compile_, config_of, tensor
from torch._inductor import config
from torch._inductor.choices import InductorChoices
from torch._inductor.runtime import compile_tasks
from torch._inductor.virtualized import V
from triton.backends.nvidia.compiler import get_ptxas_version

import gemmwise
from gemmwise import Problem

PROBLEM = Problem(1024, 768, 512)
INPUTS = tensor(1024, 512), tensor(768, 512)
URL = os.environ["CHECKS_URL"]
"""Of a server that has been refitted."""


def timed_configs(**options):
    return set(templates(compile_(linear, *INPUTS, **options)))


def test_disabling_restores_stock_behaviour():
    before = config.get_config_copy(), V.choices, cache_key()
    gemmwise.inductor.enable(mode="pin")
    gemmwise.inductor.enable(top_k=1)
    assert len(timed_configs()) == 1
    gemmwise.inductor.disable()
    assert (config.get_config_copy(), V.choices, cache_key()) == before
    assert not compile_(linear, *INPUTS).timed
    with config.patch(max_autotune_gemm=True):
        assert len(timed_configs()) > 15


@pytest.mark.parametrize("has_compiled", [False, True])
def test_it_reaches_the_thread_that_compiles_the_backward_pass(has_compiled):
    with ThreadPoolExecutor(1) as pool:
        if has_compiled:
            assert not pool.submit(timed_configs).result()
        gemmwise.inductor.enable()
        timed = pool.submit(contextvars.copy_context().run, timed_configs).result()
    assert timed == set(best(PROBLEM))


def test_torchs_repro_scripts_still_run():
    gemmwise.inductor.enable()
    script = config.codegen_config()
    gemmwise.inductor.disable()
    with config.patch(inductor_choices_class=None, max_autotune_gemm=False):
        exec(script, {"torch": torch})
        assert config.inductor_choices_class in (None, InductorChoices)


@pytest.mark.parametrize("mode", ["autotune", "pin"])
def test_convolutions_are_tuned_only_on_request(mode):
    gemmwise.inductor.enable(mode=mode)
    inputs = tensor(8, 64, 32, 32), tensor(64, 64, 3, 3)
    assert not compile_(torch.conv2d, *inputs).timed
    with config.patch(max_autotune=True):
        assert compile_(torch.conv2d, *inputs).timed


class OnlyCublas(InductorChoices):
    def uuid(self):
        return "only cuBLAS"

    def _finalize_template_configs(self, choices, *_):
        return list(choices["aten::mm"])


def test_the_users_own_choices_class_has_the_last_word():
    gemmwise.inductor.enable()
    alone = cache_key()
    gemmwise.inductor.disable()
    with config.patch(inductor_choices_class=OnlyCublas), V.set_choices_handler(OnlyCublas()):
        gemmwise.inductor.enable()
        assert "extern_kernels.mm" in compile_(linear, *INPUTS).code
        assert cache_key() != alone
        gemmwise.inductor.disable()


def test_the_cache_key_follows_the_revision_and_the_options_but_not_the_server():
    shipped = gemmwise.rank(PROBLEM, H100, backend="inductor").revision

    def key(**options):
        gemmwise.inductor.enable(**options)
        return cache_key()

    variants = [{}, {"top_k": 4}, {"mode": "pin"}, {"tma": False}, {"url": URL}]
    keys = [key(**options) for options in variants]
    assert len(set(keys)) == len(variants)
    assert key() == key(url=URL, revision=shipped) == keys[0]


def test_a_server_answers_and_is_told_the_timings_once():
    with gemmwise.Client(URL) as client:
        problem = Problem(1024, 768, 512 + minor())
        inputs = tensor(problem.m, problem.k), tensor(problem.n, problem.k)
        ranking = client.rank(problem, H100, backend="inductor", method="inductor", count=3)
        times = {each.config: each.runtime_s for each in ranking.configs} | {None: 2e-5}

        def stored():
            config.inductor_choices_class.gemmwise_policy.reporter.flush()
            return client.timings(H100, backend="inductor", m=problem.m, k=problem.k).timings

        def compile_once(**options):
            gemmwise.inductor.enable(url=URL, timeout_s=60, **options)
            compile_(linear, *inputs, stopwatch=lambda choice: times[config_of(choice)] * 1000)

        compile_once()
        assert client.timings(H100, backend="inductor", m=problem.m, k=problem.k).total == 0
        for _ in range(2):
            compile_once(report=True)
            assert len(stored()) == 4
        assert {each.config: each.runtime_s for each in stored()} == pytest.approx(times)
        assert {(each.problem, each.method) for each in stored()} == {(problem, "inductor")}
        assert stored()[0].environment["torch"] == torch.__version__


def minor():
    """So that each torch reports on a problem of its own."""
    return 16 * int(torch.__version__.split(".")[1])


def test_what_only_resembles_a_problem_is_not_reported():
    gemmwise.inductor.enable(url=URL, timeout_s=60, report=True)
    for function, *inputs in (
        (linear, tensor(1000, 512, dynamic=[0]), tensor(768, 512)),
        (torch.bmm, tensor(1, 1000, 512), tensor(1, 512, 768)),
        (torch.addmm, tensor(1000, 1), tensor(1000, 512), tensor(512, 768)),
    ):
        assert compile_(function, *inputs, stopwatch=lambda _: 0.02).timed
    assert config.inductor_choices_class.gemmwise_policy.reporter.flush()
    with gemmwise.Client(URL) as client:
        assert client.timings(H100, backend="inductor", m=1000).total == 0


@pytest.mark.parametrize("listens", [False, True])
def test_a_server_that_is_down_or_silent_costs_one_warning(listens, warnings):
    gemmwise.inductor.enable()
    shipped_key = cache_key()
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
        for _ in range(2):
            url = f"127.0.0.1:{server.getsockname()[1]}"
            gemmwise.inductor.enable(url=url, timeout_s=0.2, report=True)
            assert cache_key() == shipped_key
            assert timed_configs() == set(best(PROBLEM))
            assert not config.inductor_choices_class.gemmwise_policy.reporter.flush()
    [warning] = warnings()
    assert "shipped model" in warning


def test_a_table_answers_without_a_server(warnings, tmp_path):
    exported = json.loads(Path(os.environ["CHECKS_TABLE"]).read_text())
    configs = exported["rankings"][0]["configs"]
    del configs[:2]
    (tmp_path / "table.json").write_text(json.dumps(exported))
    gemmwise.inductor.enable(top_k=2, table=tmp_path / "table.json")
    tabled = {gemmwise.Config(**each["config"]) for each in configs[:2]}
    assert timed_configs() == tabled != set(best(PROBLEM, 2))
    assert len(templates(compile_(linear, tensor(256, 512), tensor(768, 512)))) == 2
    [warning] = warnings()
    assert "lacks 256x768x512" in warning


def test_a_hook_that_breaks_costs_one_warning(warnings):
    gemmwise.inductor.enable()
    with mock.patch("gemmwise.integrations.inductor.templates.tile_params", side_effect=TypeError):
        assert len(timed_configs()) > 15
        assert len(timed_configs()) > 15
    [warning] = warnings()
    assert "TypeError" in warning


@pytest.mark.parametrize(("version", "steers"), [("2.8.0", False), ("9.0.0a0+git1", True)])
def test_an_unknown_torch_costs_one_warning(version, steers, warnings):
    with mock.patch.object(torch, "__version__", version):
        gemmwise.inductor.enable()
    assert timed_configs() == (set(best(PROBLEM)) if steers else set())
    [warning] = warnings()
    assert version in warning


def test_it_assembles_as_the_compile_workers_do():
    """Or else what they compile is of no use to this process."""
    gemmwise.inductor.enable()
    ours = get_ptxas_version(90)
    compile_tasks._set_triton_ptxas_path()
    assert ours == get_ptxas_version.__wrapped__(90)


def test_the_guides_examples(monkeypatch):
    guide = (Path(__file__).parents[3] / "docs/torch-compile.md").read_text()
    monkeypatch.setenv("GEMMWISE_URL", URL)
    monkeypatch.chdir(Path(os.environ["CHECKS_TABLE"]).parent)
    names, counts = {}, []
    for example in re.findall(r"```python\n(.*?)```", guide, re.DOTALL):
        exec(example.replace("enable(", "enable(timeout_s=60, "), names)
        counts.append(len(timed_configs(stopwatch=lambda _: 0.02)))
    assert counts == [3, 0, 0, 8]
    assert config.inductor_choices_class.gemmwise_policy.reporter.flush()


def test_this_is_the_release_that_was_meant():
    assert torch.__version__.startswith(os.environ["CHECKS_TORCH"])
