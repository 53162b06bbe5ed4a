"""The benchmark's search and its scores. Times here are fixtures."""

import dataclasses
import math
import random

import pytest

from gemmwise import MoeLayer, find_gpu
from gemmwise.backends import find_backend
from gemmwise.backends.moe.launches import launches
from gemmwise.model.answers.moe_tables import best_of
from gemmwise.model.calibration.shipped import shipped_calibration, shipped_scorecards
from tests.benchmarks.moe import scoring, search
from tests.benchmarks.moe.cases import Case
from tests.benchmarks.moe.layers import configs_of, layer_model, listed_layers, swept_batches

LAYER = MoeLayer(128, 8, 2048, 768)


@pytest.fixture(scope="module")
def model():
    return layer_model(LAYER, find_gpu("h100"), find_backend("vllm"))


@pytest.mark.parametrize("seed", range(4))
def test_the_search_finds_a_winner_that_the_model_does_not_expect(model, seed):
    space = dict.fromkeys(search.space_of(model, 64))
    winner = random.Random(seed).choice(list(space))

    def time_s(config):
        fields = ("tile_m", "tile_n", "tile_k", "stages", "warps", "swizzle")
        return 1 + sum(abs(math.log(getattr(config, f) / getattr(winner, f))) for f in fields)

    timed = search.replay(model, 64, {config: (time_s(config),) * 2 for config in space})
    assert winner in timed and len(timed) < len(space) / 5


def test_a_pick_that_was_not_timed_is_charged_for(model):
    batch = model.search(64)
    first = batch.table[batch.order()[0]]
    fast, slow, *_ = search.neighbours(first, set(batch.table))
    times_s = {fast: (2e-4, 1e-4), slow: (4e-4, 2e-4)}
    case = Case(model.gpu, model.backend, LAYER, 64, launches(LAYER, 64, model.routing), times_s)
    score = scoring.score(case, model.calibration)
    assert (score.first, score.is_timed) == (pytest.approx(0.5), False)


def test_sglangs_pick_is_held_against_the_best_pair_of_one_height():
    model = layer_model(LAYER, find_gpu("h100"), find_backend("sglang"))
    up, down = configs_of(best_of(model, model.search(64))[0])
    other = dataclasses.replace(up, stages=7)
    taller = dataclasses.replace(up, tile_m=2 * up.tile_m)
    times_s = {up: (2e-4, 1e-4), down: (2e-4, 1e-4), other: (1e-4, 2e-4), taller: (3e-4, 1e-5)}
    case = Case(model.gpu, model.backend, LAYER, 64, launches(LAYER, 64, model.routing), times_s)
    assert scoring.score(case, model.calibration).first == pytest.approx(2 / 3)


@pytest.mark.parametrize("held_out", [False, True])
def test_a_short_sweep_has_every_layer(held_out):
    batches = [(layer, tokens) for _, layer, tokens in swept_batches(held_out=held_out)]
    swept = {each.layer for each in listed_layers() if (each.use != "fit") == held_out}
    assert {layer for layer, _ in batches[: len(swept)]} == swept and len(swept) >= 20
    assert len(set(batches)) == len(batches) == 18 * len(swept)


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
@pytest.mark.parametrize("gpu", ["h100", "h200"])
def test_no_shipped_fit_saw_the_sizes_of_a_layer_that_it_is_scored_on(engine, gpu):
    def sizes(problem):
        return len(problem.groups), problem.n, problem.k

    card = shipped_scorecards()[shipped_calibration(find_gpu(gpu), find_backend(engine)).revision]
    scored = {sizes(each.problem) for each in card.held_out}
    assert len(scored) >= 30 and scored.isdisjoint(map(sizes, card.fitted))
