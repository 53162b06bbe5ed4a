import dataclasses
import gc
import random

import numpy as np
import pytest

from gemmwise import InputError, Problem, find_gpu, model, rank, sweep
from gemmwise.backends import find_backend
from gemmwise.backends.base import Candidates
from gemmwise.backends.problems import access_bytes, kind_of, narrowest_load
from gemmwise.backends.triton.legality import _verdicts, missing_kernel
from gemmwise.model import refit, shipped_calibration
from gemmwise.model.answers import search, workloads
from gemmwise.model.answers.advice import has_vendor_call
from gemmwise.model.calibration.features import precision_class, variety
from gemmwise.model.replay import Replayed
from gemmwise.native.recording import Recording

H100 = find_gpu("h100")
KINDS = [
    {},
    {"layout": "NT_COL", "bias": True},
    {"precision": "fp8", "scaling": "block"},
    {"precision": "w4a16", "scale_block": 32},
    {"precision": "nvfp4"},
    {"precision": "BIT", "batch": 3},
    {"precision": "tf32", "layout": "TT", "ldd": 2**15 + 2},
]


def problems(fields, count, step):
    rng = random.Random(0)
    for _ in range(count):
        yield Problem(
            *(step * round(2 ** rng.uniform(0, 15) / step + 0.5) for _ in "mnk"), **fields
        )


def bits(value):
    if isinstance(value, Candidates):
        value = value.values
    if isinstance(value, tuple):
        return [bits(part) for part in value]
    return value.tobytes() if isinstance(value, np.ndarray) else repr(value)


@pytest.mark.parametrize("fields", KINDS, ids=str)
def test_what_is_remembered_for_a_form_holds_for_all_its_problems(fields):
    functions = [
        *((each,) for each in (narrowest_load, missing_kernel, has_vendor_call)),
        *((precision_class,), (variety,), (kind_of, H100), (access_bytes, "d")),
    ]
    for step in (1, 4, 32, 256):
        for problem in problems(fields, 60, step):
            for function, *others in functions:
                assert function(problem, *others) == function.__wrapped__(problem, *others)


@pytest.mark.parametrize(
    ("function", "gpu", "backend", "scale", "fields"),
    [
        (search.replayed, "h100", "triton", "profiler/cold", {}),
        (search.replayed, "h100", "cutlass3", "profiler/cold", {}),
        (search.replayed, "h200", "triton", "events/cold", KINDS[2]),
        (search.replayed, "a100", "cutlass", "graph/warm", {"layout": "TT"}),
        (search.replayed, "l4", "triton", "sustained/cold", KINDS[5]),
        (workloads.replayed, "h100", "triton", "profiler/cold", KINDS[1]),
        (workloads.replayed, "b200", "triton", "inductor/cold", KINDS[3]),
    ],
)
def test_a_replay_gives_the_very_same_bits(function, gpu, backend, scale, fields):
    gpu, backend = find_gpu(gpu), find_backend(backend)
    others = gpu, backend, shipped_calibration(gpu, backend), scale, 8
    assert_replayed_exactly(function, others, fields)


def assert_replayed_exactly(function, others, fields):
    first, *rest = problems(fields, 25, 512)
    function.function(first, *others)
    program = function.record(first, *others)
    assert program.loop.compile()
    for problem in rest:
        replayed = program(problem.m, problem.n, problem.k, problem.batch)
        assert bits(replayed) == bits(function.function(problem, *others))


def test_a_program_does_not_keep_its_recording(triton):
    problem = Problem(1000, 4096, 4096)
    others = H100, triton, shipped_calibration(H100, triton), "profiler/cold", 8
    expected = bits(search.replayed.function(problem, *others))
    program = search.replayed.record(problem, *others)
    gc.collect()
    assert Recording not in map(type, gc.get_objects())
    assert program.loop.compile() and bits(program(1000, 4096, 4096, 1)) == expected


def test_a_refit_is_replayed_too(triton, invent):
    gpu = find_gpu("l40s")
    shipped = shipped_calibration(gpu, triton)
    timings = invent(
        gpu, shipped, 200, lambda _, time: 1.5 * time, vendor=lambda p: 1e-5 + p.flops / 1e14
    )
    calibration = refit(gpu, triton, shipped, [timings]).calibration
    assert calibration.adaptation
    assert_replayed_exactly(search.replayed, (gpu, triton, calibration, "graph/cold", 8), {})


def test_a_variant_of_a_calibration_is_not_taken_for_it(triton):
    shipped = shipped_calibration(H100, triton)
    variants = shipped, shipped.variant(corrections=())
    answers = [
        [model.rank(Problem(1000, 4096, 4096), H100, triton, each) for each in variants]
        for _ in range(130)
    ]
    assert answers[0] == answers[-1] and answers[0][0] != answers[0][1]


def test_a_recording_leaves_no_verdict_of_its_own(triton):
    best = rank((4096, 4096, 4096), H100, count=None).configs
    configs = list({entry.config.kernel: entry.config for entry in best}.values())
    keys = tuple(config.key for config in configs)
    calibration = dataclasses.replace(shipped_calibration(H100, triton), observed_keys=keys)
    unaligned, others = Problem(4096, 4096, 4097), (H100, triton, calibration, "profiler/cold", 8)
    search.replayed.function(unaligned, *others)
    expected = triton.rejections(unaligned, H100, configs)
    _verdicts.cache_clear()  # As other threads' questions may.
    with pytest.raises(TypeError):
        search.replayed.record(unaligned, *others)
    assert expected and triton.rejections(unaligned, H100, configs) == expected


def test_a_form_that_is_asked_about_often_is_replayed_and_still_checked():
    calls = []
    counted = Replayed(lambda p: calls.append(p) or search.replayed.function(p, *others))
    others = H100, find_backend("triton"), shipped_calibration(H100, find_backend("triton"))
    others += ("profiler/cold", 8)
    for m in range(1, 300):
        counted(Problem(m, 4096, 4096))
    assert 2 < len(calls) < 200
    with pytest.raises(InputError, match="GiB"):
        counted(Problem(2**30, 4096, 4096))


def test_short_answers_share_one_replay_and_a_long_one_searches_wider():
    search.replayed.cache_clear()
    for m in range(1, 200):
        rank((m, 4096, 4096), H100, count=1 + m % 96)
    assert len(search.replayed._programs) == len(search.replayed._calls) == 1
    assert len(rank((512, 4096, 4096), H100, count=200).configs) == 200


@pytest.mark.parametrize("backend", ["triton", "cutlass3"])
def test_a_replayed_sweep_has_each_shapes_own_first_pick(backend, monkeypatch):
    axes = {"m": range(64, 4097, 256), "n": range(256, 6145, 512)}
    swept = sweep({"k": 4096}, H100, axes=axes, backend=backend)
    monkeypatch.setattr(search, "can_replay", lambda *_: False)
    for point in swept.points:
        best = rank((point.m, point.n, point.k), H100, backend=backend).configs[0]
        assert (swept.configs[point.config], point.runtime_s) == (best.config, best.runtime_s)


@pytest.mark.parametrize("backend", ["inductor", "cutlass3"])
def test_answers_stay_the_same_however_often_a_backend_is_asked(backend):
    answers = {rank((1000, 4096, 4096), H100, backend=backend) for _ in range(130)}
    assert len(answers) == 1
